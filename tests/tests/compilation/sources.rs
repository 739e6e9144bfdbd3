//! The stock kernels' source: it is nearly all safe, and uses only what any author can.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

fn sources(folder: &Path) -> Vec<String> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { sources(&path) } else { vec![fs::read_to_string(path).unwrap()] })
        .collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// docs/architecture.md gives the reason for each.
#[test]
fn only_the_two_quantising_passes_are_unsafe() {
    let all = sources(Path::new("../kernels-gpu/src"));
    let heads = all.iter().flat_map(|text| text.split("\n#[kernel").skip(1)).filter_map(|rest| rest.split_once(" fn "));
    let mut unsafe_ones: Vec<_> =
        heads.filter(|(before, _)| before.ends_with("unsafe")).filter_map(|(_, after)| words(after).next()).collect();
    unsafe_ones.sort_unstable();
    assert_eq!(unsafe_ones, ["find_amax", "quantize"]);
}

#[test]
fn every_name_that_they_import_from_the_dsl_is_documented() {
    let documented: HashSet<_> = words(include_str!("../../../api/tilewright_dsl.txt")).collect();
    for text in sources(Path::new("../kernels-gpu/src")) {
        for import in text.split("use tilewright_dsl::").skip(1).filter_map(|rest| rest.split(';').next()) {
            assert!(words(import).all(|word| documented.contains(word)), "`{import}` is hidden from the docs");
        }
    }
}
