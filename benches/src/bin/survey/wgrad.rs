//! Times the candidates of many weight gradients, and prints a line of JSON for each. `rank` 0 is the selector's choice.

use std::collections::HashMap;
use std::error::Error;

use serde_json::{Value, json};
use tilewright::bench::{Bench, Precision, WgradCase, WgradProblem, random_convolutions};
use tilewright::{Convolution, Device, WgradCandidate};

const USAGE: &str = "usage: survey wgrad [--suite wgrad|wgrad-random] [--case PART,...] [--dtype f16,e4m3,e4m3-fast] \
    [--layout nhwc|chwn] [--candidates 12] [--per-variant N] [--seed 1] [--count 50] [--portable true]";
const FLAGS: [&str; 9] =
    ["--suite", "--case", "--dtype", "--layout", "--candidates", "--per-variant", "--seed", "--count", "--portable"];
const USUAL_CANDIDATES: usize = 12;

struct Flags<'a>(HashMap<&'a str, &'a str>);

impl<'a> Flags<'a> {
    fn parse(words: &'a [String]) -> Result<Self, &'static str> {
        let pair = |pair: &'a [String]| match pair {
            [flag, value] if FLAGS.contains(&flag.as_str()) => Ok((flag.as_str(), value.as_str())),
            _ => Err(USAGE),
        };
        words.chunks(2).map(pair).collect::<Result<_, _>>().map(Self)
    }

    fn value<T: std::str::FromStr>(&self, flag: &str, default: T) -> Result<T, &'static str> {
        self.0.get(flag).map_or(Ok(default), |value| value.parse().map_err(|_| USAGE))
    }

    /// Whether a filter is absent, or one of its items passes `test`.
    fn allow(&self, flag: &str, test: impl Fn(&str) -> bool) -> bool {
        self.0.get(flag).is_none_or(|items| items.split(',').any(test))
    }

    fn cases(&self) -> Result<Vec<WgradCase>, &'static str> {
        let (seed, count) = (self.value("--seed", WgradCase::SEED)?, self.value("--count", WgradCase::RANDOM_COUNT)?);
        let has = |suite: &str| self.allow("--suite", |name| name == suite);
        let layers = WgradCase::layers().into_iter().filter(|_| has("wgrad"));
        let random = random_convolutions(seed).take(count).filter(|_| has("wgrad-random"));
        let cases = layers.chain(random).flat_map(|case| WgradCase::MODES.map(|mode| case.in_mode(mode)));
        let is_wanted = |case: &WgradCase| {
            self.allow("--case", |part| case.name().contains(part))
                && self.allow("--dtype", |name| name.parse::<Precision>() == Ok(case.precision))
                && self.allow("--layout", |name| name == case.convolution.layout.to_string())
        };
        Some(cases.filter(is_wanted).collect::<Vec<_>>()).filter(|cases| !cases.is_empty()).ok_or("no case matches")
    }
}

/// Shapes are in the order of NHWC, whatever the layout.
fn line(case: &WgradCase, rank: usize, candidate: &WgradCandidate, us: tilewright::Result<f64>) -> Value {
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

pub fn run(words: &[String]) -> Result<(), Box<dyn Error>> {
    let flags = Flags::parse(words)?;
    let (most, per_variant) =
        (flags.value("--candidates", USUAL_CANDIDATES)?, flags.value("--per-variant", usize::MAX)?);
    let (cases, portable, device) = (flags.cases()?, flags.value("--portable", false)?, Device::cuda(0)?);
    Bench::new(&device).load_wgrad(&cases, portable);
    for case in cases {
        let mut seen = HashMap::new();
        let is_wanted = |candidate: &WgradCandidate| {
            *seen.entry(candidate.variant.name).and_modify(|count| *count += 1).or_insert(1) <= per_variant
        };
        match WgradProblem::new(&device, case, portable).and_then(|problem| problem.survey(most, is_wanted)) {
            Ok(samples) => samples.into_iter().for_each(|(rank, it, us)| println!("{}", line(&case, rank, &it, us))),
            Err(error) => eprintln!("error: on {} in {}: {error}", case.name(), case.precision),
        }
    }
    Ok(())
}
