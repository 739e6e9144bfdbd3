//! Typed access to the keys of a model's JSON.

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The value of `key`, unless it is absent or null.
pub fn get<T: DeserializeOwned>(object: &Value, key: &str) -> Result<Option<T>> {
    let value = object.get(key).filter(|value| !value.is_null());
    value.map(|value| T::deserialize(value).with_context(|| format!("its `{key}` is invalid"))).transpose()
}
