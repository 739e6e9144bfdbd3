//! A flag whose value is one of a library's, by name.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

/// Parses one of the names, or an alias of it, into the value beside it.
pub fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(impl Into<PossibleValue>, T); N],
) -> impl TypedValueParser<Value = T> {
    let choices = choices.map(|(name, value)| (name.into(), value));
    let names = PossibleValuesParser::new(choices.clone().map(|(name, _)| name));
    names.map(move |text| choices.iter().find(|(name, _)| name.matches(&text, true)).expect("clap checked it").1)
}
