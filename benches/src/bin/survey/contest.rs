//! Pairs a GEMM's timed candidates with their modelled times, and scores how well the cost model chooses among them.

use std::fmt;

use anyhow::Result;
use tilewright::{Candidate, DeviceDescription, FITTED, Rates};

use crate::timings::{Record, Sample};

struct Entrant {
    candidate: Candidate,
    /// The modelled time outside the kernel, such as operand copies, which no fitted rate changes.
    copies_us: f64,
    measured_us: f64,
}

/// The timed candidates of one GEMM on one card. There is at least one.
pub struct Contest {
    subject: String,
    entrants: Vec<Entrant>,
}

impl Contest {
    /// Leaves out the timings of candidates that this build no longer has, and GEMMs that then have none.
    pub fn of_all(card: &DeviceDescription, records: &[Record]) -> Result<Vec<Self>> {
        let mut contests = Vec::new();
        for record in records {
            let candidates = record.subject.candidates(card)?;
            let enter = |candidate: Candidate| {
                let key = (candidate.variant.name, candidate.swapped, candidate.split);
                let &Sample(.., us) = record.samples.iter().find(|it| (it.0.as_str(), it.1, it.2) == key)?;
                let copies_us = candidate.modelled_us - candidate.kernel_us_at(&FITTED);
                Some(Entrant { candidate, copies_us, measured_us: us.into() })
            };
            let entrants: Vec<_> = candidates.into_iter().filter_map(enter).collect();
            contests.extend((!entrants.is_empty()).then_some(Self { subject: record.subject.to_string(), entrants }));
        }
        Ok(contests)
    }

    pub fn modelled_us(&self, rates: &Rates) -> impl Iterator<Item = f64> {
        self.entrants.iter().map(|it| it.copies_us + it.candidate.kernel_us_at(rates))
    }

    pub fn measured_us(&self) -> impl Iterator<Item = f64> {
        self.entrants.iter().map(|it| it.measured_us)
    }

    /// The model's choice, with its modelled time.
    fn choice(&self, rates: &Rates) -> (f64, &Entrant) {
        self.modelled_us(rates).zip(&self.entrants).min_by(|a, b| a.0.total_cmp(&b.0)).expect("it has an entrant")
    }

    /// The logarithm of the choice's time over the fastest candidate's.
    pub fn regret(&self, rates: &Rates) -> f64 {
        (self.choice(rates).1.measured_us / self.least_us()).ln()
    }

    /// The choice and the fastest candidate, in words.
    pub fn describe(&self, rates: &Rates) -> String {
        let timed = self.modelled_us(rates).zip(&self.entrants);
        let fastest = timed.min_by(|a, b| a.1.measured_us.total_cmp(&b.1.measured_us)).expect("it has an entrant");
        let [choice, fastest] =
            [self.choice(rates), fastest].map(|(modelled_us, Entrant { candidate, measured_us, .. })| {
                let (name, swapped) = (candidate.variant.name, if candidate.swapped { ", swapped" } else { "" });
                format!("{name}{swapped}, split {}: {measured_us:.1} us, modelled {modelled_us:.1}", candidate.split)
            });
        format!("{} chooses {choice}; the fastest is {fastest}", self.subject)
    }

    pub fn least_us(&self) -> f64 {
        self.measured_us().fold(f64::INFINITY, f64::min)
    }
}

/// How well a set of cost-model rates chooses for a set of GEMMs.
pub struct Score {
    /// The logarithm of the choice's time over the fastest candidate's, for each GEMM, in ascending order.
    regrets: Vec<f64>,
    /// For each GEMM, the absolute logarithm of the choice's modelled time over its measured time.
    errors: Vec<f64>,
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

impl Score {
    pub fn of<'a>(contests: impl Iterator<Item = &'a Contest>, rates: &Rates) -> Self {
        let judge = |contest: &Contest| {
            let (modelled_us, choice) = contest.choice(rates);
            (contest.regret(rates), (modelled_us / choice.measured_us).ln().abs())
        };
        let (mut regrets, errors): (Vec<_>, _) = contests.map(judge).unzip();
        regrets.sort_by(f64::total_cmp);
        Self { regrets, errors }
    }

    pub fn mean_regret(&self) -> f64 {
        mean(&self.regrets)
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.regrets.len();
        let Some(&worst) = self.regrets.last() else { return write!(f, "no GEMMs") };
        let [regret, tail, worst, error] =
            [self.mean_regret(), self.regrets[count * 19 / 20], worst, mean(&self.errors)]
                .map(|logarithm| 100.0 * logarithm.exp_m1());
        write!(f, "on {count} GEMMs the choice loses {regret:.1}% in the mean, {tail:.1}% at the 95th percentile ")?;
        write!(f, "and {worst:.0}% at worst; its modelled time is off by {error:.1}%")
    }
}
