//! Measures a weight gradient's likely candidates, and remembers their times for selection.

use std::path::PathBuf;

use super::images::Access;
use super::problem::{Problem, Shape};
use super::search::{self, Choice};
use super::{ConvWgrad, WgradCandidate, WgradExplanation};
use crate::bench::timing;
use crate::reference::WgradCheck;
use crate::tuning::{self, BUDGET, Key, Label, REACH, Timed};
use crate::{Accumulation, DeviceDescription, Error, Graph, Result, Tensor, WgradVariant};

const MOST_CANDIDATES: usize = 20;
/// Of one variant, so that one kernel's cuts do not crowd out the other kernels.
const MOST_CUTS: usize = 7;
const CHECKED_MULTIPLY_ADDS: u64 = 1 << 24;

/// What [`ConvWgrad::tune`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WgradTuning {
    /// The ranking as it now stands, the winner first.
    pub explanation: WgradExplanation,
    /// The candidates whose results were wrong, and how. They were not timed.
    pub rejected: Vec<(WgradCandidate, String)>,
    /// The file that now holds the timings. If there is none, the explanation's notes say why.
    pub file: Option<PathBuf>,
}

impl Timed for Choice {
    fn label(&self) -> Label {
        let Self { variant, parts: split, .. } = *self;
        Label { variant: variant.name, compiled: variant.compiled, swapped: false, split, cut: self.to_string() }
    }
}

/// This spelling is part of the file's format.
pub(super) fn key(device: &DeviceDescription, family: &str, problem: &Problem) -> Key {
    // Every field is named, so that a new one cannot be forgotten. It must add nothing at its default value, or the
    // timings in users' files would no longer be found.
    let Problem { shape, inputs: (x, dy), output: dw, accumulation, access, split, portable } = *problem;
    let Shape { images, input, output, channels: [c, k], groups, filter, stride, dilation, padding } = shape;
    let [input, output, filter, stride, dilation, padding] =
        [input, output, filter, stride, dilation, padding].map(|[across, down]| format!("{down}x{across}"));
    let spell = |access| match access {
        Access::InPlace => "direct".to_owned(),
        Access::Unaligned => "unaligned".to_owned(),
        Access::Gathered { gap_bytes } => format!("gap{gap_bytes}"),
    };
    let [of_x, of_dy] = access.map(|as_each| as_each.map(spell).join(","));
    let mut words = vec![
        format!("x={images}x{input}x{c}:{x}:{of_x} dy={images}x{output}x{k}:{dy}:{of_dy} dw={filter}:{dw}"),
        format!("stride={stride} dilation={dilation} padding={padding} groups={groups}"),
    ];
    words.extend((accumulation != Accumulation::Promoted).then(|| format!("{accumulation:?}").to_lowercase()));
    words.extend(portable.then(|| "portable".to_owned()));
    words.extend(split.map(|split| format!("split={split}")));
    Key::new(device, family, &words.join(" "))
}

