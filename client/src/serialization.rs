//! Turning keys and values into bytes and back. A null key or value stays null, and reaches neither trait.

use std::marker::PhantomData;

/// Whatever a serializer has to say.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub trait Serializer: Send + Sync {
    type Item: ?Sized;

    /// Appends the item to `out`, which is used again for later records.
    fn serialize(&self, topic: &str, item: &Self::Item, out: &mut Vec<u8>) -> Result<(), BoxError>;
}

pub trait Deserializer: Send + Sync {
    type Item;

    fn deserialize(&self, topic: &str, bytes: &[u8]) -> Result<Self::Item, BoxError>;
}

/// Bytes as they are, like Java's `ByteArraySerializer`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Serializer for Raw {
    type Item = [u8];

    fn serialize(&self, _topic: &str, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), BoxError> {
        out.extend_from_slice(bytes);
        Ok(())
    }
}

impl Deserializer for Raw {
    type Item = Vec<u8>;

    fn deserialize(&self, _topic: &str, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }
}

/// Text, like Java's `StringSerializer`. Bytes that are not UTF-8 are an error, where Java would replace them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Utf8;

impl Serializer for Utf8 {
    type Item = str;

    fn serialize(&self, topic: &str, text: &str, out: &mut Vec<u8>) -> Result<(), BoxError> {
        Raw.serialize(topic, text.as_bytes(), out)
    }
}

impl Deserializer for Utf8 {
    type Item = String;

    fn deserialize(&self, _topic: &str, bytes: &[u8]) -> Result<String, BoxError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }
}

/// A number, like Java's `ShortSerializer`, `IntegerSerializer`, `LongSerializer`, `FloatSerializer` and
/// `DoubleSerializer`: `BigEndian::<i64>::default()`.
#[derive(Clone, Copy, Debug, Default)]
pub struct BigEndian<N>(PhantomData<N>);

macro_rules! big_endian {
    ($($number:ty),*) => {$(
        impl Serializer for BigEndian<$number> {
            type Item = $number;

            fn serialize(&self, topic: &str, number: &$number, out: &mut Vec<u8>) -> Result<(), BoxError> {
                Raw.serialize(topic, &number.to_be_bytes(), out)
            }
        }

        impl Deserializer for BigEndian<$number> {
            type Item = $number;

            fn deserialize(&self, _topic: &str, bytes: &[u8]) -> Result<$number, BoxError> {
                let wrong_size = |_| format!("the number takes {} bytes, not {}", size_of::<$number>(), bytes.len());
                Ok(<$number>::from_be_bytes(bytes.try_into().map_err(wrong_size)?))
            }
        }
    )*};
}

big_endian!(i16, i32, i64, f32, f64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_laid_out_as_in_java() {
        let mut out = Vec::new();
        BigEndian::<i32>::default().serialize("t", &-2, &mut out).unwrap();
        assert_eq!(out, [0xff, 0xff, 0xff, 0xfe]);
        assert_eq!(BigEndian::<f32>::default().deserialize("t", &[0x3f, 0x80, 0, 0]).unwrap(), 1.0);
    }

    #[test]
    fn bytes_of_another_kind_are_an_error() {
        let error = BigEndian::<i64>::default().deserialize("t", b"12").unwrap_err();
        assert_eq!(error.to_string(), "the number takes 8 bytes, not 2");
        assert!(Utf8.deserialize("t", b"\xff").is_err());
    }
}
