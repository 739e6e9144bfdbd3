//! Summarises a suite by its geometric mean and its worst case.

/// The speeds of several cases, each as the peer's time over ours.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// The number of cases.
    pub cases: usize,
    /// The geometric mean of the speeds.
    pub geometric_mean: f64,
    /// The lowest speed.
    pub worst: f64,
    /// The name of the case with the lowest speed.
    pub worst_case: String,
}

impl Summary {
    /// `None` if there are no speeds.
    pub fn of<'a>(speeds: impl IntoIterator<Item = (&'a str, f64)>) -> Option<Self> {
        let speeds: Vec<_> = speeds.into_iter().collect();
        let &(worst_case, worst) = speeds.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
        let geometric_mean = (speeds.iter().map(|(_, speed)| speed.ln()).sum::<f64>() / speeds.len() as f64).exp();
        Some(Self { cases: speeds.len(), geometric_mean, worst, worst_case: worst_case.to_owned() })
    }
}
