//! Property tests for a `gemm!` or a `grouped_gemm!`, against its `reference:` clause; [`WgradTest`] has those for a
//! `conv_wgrad!`, [`AttentionTest`] for an `attention!`, and [`KernelTest`] for a `#[kernel]`. It needs the cargo feature `testing`.
//!
//! In a crate that declares `BiasGelu`, the whole test is `FamilyTest::of::<BiasGelu>().run()`.
//!
//! ```
//! use tilewright::testing::FamilyTest;
//!
//! let first = tilewright::gemm_variants()[0].name;
//! FamilyTest::stock().only(|variant| variant.name == first).cases(2).run();
//! ```
//!
//! Each variant runs three kinds of case, on the device that `TILEWRIGHT_DEVICE` names. The simulator models a card that
//! runs the variant, and a GPU that does not skips it, and says so.
//!
//! - **Steady state.** Small integers, whose sums are exact, in a GEMM that gives every block at least three tiles and
//!   two laps of its ring of stages. The simulator runs it with 2, 4 and 3 SMs.
//! - **Every option**, if the variant can fuse the standard epilogue: batched, with split-K, swapped and not.
//! - **Drawn cases.** Shapes of 0, 1, primes and beside the tile's edges; padded, unaligned, strided and broadcast
//!   matrices; batches; every output type; scales and options; and normal, integer, one-signed and
//!   non-finite values.
//!
//! Outputs start as NaN, and so does the memory around and between the elements of every tensor. Afterwards each
//! output element must be written and within [its bound](crate::reference), and every other byte unchanged. An
//! epilogue's extra `Output` and `AbsMax` are held to what the `reference:` clause expects of them, and fail if it says nothing.
//!
//! A grouped variant runs the same kinds of case in each pass that it serves, and is never swapped. Its groups are
//! empty, single rows, beside the tile's edges or very uneven, and there are up to 65 of them, or 1,025 on a GPU. Rows
//! that belong to no group hold NaN in every input. Masked rows of the output must stay as they are, and so must the
//! rows after the last group in an extra `Output`.
//!
//! A family with a `strip_epilogue:` multiplies only small integers, scaled so that the sums are about 1. Its arguments
//! are drawn, and its outputs judged, as a [`KernelTest`] does those of a `Tile` kernel.
//!
//! The cases are the same in every run. `TILEWRIGHT_TEST_SEED` chooses others, and `TILEWRIGHT_TEST_CASES` how many.

mod attention;
#[cfg(feature = "criterion")]
mod benchmarks;
mod blocks;
mod case;
mod guarded;
mod indirect;
mod kernel;
mod operands;
mod outputs;
mod search;
mod strips;
mod timed;
mod trial;
mod values;
pub mod verification;
mod weights;
mod wgrad;

use std::ops::Range;

use proptest::strategy::Strategy;
pub use tilewright_dsl::Array;
use tilewright_dsl::GemmFamily;
use tilewright_dsl::epilogue::Reference;

pub use self::attention::AttentionTest;
#[cfg(feature = "criterion")]
#[doc(hidden)]
pub use self::benchmarks::Benchmarks;
use self::case::Case;
pub use self::kernel::KernelTest;
use self::kernel::WishList;
use self::search::describe;
pub use self::wgrad::WgradTest;
use crate::device::Device;
use crate::error::Error;
use crate::ops::gemm::Family;
use crate::select::verified::Verdict;
use crate::{GemmVariant, GroupAxis};

const SM_COUNTS: [u32; 3] = [2, 4, 3];
const SIMULATED_CASES: u32 = 4;
const GPU_CASES: u32 = 48;
const MIN_TILES: u32 = 3;
const MIN_LAPS: u32 = 2;

/// Why a case failed.
type Failure = Box<dyn std::error::Error>;

/// How thoroughly a variant is tested.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    Quick,
    Simulated,
    Gpu,
}

