//! `tilewright tune`.

use anyhow::Result;
use serde_json::json;

use super::explain;
use crate::gemm_flags::{GemmFlags, Product};
use crate::ranking::Timed;
use crate::{Global, Verdict, console};

pub fn run(flags: &GemmFlags, global: &Global) -> Result<Verdict> {
    let (product, device) = (Product::new(flags, global)?, global.open_device()?);
    let Timed { mut ranking, rejected, file } = product.tune(&device)?;
    for (candidate, complaint) in &rejected {
        console::tell(format_args!("{} was not timed: check {complaint}", candidate.label));
    }
    if global.json {
        let mut report = explain::to_json(device.description(), &ranking);
        report["file"] = json!(file.map(|path| path.to_string_lossy().into_owned()));
        report["rejected"] = rejected.iter().map(|(candidate, _)| candidate.json.clone()).collect();
        console::print_json(&report)?;
    } else {
        ranking.notes.extend(file.map(|path| format!("the timings are saved in {}", path.display())));
        ranking.candidates.retain(|candidate| candidate.measured_us.is_some());
        explain::print_choice(&product, device.description(), &ranking)?;
        explain::print_candidates(&ranking.candidates)?;
    }
    Ok(if rejected.is_empty() { Verdict::Passed } else { Verdict::CheckFailed })
}
