//! Property tests for a `conv_wgrad!`.

mod case;
mod trial;

use tilewright_dsl::WgradFamily;

use self::case::Case;
use self::trial::Subject;
use super::search::{self, describe};
use super::{Failure, GPU_CASES, MIN_LAPS, MIN_TILES, SIMULATED_CASES};
use crate::WgradVariant;
use crate::device::Device;
use crate::ops::conv::ConvWgrad;
use crate::ops::stock::wgrad_variants;

const SM_COUNTS: [u32; 4] = [2, 3, 4, 5];
/// About the multiply-adds of the largest drawn case.
const SIMULATED_WORK: usize = 1 << 26;
const GPU_WORK: usize = 1 << 30;
/// The most times that a steady-state case is enlarged before the search gives up.
const MAX_GROWTHS: usize = 200;

/// Makes an operation choose among a family's variants.
type InFamily = for<'a> fn(ConvWgrad<'a>) -> ConvWgrad<'a>;

/// The property tests of one `conv_wgrad!`, against a [direct convolution](crate::reference::WgradCheck).
///
/// In a crate that declares `Narrow`, the whole test is `WgradTest::of::<Narrow>().run()`.
///
/// ```
/// use tilewright::testing::WgradTest;
///
/// let first = tilewright::wgrad_variants()[0].name;
/// WgradTest::stock().only(|variant| variant.name == first).cases(2).run();
/// ```
///
/// Each variant runs two kinds of case, on a GPU or on simulators with 2 to 5 SMs:
///
/// - **Steady state.** Small integers, whose sums are exact, in a convolution that by its plan gives every block at
///   least three tiles and two laps of its ring.
/// - **Drawn cases.** Any batch, 0 included; 1, 3 and other odd numbers of channels; groups, and depthwise with a
///   multiplier; filters to 17, strides to 19, dilations to 300, and uneven padding that may exceed the filter; the three
///   layouts; windows and unaligned, permuted and broadcast views; scales, accumulation, every output type and forced
///   splits; and normal, integer, one-signed and non-finite values.
///
/// Then the selector's own choice runs drawn cases, in each precision that those variants have.
///
/// Outputs, the workspace and the memory around every tensor start as NaN. The [module](super) says what is checked
/// afterwards, and which environment variables choose other cases.
#[must_use = "nothing is tested until `run`"]
pub struct WgradTest {
    name: &'static str,
    family: InFamily,
    variants: Vec<&'static WgradVariant>,
    cases: Option<u32>,
    quick: bool,
}

impl WgradTest {
    /// Tests every variant of `F`.
    pub fn of<F: WgradFamily>() -> Self {
        Self::new(F::NAME, |wgrad| wgrad.family::<F>(), F::variants())
    }

    /// Tests every stock variant.
    pub fn stock() -> Self {
        Self::new("ConvWgrad", |wgrad| wgrad, wgrad_variants())
    }

    fn new(name: &'static str, family: InFamily, variants: &'static [WgradVariant]) -> Self {
        Self { name, family, variants: variants.iter().collect(), cases: None, quick: false }
    }

    /// Keeps only some variants. At least one must be left.
    pub fn only(mut self, keep: impl Fn(&WgradVariant) -> bool) -> Self {
        self.variants.retain(|variant| keep(variant));
        self
    }

    /// Sets the number of random cases for each variant: by default 4 on the simulator, and 48 on a GPU.
    pub fn cases(self, cases: u32) -> Self {
        Self { cases: Some(cases), ..self }
    }

    /// Saves simulator time for a large family: each variant runs its steady state only with 2 or 3 SMs, and by default
    /// two random cases. It changes nothing on a GPU, or when `TILEWRIGHT_TEST_CASES` is set.
    pub fn quick(self) -> Self {
        Self { quick: true, ..self }
    }

    /// Runs the tests, and prints the name of each variant that passes.
    ///
    /// # Panics
    ///
    /// If a variant fails. The message gives the variant, the fault and the simplest failing case found.
    #[track_caller]
    pub fn run(mut self) {
        assert!(!self.variants.is_empty(), "no variant of `{}` is left to test", self.name);
        let precision = |it: &WgradVariant| (it.inputs, it.accumulation, it.tile.is_portable());
        search::retain_built(self.name, &mut self.variants, |variant| variant.compiled.is_some());
        for (index, &variant) in self.variants.iter().enumerate() {
            let subject = Subject { family: self.family, variant, is_forced: true };
            if let Err(failure) = self.test(subject) {
                panic!("`{}` failed: {failure}", variant.name);
            }
            println!("`{}` passed", variant.name);
            let is_last = self.variants[index + 1..].iter().all(|other| precision(other) != precision(variant));
            if is_last && let Err(failure) = self.test(Subject { is_forced: false, ..subject }) {
                panic!("the choice of `{}` in the precision of `{}` failed: {failure}", self.name, variant.name);
            }
        }
    }

    fn test(&self, subject: Subject) -> Result<(), Failure> {
        let WgradVariant { name, tile, layout, .. } = *subject.variant;
        let (seed, asked_cases) = (search::seed(name)? ^ u64::from(subject.is_forced), search::asked_cases()?);
        let devices = search::devices(&SM_COUNTS, tile.cluster_blocks(), None)?;
        let (steady, usual_cases, most_work) = if !devices[0].description().is_simulated {
            (&devices[..], GPU_CASES, GPU_WORK)
        } else if self.quick && asked_cases.is_none() {
            (&devices[(seed >> 32) as usize % 2..][..1], 2, SIMULATED_WORK)
        } else {
            (&devices[..], SIMULATED_CASES, SIMULATED_WORK)
        };
        for (turn, device) in (0..).zip(steady).filter(|_| subject.is_forced) {
            let case = steady_state(device, subject, seed.wrapping_add(turn))?;
            subject.trial(device, &case).map_err(|failure| describe(&failure, device, &case))?;
        }
        let count = asked_cases.or(self.cases).unwrap_or(usual_cases);
        search::run(&devices, Case::any(tile, layout, most_work), count, seed, |device, case| {
            subject.trial(device, case)
        })
    }
}

/// Grows a plain case until its plan keeps every block busy for long enough.
fn steady_state(device: &Device, subject: Subject, seed: u64) -> Result<Case, Failure> {
    let WgradVariant { tile, layout, .. } = *subject.variant;
    let parts = device.description().sm_count.isqrt() + (seed % 3) as u32;
    let mut case = Case { split: Some(parts), ..Case::plain(tile, layout, seed) };
    for growth in 0..MAX_GROWTHS {
        let plan = subject.plan(device, &case).map_err(|failure| describe(&failure, device, &case))?;
        let [tasks, blocks, stages] = plan.work();
        // If the K steps do not divide the ring's stages, successive tiles start at different stages.
        if plan.split() < parts || MIN_TILES * stages < MIN_LAPS * tile.stages || tile.stages.is_multiple_of(stages) {
            case.deepen();
        } else if tasks / blocks >= MIN_TILES {
            return Ok(case);
        } else if growth % 2 == 0 {
            case.filters += tile.cols as usize;
        } else {
            case.channels += Case::channels_a_tile(tile);
        }
    }
    Err(describe(&format!("no plan gives a block {MIN_TILES} tiles and {MIN_LAPS} laps"), device, &case))
}