/// The property tests of one family.
#[must_use = "nothing is tested until `run`"]
pub struct FamilyTest {
    family: Family,
    reference: Option<Reference>,
    variants: Vec<&'static GemmVariant>,
    cases: Option<u32>,
    slack: f64,
    finite: bool,
    quick: bool,
    /// What is asked of a strip epilogue's arguments.
    wishes: WishList,
}

impl FamilyTest {
    /// Tests every variant of `F`, with drawn values for its epilogue's arguments.
    pub fn of<F: GemmFamily>() -> Self {
        Self::new(Family::of::<F>(), F::REFERENCE)
    }

    /// Tests every variant of the stock dense GEMM.
    pub fn stock() -> Self {
        Self::new(Family::stock(), None)
    }

    /// Tests every variant of the stock grouped GEMM.
    pub fn stock_grouped() -> Self {
        Self::new(Family::stock_grouped(), None)
    }

    /// The stock variants with block scales, microscaled ones included: the dense ones, and the grouped ones.
    pub fn stock_block_scaled() -> [Self; 2] {
        [Family::stock(), Family::stock_grouped()].map(|family| Self::new(family.with_block_scales(), None))
    }

    /// The stock variants with quantised weights: the dense ones, and the grouped ones.
    pub fn stock_quantized() -> [Self; 2] {
        [false, true].map(|is_grouped| Self::new(Family::stock_quantized(is_grouped), None))
    }

    fn new(family: Family, reference: Option<Reference>) -> Self {
        let variants = family.variants.iter().collect();
        let (names, kinds) = family.strips.map_or((&[][..], &[][..]), |strips| (strips.own_names(), strips.kinds));
        let wishes = WishList::new(family.name, names, kinds);
        Self { family, reference, variants, cases: None, slack: 2f64.powi(-17), finite: false, quick: false, wishes }
    }

    /// Draws a strip epilogue's argument `name` uniformly from `range`. An integer type takes the floor.
    #[track_caller]
    pub fn values(mut self, name: &str, range: Range<f64>) -> Self {
        self.wishes.of(name).range = Some(range);
        self
    }

    /// Fills a strip epilogue's tensor `name` with each index once, as a scatter needs.
    #[track_caller]
    pub fn permutation(mut self, name: &str) -> Self {
        self.wishes.of(name).is_permutation = true;
        self
    }

    /// Keeps only some variants. At least one must be left.
    pub fn only(mut self, keep: impl Fn(&GemmVariant) -> bool) -> Self {
        self.variants.retain(|variant| keep(variant));
        self
    }

    /// Sets the number of random cases for each variant: by default 4 on the simulator, and 48 on a GPU.
    pub fn cases(self, cases: u32) -> Self {
        Self { cases: Some(cases), ..self }
    }

    /// Lets the epilogue's own arithmetic be off by `slack * (1 + |output|)`. The default, 2^-17, suits a few `f32`
    /// operations and the functions of `math`.
    pub fn slack(self, slack: f64) -> Self {
        Self { slack, ..self }
    }

    /// Leaves out NaN and infinite inputs, for an epilogue that need not match its reference on them.
    pub fn finite(self) -> Self {
        Self { finite: true, ..self }
    }

