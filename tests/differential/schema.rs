//! Kafka's wire format, driven by the message definitions in Kafka's own jar.
//!
//! A message is JSON with Kafka's field names, so one request serves every version and any reply can be walked. Sharing
//! no codec with Logboom also means that a mistake in that codec shows. Bytes are text with one character for each.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes};
use regex::Regex;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::batches;
use crate::nodes::KAFKA;

static MESSAGES: LazyLock<BTreeMap<String, Message>> = LazyLock::new(|| {
    let output = |command: &mut Command| {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let jar = output(Command::new(KAFKA).arg("classpath")).trim().replace('*', "kafka-clients-*.jar");
    let files = output(Command::new("unzip").args(["-p", &jar, "common/message/*.json"]));
    // A file need not end its last line, so the next one's licence can follow a brace.
    let json = Regex::new(r"(?m)^(\}?)\s*//.*$").unwrap().replace_all(&files, "$1");
    let messages = serde_json::Deserializer::from_str(&json).into_iter::<Message>().map(Result::unwrap);
    messages.map(|message| (message.name.clone(), message)).collect()
});

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message {
    name: String,
    api_key: Option<i16>,
    #[serde(default)]
    flexible_versions: Versions,
    #[serde(default)]
    fields: Vec<Field>,
    #[serde(default)]
    common_structs: Vec<Field>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Field {
    name: String,
    r#type: String,
    versions: Versions,
    nullable_versions: Versions,
    tag: Value,
    default: Value,
    fields: Vec<Field>,
}

/// `3`, `3-5`, `3+` or `none`.
#[derive(Default, Deserialize)]
struct Versions(String);

impl Versions {
    fn contain(&self, version: i16) -> bool {
        let (first, last) = self.0.split_once(['-', '+']).unwrap_or((&self.0, &self.0));
        first.parse().is_ok_and(|first| (first..=last.parse().unwrap_or(i16::MAX)).contains(&version))
    }
}

/// Kafka writes numbers with and without quotes, and some in hex.
fn number(value: &Value) -> Option<i64> {
    let parse = |text: &str| text.strip_prefix("0x").map_or(text.parse(), |hex| i64::from_str_radix(hex, 16)).ok();
    value.as_i64().or_else(|| parse(value.as_str()?))
}

fn width(kind: &str) -> Option<usize> {
    Some(kind.trim_start_matches('u').strip_prefix("int")?.parse::<usize>().ok()? / 8)
}

/// One message at one version.
pub struct Layout {
    message: &'static Message,
    version: i16,
}

impl Layout {
    pub fn of(name: &str, version: i16) -> Layout {
        Layout { message: MESSAGES.get(name).unwrap_or_else(|| panic!("Kafka has no {name}")), version }
    }

    pub fn api_key(&self) -> i16 {
        self.message.api_key.unwrap()
    }

    pub fn is_flexible(&self) -> bool {
        self.message.flexible_versions.contain(self.version)
    }

    /// Drops the fields that this version lacks, and the nulls that it cannot carry.
    pub fn fit(&self, body: &mut Value) {
        self.fit_struct(&self.message.fields, body);
    }

    /// A field that is left out has its default.
    pub fn encode(&self, body: &Value, out: &mut Vec<u8>) {
        self.put_struct(&self.message.fields, body, out);
    }

    pub fn decode(&self, mut bytes: Bytes) -> Result<Value> {
        let body = self.get_struct(&self.message.fields, &mut bytes)?;
        ensure!(bytes.is_empty(), "{} bytes are left over", bytes.len());
        Ok(body)
    }

    fn members(&self, field: &'static Field) -> &'static [Field] {
        let common = self.message.common_structs.iter().find(|it| it.name == field.r#type.trim_start_matches("[]"));
        &common.unwrap_or(field).fields
    }

    fn present(&self, fields: &'static [Field], tagged: bool) -> impl Iterator<Item = &'static Field> {
        fields.iter().filter(move |field| field.versions.contain(self.version) && field.tag.is_null() != tagged)
    }

    fn is_nullable(&self, field: &Field) -> bool {
        field.nullable_versions.contain(self.version)
    }

    fn default(&self, field: &'static Field) -> Value {
        match field.r#type.as_str() {
            _ if field.default == "null" && self.is_nullable(field) => Value::Null,
            "bool" => json!(field.default == "true" || field.default == true),
            "string" | "bytes" => json!(""),
            "uuid" => json!(Uuid::nil()),
            kind if width(kind).is_some() => json!(number(&field.default).unwrap_or(0)),
            kind if kind.starts_with("[]") || kind == "records" => json!([]),
            _ => self.present(self.members(field), false).map(|it| (it.name.clone(), self.default(it))).collect(),
        }
    }

    fn fit_struct(&self, fields: &'static [Field], value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.fit_struct(fields, item)),
            Value::Object(members) if !fields.is_empty() => members.retain(|name, member| {
                let field = fields.iter().find(|field| field.name == *name);
                let field = field.unwrap_or_else(|| panic!("{} has no {name}", self.message.name));
                self.fit_struct(self.members(field), member);
                field.versions.contain(self.version) && (!member.is_null() || self.is_nullable(field))
            }),
            _ => {}
        }
    }

    fn put_struct(&self, fields: &'static [Field], value: &Value, out: &mut Vec<u8>) {
        for field in self.present(fields, false) {
            self.put(field, &field.r#type, value.get(&field.name).unwrap_or(&self.default(field)), out);
        }
        if self.is_flexible() {
            let given: Vec<_> = self.present(fields, true).filter(|field| value.get(&field.name).is_some()).collect();
            put_varint(given.len() as u64, out);
            for field in given {
                let mut bytes = Vec::new();
                self.put(field, &field.r#type, &value[&field.name], &mut bytes);
                put_varint(number(&field.tag).unwrap() as u64, out);
                put_varint(bytes.len() as u64, out);
                out.extend(bytes);
            }
        }
    }

    fn put(&self, field: &'static Field, kind: &str, value: &Value, out: &mut Vec<u8>) {
        let put_length = |length: Option<usize>, out: &mut Vec<u8>| {
            let length = length.map_or(-1, |length| length as i64);
            match self.is_flexible() {
                true => put_varint((length + 1) as u64, out),
                false => out.put_int(length, if kind == "string" { 2 } else { 4 }),
            }
        };
        let mut put_bytes = |bytes: Option<Vec<u8>>| {
            put_length(bytes.as_ref().map(Vec::len), out);
            out.extend(bytes.unwrap_or_default());
        };
        match (kind, width(kind), kind.strip_prefix("[]")) {
            ("string", ..) => put_bytes(value.as_str().map(Vec::from)),
            ("bytes", ..) => put_bytes(value.as_str().map(bytes_of)),
            ("records", ..) => put_bytes(value.as_array().map(|all| all.iter().flat_map(batches::encode).collect())),
            ("bool", ..) => out.put_u8((value == true).into()),
            ("uuid", ..) => out.extend(Uuid::deserialize(value).unwrap().as_bytes()),
            (_, Some(width), _) => out.put_int(value.as_i64().unwrap_or_else(|| panic!("{value} is no {kind}")), width),
            (_, _, Some(element)) => {
                put_length(value.as_array().map(Vec::len), out);
                value.as_array().into_iter().flatten().for_each(|item| self.put(field, element, item, out));
            }
            _ => {
                if kind == field.r#type && self.is_nullable(field) {
                    out.put_i8(if value.is_null() { -1 } else { 1 });
                }
                if !value.is_null() {
                    self.put_struct(self.members(field), value, out);
                }
            }
        }
    }

    fn get_struct(&self, fields: &'static [Field], bytes: &mut Bytes) -> Result<Value> {
        let mut members = Map::new();
        for field in self.present(fields, false) {
            members.insert(field.name.clone(), self.get(field, &field.r#type, bytes).context(&field.name)?);
        }
        members.extend(self.present(fields, true).map(|field| (field.name.clone(), self.default(field))));
        for _ in 0..if self.is_flexible() { get_varint(bytes)? } else { 0 } {
            let (tag, size) = (get_varint(bytes)? as i64, get_varint(bytes)? as usize);
            let field = self.present(fields, true).find(|field| number(&field.tag) == Some(tag));
            let field = field.with_context(|| format!("tag {tag} is unknown"))?;
            members.insert(field.name.clone(), self.get(field, &field.r#type, &mut take(bytes, size)?)?);
        }
        Ok(members.into())
    }

    fn get(&self, field: &'static Field, kind: &str, bytes: &mut Bytes) -> Result<Value> {
        let element = kind.strip_prefix("[]");
        if element.is_some() || matches!(kind, "string" | "bytes" | "records") {
            let length = match (self.is_flexible(), kind) {
                (true, _) => get_varint(bytes)? as i64 - 1,
                (false, "string") => bytes.try_get_i16()?.into(),
                (false, _) => bytes.try_get_i32()?.into(),
            };
            let Ok(length) = usize::try_from(length) else {
                ensure!(self.is_nullable(field), "it may not be null");
                return Ok(Value::Null);
            };
            return match (element, kind) {
                (Some(element), _) => (0..length).map(|_| self.get(field, element, bytes)).collect(),
                (_, "string") => Ok(str::from_utf8(&take(bytes, length)?)?.into()),
                (_, "bytes") => Ok(text_of(&take(bytes, length)?).into()),
                _ => batches::decode(take(bytes, length)?),
            };
        }
        Ok(match kind {
            "bool" => json!(bytes.try_get_u8()? != 0),
            "uuid" => json!(Uuid::from_u128(bytes.try_get_u128()?)),
            "int8" => json!(bytes.try_get_i8()?),
            "int16" => json!(bytes.try_get_i16()?),
            "uint16" => json!(bytes.try_get_u16()?),
            "int32" => json!(bytes.try_get_i32()?),
            "int64" => json!(bytes.try_get_i64()?),
            _ if kind == field.r#type && self.is_nullable(field) && bytes.try_get_i8()? < 0 => Value::Null,
            _ => self.get_struct(self.members(field), bytes)?,
        })
    }
}

pub fn text_of(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

pub fn bytes_of(text: &str) -> Vec<u8> {
    text.chars().map(|char| char as u8).collect()
}

pub fn take(bytes: &mut Bytes, length: usize) -> Result<Bytes> {
    ensure!(length <= bytes.len(), "it ends too soon");
    Ok(bytes.split_to(length))
}

pub fn put_varint(mut number: u64, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

pub fn get_varint(bytes: &mut Bytes) -> Result<u64> {
    let byte = bytes.try_get_u8()?;
    Ok(u64::from(byte & 0x7f) | if byte < 0x80 { 0 } else { get_varint(bytes)? << 7 })
}
