//! A parser for flags that pick one of a library type's values by name.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

/// Parses a name in `choices`, or an alias of that name, into the value paired with it.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    choices: impl IntoIterator<Item = (impl Into<PossibleValue>, T)>,
) -> impl TypedValueParser<Value = T> {
    let choices: Vec<_> = choices.into_iter().map(|(name, value)| (name.into(), value)).collect();
    let names = PossibleValuesParser::new(choices.iter().map(|(name, _)| name.clone()));
    names.map(move |text| choices.iter().find(|(name, _)| name.matches(&text, true)).expect("clap checked it").1)
}
