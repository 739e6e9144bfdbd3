//! The rows of each group, from a list or a file.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::shape::TIMES;
use crate::tensor_file::{Encoding, TensorFile, names_a_file};

/// The library's limit, checked here too so that a longer list is never allocated.
const MAX_GROUPS: usize = tilewright::GroupedGemm::MAX_GROUPS;

/// Reads `--sizes`. The result has at least one size, and none is negative.
pub fn read(spelling: &Path) -> Result<Vec<i32>> {
    let text = spelling.to_string_lossy();
    let sizes = match parse(&text) {
        Err(_) if names_a_file(spelling) => read_file(spelling),
        listed => listed,
    };
    sizes.context("--sizes")
}

fn parse(text: &str) -> Result<Vec<i32>> {
    // A list may be pasted as Python prints it.
    let list = text.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']);
    let mut sizes = Vec::new();
    for item in list.strip_suffix(',').unwrap_or(list).split(',').map(str::trim) {
        let (count, size) = item.split_once(TIMES).unwrap_or(("1", item));
        let (Ok(count @ 1..), Ok(size)) = (count.trim().parse::<u128>(), size.trim().parse::<i128>()) else {
            bail!(
                "`{item}` is neither a whole number nor COUNTxSIZE; give a list such as 3,0,130 or 8x512, or a .npy or \
                 .safetensors file"
            );
        };
        check_count(count.saturating_add(sizes.len() as u128))?;
        sizes.extend(std::iter::repeat_n(checked(sizes.len(), size as f64)?, count as usize));
    }
    Ok(sizes)
}

fn read_file(spelling: &Path) -> Result<Vec<i32>> {
    let (file, name) = (TensorFile::open(spelling)?, spelling.display());
    let axes = file.axes();
    ensure!(axes.len() <= 1, "{name} has shape {axes:?}, and a list of sizes has one axis; reshape it");
    ensure!(file.encoding != Encoding::Bool, "{name} holds bool; save the number of rows of each group");
    check_count(axes.first().map_or(1, |&count| count as u128))?;
    file.values()?.into_iter().enumerate().map(|(group, size)| checked(group, size)).collect()
}

fn check_count(groups: u128) -> Result<()> {
    ensure!(groups > 0, "there are no sizes, and a grouped GEMM needs at least one group");
    ensure!(groups <= MAX_GROUPS as u128, "there are {groups} groups, and at most {MAX_GROUPS} are allowed");
    Ok(())
}

fn checked(group: usize, size: f64) -> Result<i32> {
    ensure!(size.fract() == 0.0, "group {group} has {size} rows, which is not a whole number");
    ensure!(size >= 0.0, "group {group} has {size} rows, and a size cannot be negative");
    ensure!(size <= i32::MAX.into(), "group {group} has {size} rows, and at most {} are allowed", i32::MAX);
    Ok(size as i32)
}
