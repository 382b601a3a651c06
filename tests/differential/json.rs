//! Small ways into a JSON value.

use serde_json::Value;

/// An array's items. Anything else has none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// An object with the fields of both. Those of `more` win.
pub fn with(mut fields: Value, more: Value) -> Value {
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

/// Calls `change` on every value, outermost first, with the name of the field that holds it.
pub fn rewrite(field: &str, value: &mut Value, change: &mut impl FnMut(&str, &mut Value)) {
    change(field, value);
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite(field, item, change)),
        Value::Object(members) => members.iter_mut().for_each(|(name, member)| rewrite(name, member, change)),
        _ => {}
    }
}
