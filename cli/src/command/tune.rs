//! `tilewright tune`.

use anyhow::Result;
use serde_json::json;
use tilewright::Tuning;

use super::explain;
use crate::product::{Product, ProductFlags};
use crate::{Global, Verdict, console};

pub fn run(flags: &ProductFlags, global: &Global) -> Result<Verdict> {
    let (product, device) = (Product::new(flags, global)?, global.open_device()?);
    let Tuning { mut explanation, rejected, file, .. } = product.tune(&device)?;
    for (candidate, complaint) in &rejected {
        console::tell(format_args!("{candidate} was not timed: check {complaint}"));
    }
    if global.json {
        let mut report = explain::to_json(device.description(), &explanation);
        report["file"] = json!(file.map(|path| path.to_string_lossy().into_owned()));
        report["rejected"] = rejected.iter().map(|(candidate, _)| explain::candidate_json(candidate)).collect();
        console::print_json(&report)?;
    } else {
        explanation.notes.extend(file.map(|path| format!("the timings are saved in {}", path.display())));
        explanation.candidates.retain(|candidate| candidate.measured_us.is_some());
        explain::print_choice(&product, device.description(), &explanation)?;
        explain::print_candidates(&explanation.candidates)?;
    }
    Ok(if rejected.is_empty() { Verdict::Passed } else { Verdict::CheckFailed })
}
