//! What selection and tuning say of any operation, in one form.

use std::path::PathBuf;

use serde_json::{Value, json};
use tilewright::{Candidate, Explanation, Tuning, WgradCandidate, WgradExplanation, WgradTuning};

/// One way to compute it.
pub struct Ranked {
    pub label: String,
    pub modelled_us: f64,
    pub measured_us: Option<f64>,
    pub reason: String,
    /// The entries of its JSON object that say which candidate it is.
    identity: Value,
}

impl Ranked {
    pub fn to_json(&self) -> Value {
        let mut object = self.identity.clone();
        object["modelled_us"] = json!(self.modelled_us);
        object["measured_us"] = json!(self.measured_us);
        object["reason"] = json!(self.reason);
        object
    }
}

impl From<Candidate> for Ranked {
    fn from(it: Candidate) -> Self {
        let (label, identity) =
            (it.to_string(), json!({ "variant": it.variant.name, "swapped": it.swapped, "split": it.split }));
        Self { label, modelled_us: it.modelled_us, measured_us: it.measured_us, reason: it.reason, identity }
    }
}

impl From<WgradCandidate> for Ranked {
    fn from(it: WgradCandidate) -> Self {
        let (label, identity) =
            (it.to_string(), json!({ "variant": it.variant.name, "cut": it.cut, "split": it.split }));
        Self { label, modelled_us: it.modelled_us, measured_us: it.measured_us, reason: it.reason, identity }
    }
}

pub struct Ranking {
    /// The choice first.
    pub candidates: Vec<Ranked>,
    /// Each other variant's name, and what rules it out.
    pub excluded: Vec<(&'static str, String)>,
    pub is_tuned: bool,
    pub notes: Vec<String>,
}

impl From<Explanation> for Ranking {
    fn from(Explanation { candidates, excluded, is_tuned, notes, .. }: Explanation) -> Self {
        let excluded = excluded.into_iter().map(|it| (it.variant.name, it.reason)).collect();
        Self { candidates: candidates.into_iter().map(Ranked::from).collect(), excluded, is_tuned, notes }
    }
}

impl From<WgradExplanation> for Ranking {
    fn from(WgradExplanation { candidates, excluded, is_tuned, notes, .. }: WgradExplanation) -> Self {
        let excluded = excluded.into_iter().map(|it| (it.variant.name, it.reason)).collect();
        Self { candidates: candidates.into_iter().map(Ranked::from).collect(), excluded, is_tuned, notes }
    }
}

pub struct Timed {
    pub ranking: Ranking,
    /// The candidates whose results were wrong, and how.
    pub rejected: Vec<(Ranked, String)>,
    pub file: Option<PathBuf>,
}

impl Timed {
    fn new(ranking: impl Into<Ranking>, rejected: Vec<(impl Into<Ranked>, String)>, file: Option<PathBuf>) -> Self {
        let rejected = rejected.into_iter().map(|(candidate, complaint)| (candidate.into(), complaint)).collect();
        Self { ranking: ranking.into(), rejected, file }
    }
}

impl From<Tuning> for Timed {
    fn from(tuning: Tuning) -> Self {
        Self::new(tuning.explanation, tuning.rejected, tuning.file)
    }
}

impl From<WgradTuning> for Timed {
    fn from(tuning: WgradTuning) -> Self {
        Self::new(tuning.explanation, tuning.rejected, tuning.file)
    }
}
