//! The `FILE:NAME` syntax for one tensor of a file.

use std::path::Path;

use tilewright::tensor_file::has_extension;

const EXTENSIONS: [&str; 5] = ["npy", "npz", "safetensors", "gguf", "json"];

fn has_known_extension(path: &Path) -> bool {
    EXTENSIONS.iter().any(|known| has_extension(path, known))
}

/// Splits `FILE:NAME` or `FOLDER:NAME`. Either part may hold colons, so this splits after an existing file, or else
/// after a known extension, or else after an existing folder.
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

/// Whether an argument looks like a tensor file's `FILE[:NAME]`, even if that file is missing.
pub fn names_a_file(spelling: &Path) -> bool {
    let (path, _) = split_name(spelling);
    path.exists() || has_known_extension(path)
}