    /// Saves simulator time for a large family: each variant gets one of the SM counts, and by default one random case,
    /// with few groups. It changes nothing on a GPU, or when `TILEWRIGHT_TEST_CASES` is set.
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
        self.run_all();
    }

    /// As [`run`](Self::run). On a real GPU it then records that the variants for Ada or Blackwell have passed, which lets
    /// the selector choose them on that model of card. See [`verification`].
    ///
    /// # Panics
    ///
    /// If a variant fails, or the record cannot be written.
    #[track_caller]
    pub fn verify(mut self) {
        let device = self.run_all();
        let passed = self.variants.iter().map(|&variant| (variant, Verdict::Passed));
        verification::record(&device, passed).unwrap_or_else(|error| panic!("{error}"));
    }

    /// Keeps only the variants that ran, and returns the device that was asked for.
    #[track_caller]
    fn run_all(&mut self) -> Device {
        assert!(!self.variants.is_empty(), "no variant of `{}` is left to test", self.family.name);
        search::retain_built(self.family.name, &mut self.variants, |variant| variant.compiled.is_some());
        let device = Device::best().unwrap_or_else(|error| panic!("{error}"));
        let card = device.description();
        self.variants.retain(|variant| {
            let runs = card.is_simulated || card.runs(variant.tile.arch);
            if !runs {
                search::report_skipped(&format!("the {} does not run `{}`", card.name, variant.name));
            }
            runs
        });
        for variant in &self.variants {
            if let Err(failure) = self.test(variant) {
                panic!("`{}` failed: {failure}", variant.name);
            }
            println!("`{}` passed", variant.name);
        }
        device
    }

    fn test(&self, variant: &'static GemmVariant) -> Result<(), Failure> {
        let (seed, asked_cases) = (search::seed(variant.name)?, search::asked_cases()?);
        let mut devices = search::devices(&SM_COUNTS, variant.tile.cluster_blocks(), Some(variant.tile.arch))?;
        let (effort, usual_cases) = if !devices[0].description().is_simulated {
            (Effort::Gpu, GPU_CASES)
        } else if self.quick && asked_cases.is_none() {
            devices = vec![devices.swap_remove((seed >> 32) as usize % devices.len())];
            (Effort::Quick, 1)
        } else {
            (Effort::Simulated, SIMULATED_CASES)
        };
        for (index, device) in devices.iter().enumerate() {
            // Consecutive seeds cycle through the three passes grouped along M, so a lone GPU needs three seeds.
            let passes = if effort == Effort::Gpu && variant.groups == Some(GroupAxis::M) { 3 } else { 1 };
            for turn in index..index + passes {
                let case = steady_state(device, variant, seed.wrapping_add(turn as u64))?;
                self.trial(device, variant, &case).map_err(|failure| describe(&failure, device, &case))?;
            }
        }

        let fusing = match variant.groups {
            Some(_) => vec![Case::fusing_groups(variant, seed.wrapping_add(1))],
            None => [false, true].map(|swap| Case::fusing(variant, swap, seed ^ u64::from(swap))).into(),
        };
        for case in fusing.into_iter().filter(|_| self.family.is_plain && variant.tile.has_room_to_fuse()) {
            let device = &devices[devices.len() - 1];
            self.trial(device, variant, &case).map_err(|failure| describe(&failure, device, &case))?;
        }

        let dense = Case::any(variant, self.family.is_plain, self.finite);
        let cases = match variant.groups {
            Some(_) => Case::any_grouped(dense, variant, effort).boxed(),
            None => dense.boxed(),
        };
        let count = asked_cases.or(self.cases).unwrap_or(usual_cases);
        search::run(&devices, cases, count, seed, |device, case| self.trial(device, variant, case))
    }
}

fn steady_state(device: &Device, variant: &GemmVariant, seed: u64) -> Result<Case, Failure> {
    let (tile, compiled) = (variant.tile, variant.compiled.ok_or(Error::NotCompiled { kernel: variant.name })?);
    let clusters = device.function(compiled)?.resident_clusters(tile);
    // If the K steps do not divide the ring's stages, successive tiles start at different stages.
    let k_blocks = (MIN_LAPS * tile.stages / MIN_TILES + 1..).find(|blocks| !tile.stages.is_multiple_of(*blocks));
    let (turns, k_blocks) = (MIN_TILES * if tile.ping_pong { 2 } else { 1 }, k_blocks.expect("the range has no end"));
    let case = match variant.groups {
        Some(_) => Case::covering_groups(variant, [clusters, turns], k_blocks, seed),
        None => Case::covering(variant, clusters * turns, k_blocks, seed),
    };

    let tiles = case.deep_tiles_a_block(variant, clusters, k_blocks);
    let laps = tiles * k_blocks / tile.stages;
    assert!(tiles >= MIN_TILES && laps >= MIN_LAPS, "a block gets {tiles} tiles and {laps} laps of {case:?}");
    Ok(case)
}
