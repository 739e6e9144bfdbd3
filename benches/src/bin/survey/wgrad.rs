//! Times the candidates of many weight gradients, and prints a line of JSON for each. `rank` 0 is the selector's choice.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tilewright::{Candidate, Convolution, Device, WgradVariant};
use tilewright_benches::{Bench, Precision, WgradCase, WgradProblem, random_convolutions};

const SUITES: [&str; 2] = ["wgrad", "wgrad-random"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The suites whose cases are timed
    #[arg(long, value_delimiter = ',', value_parser = SUITES, default_values = SUITES)]
    suite: Vec<String>,
    /// Only the cases whose names contain one of these
    #[arg(long, value_delimiter = ',')]
    case: Vec<String>,
    /// Only these precisions, out of f16, e4m3 and e4m3-fast
    #[arg(long, value_delimiter = ',')]
    dtype: Vec<Precision>,
    /// Only this layout
    #[arg(long, value_parser = ["nhwc", "chwn"])]
    layout: Option<String>,
    /// The most candidates of a case
    #[arg(long, default_value_t = 12)]
    candidates: usize,
    /// The most candidates of one variant
    #[arg(long)]
    per_variant: Option<usize>,
    /// The seed of the random convolutions
    #[arg(long, default_value_t = WgradCase::SEED)]
    seed: u64,
    /// The number of random convolutions
    #[arg(long, default_value_t = WgradCase::RANDOM_COUNT)]
    count: usize,
    /// Times the sm_80 variants
    #[arg(long)]
    portable: bool,
}

impl Arguments {
    fn cases(&self) -> Vec<WgradCase> {
        let has = |suite: &str| self.suite.iter().any(|name| name == suite);
        let layers = WgradCase::layers().into_iter().filter(|_| has("wgrad"));
        let random = random_convolutions(self.seed).take(self.count).filter(|_| has("wgrad-random"));
        let cases = layers.chain(random).flat_map(|case| WgradCase::MODES.map(|mode| case.in_mode(mode)));
        let is_wanted = |case: &WgradCase| {
            (self.case.is_empty() || self.case.iter().any(|part| case.name().contains(part)))
                && (self.dtype.is_empty() || self.dtype.contains(&case.precision))
                && self.layout.as_ref().is_none_or(|name| *name == case.convolution.layout.to_string())
        };
        cases.filter(is_wanted).collect()
    }
}

/// Shapes are in the order of NHWC, whatever the layout.
fn line(case: &WgradCase, rank: usize, candidate: &Candidate<WgradVariant>, us: tilewright::Result<f64>) -> Value {
    let Convolution { filter, stride, dilation, padding, groups, layout, .. } = case.convolution;
    json!({
        "name": case.name(), "dtype": case.precision.name(), "layout": layout.to_string(),
        "x": case.x, "dy": case.dy().ok(),
        "filter": filter, "stride": stride, "dilation": dilation, "padding": padding, "groups": groups,
        "rank": rank, "variant": candidate.variant.name, "cut": candidate.cut, "split": candidate.split,
        "modelled_us": candidate.modelled_us, "reason": candidate.reason, "workload": candidate.workload(),
        "us": us.as_ref().ok(), "error": us.as_ref().err().map(ToString::to_string),
    })
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (cases, portable) = (arguments.cases(), arguments.portable);
    ensure!(!cases.is_empty(), "no case matches");
    let (most, per_variant) = (arguments.candidates, arguments.per_variant.unwrap_or(usize::MAX));
    let device = Device::cuda(0)?;
    Bench::new(&device).load_wgrad(&cases, portable);
    for case in cases {
        let mut seen = HashMap::new();
        let is_wanted = |candidate: &Candidate<WgradVariant>| {
            *seen.entry(candidate.variant.name).and_modify(|count| *count += 1).or_insert(1) <= per_variant
        };
        match WgradProblem::new(&device, case, portable).and_then(|problem| problem.survey(most, is_wanted)) {
            Ok(samples) => samples.into_iter().for_each(|(rank, it, us)| println!("{}", line(&case, rank, &it, us))),
            Err(error) => eprintln!("error: on {} in {}: {error}", case.name(), case.precision),
        }
    }
    Ok(())
}
