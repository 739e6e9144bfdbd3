//! The keys of a config, read with their types and limits.
//!
//! A key may be given as `a|b`: the first of these names that has a value counts.

use std::cell::RefCell;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use crate::linear::Routing;
use crate::model::MAX_LAYERS;

/// The limit on any size in a model. It is small enough that no product of two sizes, nor a sum of a few, overflows.
pub const MAX_SIZE: usize = 1 << 24;

pub struct Keys<'a> {
    object: &'a Map<String, Value>,
    /// The keys of the enclosing objects, each followed by a dot.
    path: String,
    assumed: &'a RefCell<Vec<String>>,
}

impl<'a> Keys<'a> {
    pub fn new(object: &'a Map<String, Value>, assumed: &'a RefCell<Vec<String>>) -> Self {
        Self { object, path: String::new(), assumed }
    }

    pub fn child(&self, key: &str) -> Option<Self> {
        let (name, value) = self.find(key)?;
        Some(Self { object: value.as_object()?, path: format!("{}{name}.", self.path), assumed: self.assumed })
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.object.keys().map(String::as_str)
    }

    pub fn is_nested(&self) -> bool {
        !self.path.is_empty()
    }

    /// Formats a key for a message, with its path and its alternative names.
    pub fn spelled(&self, key: &str) -> String {
        key.split('|').map(|name| format!("`{}{name}`", self.path)).collect::<Vec<_>>().join(" or ")
    }