impl ConvWgrad<'_> {
    /// Checks and times the likely candidates for the gradient into `dw`, and remembers the times. From then on, this
    /// problem gets the fastest, in later processes too. It waits for the device, and takes a few seconds.
    ///
    /// Random stand-ins take the place of x, dy and dW, which are neither read nor written. The file of timings is that
    /// of [`crate::Gemm::tune`]. The simulator is refused, as its times mean nothing.
    pub fn tune<D>(&self, dw: &Tensor<D>) -> Result<WgradTuning> {
        let (device, refuse) = (self.x.device(), |reason: &str| Error::CannotTune { reason: reason.to_owned() });
        let likely = likely(self.explain(dw)?.candidates);
        let Some(store) = device.choices().store(device.description()) else {
            return Err(refuse("times on the simulator mean nothing; use a GPU, or `explain` for the model's ranking"));
        };
        if self.sums_nothing() {
            return Err(refuse("an empty gradient has nothing to time"));
        }
        device.load(likely.iter().filter_map(|candidate| candidate.variant.compiled));
        let (sets, mut right, mut rejected) = (tuning::sets([self.x, self.dy, dw.as_any()])?, Vec::new(), Vec::new());
        for candidate in likely {
            match self.complaint(&candidate, &sets[0])? {
                Some(complaint) => rejected.push((candidate, complaint)),
                None => right.push(candidate),
            }
        }
        if let (Some((candidate, complaint)), true) = (rejected.first(), right.is_empty()) {
            return Err(refuse(&format!("no candidate gives a right result; {candidate}: {complaint}")));
        }
        let launches = tuning::launches(right[0].modelled_us).next_multiple_of(sets.len());
        let graphs = right.iter().map(|it| self.capture(it, &sets, launches)).collect::<Result<Vec<_>>>()?;
        let times = timing::medians(&self.stream(), &graphs, launches, BUDGET)?.into_iter().map(tuning::rounded);
        let times: Vec<_> = right.iter().map(|candidate| candidate.weighed.choice).zip(times).collect();
        let (file, remark) =
            store.remember(&key(device.description(), self.family.name, &self.problem(dw.dtype())), &times);
        device.choices().gradients.forget();
        let mut explanation = self.explain(dw)?;
        explanation.notes.extend(remark);
        Ok(WgradTuning { explanation, rejected, file })
    }

    /// What is wrong with a candidate's bare result, if anything is.
    fn complaint(&self, candidate: &WgradCandidate, [x, dy, dw]: &[Tensor; 3]) -> Result<Option<String>> {
        let bare = ConvWgrad { x, dy, scales: [None; 2], accumulates: false, ..*self }.choosing(candidate);
        let plan = bare.plan(dw)?;
        let check = WgradCheck::of(&bare, dw)?.plan(&plan).budget(CHECKED_MULTIPLY_ADDS).zero_mean();
        self.stream().fill(dw, 0xFF)?;
        bare.launch(&plan, dw)?;
        let report = check.check(dw)?;
        Ok((!report.passed).then(|| report.to_string()))
    }

    /// A graph of the whole operation, on the sets in turn.
    fn capture(&self, candidate: &WgradCandidate, sets: &[[Tensor; 3]], launches: usize) -> Result<Graph> {
        let (on, [x, dy, dw]) = (|x, dy| ConvWgrad { x, dy, ..*self }.choosing(candidate), &sets[0]);
        let (plan, turns) = (on(x, dy).plan(dw)?, sets.iter().cycle().take(launches));
        self.stream().capture(|| { turns }.try_for_each(|[x, dy, dw]| on(x, dy).launch(&plan, dw)))
    }

    /// The remembered winner, or else the model's choice.
    pub(super) fn choose(&self, problem: &Problem, variants: &'static [WgradVariant]) -> Option<Choice> {
        let device = self.x.device().description();
        let ranked: Vec<_> = search::rank(problem, device, variants).into_iter().map(|way| way.choice).collect();
        let store = self.x.device().choices().store(device).filter(|store| !store.is_empty());
        let winner = store.and_then(|store| store.timings(&key(device, self.family.name, problem)).winner(&ranked));
        winner.or(ranked.first().copied())
    }
}

/// The model's best, and whatever was timed before: times from two runs do not compare well, so all are renewed.
fn likely(mut ranked: Vec<WgradCandidate>) -> Vec<WgradCandidate> {
    ranked.sort_by(|a, b| a.modelled_us.total_cmp(&b.modelled_us));
    let (limit_us, mut picks) = (REACH * ranked[0].modelled_us, Vec::<WgradCandidate>::new());
    for candidate in ranked {
        let cuts = picks.iter().filter(|pick| pick.variant.name == candidate.variant.name).count();
        let is_likely = candidate.modelled_us <= limit_us && cuts < MOST_CUTS && picks.len() < MOST_CANDIDATES;
        if is_likely || candidate.measured_us.is_some() {
            picks.push(candidate);
        }
    }
    picks
}
