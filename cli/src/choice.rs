//! A parser for flags that pick one of a library type's values by name.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

/// Parses a name in `choices`, or an alias of that name, into the value paired with it.
pub fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    choices: [(impl Into<PossibleValue>, T); N],
) -> impl TypedValueParser<Value = T> {
    let choices = choices.map(|(name, value)| (name.into(), value));
    let names = PossibleValuesParser::new(choices.clone().map(|(name, _)| name));
    names.map(move |text| choices.iter().find(|(name, _)| name.matches(&text, true)).expect("clap checked it").1)
}
