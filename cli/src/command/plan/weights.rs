//! The name of a model's type of weights, and the bytes that one takes under each runner.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tilewright::WeightFormat;
use tilewright::gguf::Gguf;
use tilewright_models::planner::Runner;
use tilewright_nn::decoder::device_bytes_a_weight;

pub fn named(name: &str, runner: Runner) -> (String, f64) {
    let format = WeightFormat::ALL.into_iter().find(|format| format.name() == name);
    let in_file = format.filter(|_| runner == Runner::LlamaCpp).map(WeightFormat::value_bytes);
    (name.to_owned(), in_file.unwrap_or(device_bytes_a_weight(format)))
}

/// The commonest type of a file's matrices, and the mean over all of them.
pub fn of_file(file: &Gguf, runner: Runner) -> Result<(String, f64)> {
    let (mut counts, mut bytes) = (BTreeMap::new(), 0.0);
    for tensor in file.tensors().iter().filter(|tensor| tensor.shape().len() > 1) {
        let (count, name, kind) = (tensor.shape().iter().product::<usize>() as f64, tensor.name(), tensor.type_name());
        let is_ours = tensor.format().is_some() || tensor.dtype().is_some();
        ensure!(is_ours || runner == Runner::LlamaCpp, "`{name}` is {kind}, which `tilewright generate` does not run");
        ensure!(tensor.file_bytes() > 0 || count == 0.0, "`{name}` is {kind}; give `--weights`");
        bytes += if runner == Runner::LlamaCpp {
            tensor.file_bytes() as f64
        } else {
            count * device_bytes_a_weight(tensor.format())
        };
        *counts.entry(kind.to_lowercase()).or_insert(0.0) += count;
    }
    let (commonest, _) = counts.iter().max_by(|a, b| a.1.total_cmp(b.1)).context("the file has no matrices")?;
    Ok((commonest.clone(), bytes / counts.values().sum::<f64>()))
}
