//! Kafka's deserializers, as far as they turn bytes into something to print.

use std::fmt::LowerExp;
use std::io::Write;
use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use logboom_client::Deserializer as _;
use logboom_client::serialization::BigEndian;

use super::formatter::class_named;

#[derive(Clone, Copy, Default)]
pub enum Deserializer {
    /// Text too goes through untouched, where Java would replace what is not UTF-8.
    #[default]
    Verbatim,
    /// Printable ASCII as it is, and the rest as `\xNN`.
    Escaped,
    Short,
    Integer,
    Long,
    Float,
    Double,
    Boolean,
    Uuid,
    Void,
}

const CLASSES: &[(&str, Deserializer)] = &[
    ("StringDeserializer", Deserializer::Verbatim),
    ("ByteArrayDeserializer", Deserializer::Verbatim),
    ("ByteBufferDeserializer", Deserializer::Verbatim),
    ("BytesDeserializer", Deserializer::Escaped),
    ("ShortDeserializer", Deserializer::Short),
    ("IntegerDeserializer", Deserializer::Integer),
    ("LongDeserializer", Deserializer::Long),
    ("FloatDeserializer", Deserializer::Float),
    ("DoubleDeserializer", Deserializer::Double),
    ("BooleanDeserializer", Deserializer::Boolean),
    ("UUIDDeserializer", Deserializer::Uuid),
    ("VoidDeserializer", Deserializer::Void),
];

impl FromStr for Deserializer {
    type Err = anyhow::Error;

    fn from_str(class: &str) -> Result<Deserializer> {
        class_named(class, CLASSES)
    }
}

impl Deserializer {
    pub fn write(self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match self {
            Deserializer::Verbatim => out.extend_from_slice(bytes),
            Deserializer::Escaped => bytes.iter().try_for_each(|&byte| match byte {
                b' '..=b'~' if byte != b'\\' => out.write_all(&[byte]),
                _ => write!(out, "\\x{byte:02X}"),
            })?,
            Deserializer::Short => write!(out, "{}", number::<i16>(bytes)?)?,
            Deserializer::Integer => write!(out, "{}", number::<i32>(bytes)?)?,
            Deserializer::Long => write!(out, "{}", number::<i64>(bytes)?)?,
            Deserializer::Float => out.extend(as_in_java(number::<f32>(bytes)?).bytes()),
            Deserializer::Double => out.extend(as_in_java(number::<f64>(bytes)?).bytes()),
            Deserializer::Boolean => match bytes {
                [bit @ (0 | 1)] => write!(out, "{}", *bit == 1)?,
                _ => bail!("a boolean is one byte, 0 or 1"),
            },
            Deserializer::Uuid => write!(out, "{}", uuid::Uuid::try_parse_ascii(bytes)?)?,
            Deserializer::Void => bail!("VoidDeserializer takes only nulls"),
        }
        Ok(())
    }
}

fn number<N: Default>(bytes: &[u8]) -> Result<N>
where
    BigEndian<N>: logboom_client::Deserializer<Item = N>,
{
    BigEndian::<N>::default().deserialize("", bytes).map_err(|error| anyhow!(error))
}

/// Java writes an exponent below a thousandth and from ten million up, and always a digit after the point.
fn as_in_java<F: Copy + Into<f64> + ToString + LowerExp>(number: F) -> String {
    let with_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    let size = number.into().abs();
    match format!("{number:e}").split_once('e') {
        None => number.to_string().replace("inf", "Infinity"),
        Some(_) if size == 0.0 || (1e-3..1e7).contains(&size) => with_point(&number.to_string()),
        Some((digits, exponent)) => format!("{}E{exponent}", with_point(digits)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floating_point_numbers_print_as_in_java() {
        let numbers = [0.0, -1.0, 0.001, 0.000_25, 9_999_999.5, 1e7, f64::NEG_INFINITY, f64::NAN];
        assert_eq!(numbers.map(as_in_java).join(" "), "0.0 -1.0 0.001 2.5E-4 9999999.5 1.0E7 -Infinity NaN");
        assert_eq!(as_in_java(0.1_f32), "0.1");
    }
}
