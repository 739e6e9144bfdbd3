//! Choosing a tensor by its name, and a file by its extension.

use std::path::Path;

use anyhow::{Result, bail};

/// The most tensor names that an error message lists. A model can have thousands.
const MAX_LISTED: usize = 12;

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

/// Finds `wanted` among the sorted `names`, or takes the only name if none is wanted.
pub fn choose<'a>(names: &[&'a str], wanted: Option<&str>) -> Result<&'a str> {
    let count = names.len();
    let near = |at: usize| {
        let first = at.saturating_sub(MAX_LISTED / 2).min(count.saturating_sub(MAX_LISTED));
        names[first..count.min(first + MAX_LISTED)].join(", ")
    };
    match (wanted, names) {
        (_, []) => bail!("it holds no tensors"),
        (None, [only]) => Ok(only),
        (None, _) => {
            let lead = if count > MAX_LISTED { "among them are" } else { "they are" };
            bail!("it holds {count} tensors, so name one as FILE:NAME; {lead} {}", near(0))
        }
        (Some(name), _) => match names.binary_search(&name) {
            Ok(at) => Ok(names[at]),
            Err(at) if count > MAX_LISTED => {
                bail!("it has no tensor named `{name}`; among its {count} are {}", near(at))
            }
            Err(at) => bail!("it has no tensor named `{name}`; it holds {}", near(at)),
        },
    }
}
