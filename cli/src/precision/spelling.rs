//! The names that PyTorch, NumPy, safetensors and others give the types.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, Command, Error};

const LIBRARIES: [&str; 8] = ["torch.", "numpy.", "np.", "jax.numpy.", "jnp.", "ml_dtypes.", "tl.", "tf."];
/// Our name for each type, and other libraries' names for it without underscores and hyphens.
const NAMES: [(&str, &[&str]); 7] = [
    ("f64", &["fp64", "float64", "double"]),
    ("f32", &["fp32", "float32", "float", "single"]),
    ("tf32", &["tfloat32", "tensorfloat32"]),
    ("f16", &["fp16", "float16", "half"]),
    ("bf16", &["bfloat16"]),
    ("e4m3", &["e4m3fn", "f8e4m3", "f8e4m3fn", "fp8e4m3", "fp8e4m3fn", "float8e4m3", "float8e4m3fn", "float8e4nv"]),
    ("e5m2", &["f8e5m2", "fp8e5m2", "float8e5m2", "float8e5"]),
];

/// Translates a type's name to ours, keeping any `-fast` suffix. Other text is only made lower case.
pub fn own_name(spelling: &str) -> String {
    let lower = spelling.to_lowercase();
    let bare = LIBRARIES.iter().find_map(|library| lower.strip_prefix(library)).unwrap_or(&lower);
    let (bare, suffix) = bare.strip_suffix("-fast").map_or((bare, ""), |bare| (bare, "-fast"));
    let bare = bare.replace(['_', '-'], "");
    let known = NAMES.iter().find(|(own, others)| *own == bare || others.contains(&bare.as_str()));
    known.map_or(lower, |(own, _)| format!("{own}{suffix}"))
}

/// Wraps a parser of our type names, so that it also accepts other libraries' spellings.
#[derive(Clone)]
pub struct AnySpelling<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for AnySpelling<P> {
    type Value = P::Value;

    fn parse_ref(&self, command: &Command, flag: Option<&Arg>, value: &OsStr) -> Result<P::Value, Error> {
        let spelling = value.to_string_lossy();
        let name = own_name(&spelling);
        if name.ends_with("fnuz") {
            let message =
                format!("`{spelling}` has another exponent bias than e4m3 and e5m2, and no NVIDIA GPU has it\n");
            return Err(Error::raw(ErrorKind::InvalidValue, message));
        }
        self.0.parse_ref(command, flag, name.as_ref())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}
