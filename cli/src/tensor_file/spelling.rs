//! `FILE:NAME`, and the choice of a tensor by its name.

use std::path::Path;

use anyhow::{Result, bail};

const EXTENSIONS: [&str; 5] = ["npy", "npz", "safetensors", "gguf", "json"];
/// A model has thousands of tensors, and a message lists only so many.
const MOST_LISTED: usize = 12;

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

fn has_known_extension(path: &Path) -> bool {
    EXTENSIONS.iter().any(|known| has_extension(path, known))
}

/// Splits `FILE:NAME` or `FOLDER:NAME`. Either part may hold colons, so a file that exists decides, then an extension,
/// and then a folder that exists.
pub fn split_name(spelling: &Path) -> (&Path, Option<&str>) {
    let Some(text) = spelling.to_str().filter(|_| !spelling.exists()) else { return (spelling, None) };
    let splits = || text.match_indices(':').map(|(at, _)| (Path::new(&text[..at]), &text[at + 1..]));
    let split = splits()
        .find(|(path, _)| path.is_file())
        .or_else(|| splits().find(|(path, _)| has_known_extension(path)))
        .or_else(|| splits().find(|(path, _)| path.is_dir() && !has_known_extension(spelling)));
    match split {
        Some((path, name)) => (path, Some(name).filter(|name| !name.is_empty())),
        None => (spelling, None),
    }
}

/// Whether the spelling is meant as a tensor's, though the file may be missing.
pub fn names_a_file(spelling: &Path) -> bool {
    let (path, _) = split_name(spelling);
    path.exists() || has_known_extension(path)
}

/// The wanted one of these sorted names, or the only one.
pub fn choose<'a>(names: &[&'a str], wanted: Option<&str>) -> Result<&'a str> {
    let count = names.len();
    let near = |at: usize| {
        let first = at.saturating_sub(MOST_LISTED / 2).min(count.saturating_sub(MOST_LISTED));
        names[first..count.min(first + MOST_LISTED)].join(", ")
    };
    match (wanted, names) {
        (_, []) => bail!("it holds no tensors"),
        (None, [only]) => Ok(only),
        (None, _) => {
            let lead = if count > MOST_LISTED { "among them are" } else { "they are" };
            bail!("it holds {count} tensors, so name one as FILE:NAME; {lead} {}", near(0))
        }
        (Some(name), _) => match names.binary_search(&name) {
            Ok(at) => Ok(names[at]),
            Err(at) if count > MOST_LISTED => {
                bail!("it has no tensor named `{name}`; among its {count} are {}", near(at))
            }
            Err(at) => bail!("it has no tensor named `{name}`; it holds {}", near(at)),
        },
    }
}
