//! The results of selection and tuning, in one form for every operation.

use std::path::PathBuf;

use serde_json::{Value, json};
use tilewright::{Candidate, Explanation, Tuning, Variant};

/// One candidate, with its modelled and measured times.
pub struct Ranked {
    pub label: String,
    pub modelled_us: f64,
    pub measured_us: Option<f64>,
    pub reason: String,
    pub json: Value,
}

impl<V: Variant> From<Candidate<V>> for Ranked {
    fn from(it: Candidate<V>) -> Self {
        let mut json = json!({
            "variant": it.variant.name(), "split": it.split, "modelled_us": it.modelled_us,
            "measured_us": it.measured_us, "reason": it.reason,
        });
        if it.cut.is_empty() {
            json["swapped"] = json!(it.swapped);
        } else {
            json["cut"] = json!(it.cut);
        }
        Self {
            label: it.to_string(),
            modelled_us: it.modelled_us,
            measured_us: it.measured_us,
            reason: it.reason,
            json,
        }
    }
}

pub struct Ranking {
    /// The candidates, with the selected one first.
    pub candidates: Vec<Ranked>,
    /// Each other variant's name, and what rules it out.
    pub excluded: Vec<(&'static str, String)>,
    pub is_tuned: bool,
    pub notes: Vec<String>,
}

impl<V: Variant> From<Explanation<V>> for Ranking {
    fn from(Explanation { candidates, excluded, is_tuned, notes, .. }: Explanation<V>) -> Self {
        let excluded = excluded.into_iter().map(|it| (it.variant.name(), it.reason)).collect();
        Self { candidates: candidates.into_iter().map(Ranked::from).collect(), excluded, is_tuned, notes }
    }
}

pub struct Timed {
    pub ranking: Ranking,
    /// The candidates whose results were wrong, and how.
    pub rejected: Vec<(Ranked, String)>,
    pub file: Option<PathBuf>,
}

impl<V: Variant> From<Tuning<V>> for Timed {
    fn from(Tuning { explanation, rejected, file, .. }: Tuning<V>) -> Self {
        let rejected = rejected.into_iter().map(|(candidate, complaint)| (candidate.into(), complaint)).collect();
        Self { ranking: explanation.into(), rejected, file }
    }
}
