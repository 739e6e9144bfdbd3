//! `tilewright bench --suite fused`.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tilewright::Device;
use tilewright::bench::{Bench, Problem, Summary};

use super::{Arguments, report};
use crate::{Global, Verdict, console};

fn columns([name, dtype, us, plain_us, cost, variant]: [&str; 6]) -> String {
    format!("{name:<22} {dtype:<9} {us:>10} {plain_us:>10} {cost:>7}  {variant}")
}

fn percent(ratio: f64) -> String {
    format!("{:+.1}%", 100.0 * (ratio - 1.0))
}

pub fn run(arguments: &Arguments, global: &Global, device: &Device, budget: Duration) -> Result<Verdict> {
    ensure!(arguments.variant.is_none() && !arguments.all_variants, "the fused suite times only the selector's choice");
    ensure!(!device.description().is_simulated, "this suite needs a GPU, and the device is the simulator");
    let (bench, card) = (Bench::new(device).budget(budget), &device.description().name);
    report(global, format!("{card}; the time with a bias and GELU, beside that of our plain product"))?;
    report(global, columns(["case", "dtype", "us", "plain us", "cost", "variant"]))?;

    let (mut rows, mut speeds, mut verdict) = (Vec::new(), Vec::new(), Verdict::Passed);
    for case in arguments.cases()?.into_iter().take_while(|_| !console::is_closed()) {
        let ([plain, fused], name, dtype) =
            (bench.fused(&Problem::new(device, case)?)?, case.name(), case.precision.name());
        if let Some((us, plain_us)) = fused.us.zip(plain.us) {
            let [time, plain_time] = [us, plain_us].map(|us| format!("{us:.2}"));
            report(global, columns([&name, dtype, &time, &plain_time, &percent(us / plain_us), &fused.name]))?;
            speeds.push((dtype, name.clone(), plain_us / us));
        }
        for side in [&plain, &fused].into_iter().filter(|side| !side.report.passed) {
            console::tell(format_args!("{} on {name}: check {}", side.name, side.report));
            verdict = Verdict::CheckFailed;
        }
        rows.push(json!({
            "name": name, "dtype": dtype, "variant": fused.name, "us": fused.us,
            "peer": "plain", "peer_variant": plain.name, "peer_us": plain.us,
        }));
    }
    for dtype in arguments.precisions().map(|precision| precision.name()) {
        let speeds = speeds.iter().filter(|(of, ..)| *of == dtype).map(|(_, name, speed)| (name.as_str(), *speed));
        let Some(Summary { geometric_mean, worst, worst_case, .. }) = Summary::of(speeds) else { continue };
        let [mean, worst] = [geometric_mean, worst].map(|speed| percent(1.0 / speed));
        report(global, format!("{dtype:<9} costs {mean} in the geometric mean, and at worst {worst} ({worst_case})"))?;
    }
    if global.json {
        console::print_json(&json!({ "device": card, "cases": rows }))?;
    }
    Ok(verdict)
}