    fn find<'k>(&self, key: &'k str) -> Option<(&'k str, &'a Value)> {
        key.split('|').find_map(|name| Some((name, self.object.get(name).filter(|value| !value.is_null())?)))
    }

    pub fn is_null(&self, key: &str) -> bool {
        self.find(key).is_none() && key.split('|').any(|name| self.object.contains_key(name))
    }

    pub fn missing(&self, key: &str) -> anyhow::Error {
        let state = if self.is_null(key) { "null" } else { "missing" };
        anyhow!("the key {} is {state}, and the model cannot be described without it", self.spelled(key))
    }

    fn typed<T>(&self, key: &str, expected: &str, convert: impl Fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let Some((name, value)) = self.find(key) else { return Ok(None) };
        let found = || format!("{} is {:.60}, but must be {expected}", self.spelled(name), value.to_string());
        convert(value).map(Some).with_context(found)
    }

    fn at_least(&self, key: &str, least: usize) -> Result<Option<usize>> {
        let expected = format!("a whole number from {least} to {MAX_SIZE}");
        self.typed(key, &expected, |value| whole(value).filter(|&number| number >= least))
    }

    pub fn optional(&self, key: &str) -> Result<Option<usize>> {
        self.at_least(key, 1)
    }

    /// A number that may be 0.
    pub fn count(&self, key: &str) -> Result<Option<usize>> {
        self.at_least(key, 0)
    }

    /// Reads an index. Python's -1, for the last item, gives `None`.
    pub fn last_index(&self, key: &str) -> Result<Option<usize>> {
        if self.find(key).is_some_and(|(_, value)| value == -1) { Ok(None) } else { self.count(key) }
    }

    pub fn required(&self, key: &str) -> Result<usize> {
        self.optional(key)?.ok_or_else(|| self.missing(key))
    }

    /// Reads a defining size, such as the hidden size. `transformers` always saves these in a top-level config, so a
    /// missing one is an error there. A nested config omits those that equal their defaults.
    pub fn size(&self, key: &str, nested_default: usize) -> Result<usize> {
        if self.is_nested() && !self.is_null(key) { self.or_default(key, nested_default) } else { self.required(key) }
    }

    /// Reads a size that older configs lack. If `default` is used, it is reported as an assumption.
    pub fn or_default(&self, key: &str, default: usize) -> Result<usize> {
        Ok(self.optional(key)?.unwrap_or_else(|| self.assume(key, default)))
    }

    pub fn count_or_default(&self, key: &str, default: usize) -> Result<usize> {
        Ok(self.count(key)?.unwrap_or_else(|| self.assume(key, default)))
    }

    pub fn assume<T: std::fmt::Display>(&self, key: &str, default: T) -> T {
        let note = format!("{} is not given, so it is {default}, as in transformers", self.spelled(key));
        let mut assumed = self.assumed.borrow_mut();
        if !assumed.contains(&note) {
            assumed.push(note);
        }
        default
    }

    pub fn layers(&self, key: &str, nested_default: usize) -> Result<usize> {
        self.few_enough(key, self.size(key, nested_default)?)
    }

    pub fn required_layers(&self, key: &str) -> Result<usize> {
        self.few_enough(key, self.required(key)?)
    }

    fn few_enough(&self, key: &str, layers: usize) -> Result<usize> {
        ensure!(layers <= MAX_LAYERS, "{} is {layers}, but at most {MAX_LAYERS} layers are read", self.spelled(key));
        Ok(layers)
    }

    /// Reads the number of experts and the top-k from these keys.
    pub fn routing(&self, experts_key: &str, chosen_key: &str, nested_defaults: [usize; 2]) -> Result<Routing> {
        let experts = self.size(experts_key, nested_defaults[0])?;
        let chosen = self.size(chosen_key, nested_defaults[1])?;
        ensure!(chosen <= experts, "{} is {chosen}, but there are only {experts} experts", self.spelled(chosen_key));
        Ok(Routing { experts, chosen })
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "true or false", Value::as_bool)
    }

    pub fn text(&self, key: &str) -> Result<Option<&'a str>> {
        self.typed(key, "a string", Value::as_str)
    }

    pub fn ratio(&self, key: &str) -> Result<Option<f64>> {
        self.typed(key, "a number from 0 to 1024", |value| value.as_f64().filter(|it| (0.0..=1024.0).contains(it)))
    }

    pub fn texts(&self, key: &str) -> Result<Option<Vec<&'a str>>> {
        self.typed(key, "a list of strings", |value| value.as_array()?.iter().map(Value::as_str).collect())
    }

    /// Expands a list such as `[[["a", "b"], 2]]` to `a, b, a, b`, up to `MAX_LAYERS` items.
    pub fn repeated_texts(&self, key: &str) -> Result<Option<Vec<&'a str>>> {
        self.typed(key, "a list of pairs, each a list of strings and a count", |value| {
            let mut all = Vec::new();
            for pair in value.as_array()? {
                let words: Vec<_> = pair.get(0)?.as_array()?.iter().map(Value::as_str).collect::<Option<_>>()?;
                let count = (words.len() * whole(pair.get(1)?)?).min(MAX_LAYERS - all.len());
                all.extend(words.into_iter().cycle().take(count));
            }
            Some(all)
        })
    }

    pub fn indices(&self, key: &str) -> Result<Option<Vec<usize>>> {
        self.typed(key, "a list of layer numbers", |value| value.as_array()?.iter().map(whole).collect())
    }

    /// A list with one of the `known` words for each layer.
    pub fn per_layer(&self, key: &str, layers: usize, known: &[&str]) -> Result<Option<Vec<&'a str>>> {
        let Some(words) = self.texts(key)? else { return Ok(None) };
        let key = self.spelled(key);
        ensure!(words.len() >= layers, "{key} has {} entries, but there are {layers} layers", words.len());
        if let Some(word) = words.iter().find(|word| !known.contains(word)) {
            bail!("{key} holds `{word:.40}`, a kind of layer that is not known here; the known ones are {known:?}");
        }
        Ok(Some(words))
    }
}

fn whole(value: &Value) -> Option<usize> {
    let number = value.as_f64().filter(|number| number.fract() == 0.0 && (0.0..=MAX_SIZE as f64).contains(number));
    number.map(|number| number as usize)
}
