//! A weight gradient's plan: the loaded variant, its operand copies and its reduction kernel.

use tilewright_dsl::tile::conv::{Geometry, SLOT_CHANNELS};

use super::candidates::Choice;
use super::images::Access;
use super::pack::{self, Pack};
use super::problem::Problem;
use super::sum::Sum;
use super::tiles::Tiles;
use super::{ConvWgrad, Convolution, NAMES};
use crate::device::Tensor;
use crate::device::simulator_cost::{MmaKind, SimulatorCost};
use crate::error::{Error, Result};
use crate::{DType, WgradVariant};

/// A chosen and loaded wgrad variant, with the operand copies that it needs.
///
/// It holds no addresses. It launches on any stream of its device, with any tensors of the same shapes and types, so
/// long as an operand that it reads in place keeps its layout and its 16-byte alignment.
#[derive(Clone, Debug)]
pub struct WgradPlan {
    choice: Choice,
    problem: Problem,
    signature: Signature,
    /// The copies of x and dy into workspace, where needed.
    packs: [Option<Pack>; 2],
    /// The main kernel's launch, or `None` if x or dy is empty.
    tiles: Option<Tiles>,
    sum: Sum,
}

/// The convolution, shapes and types that a weight gradient must have to use a plan.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Signature {
    convolution: Convolution,
    shapes: [[usize; 4]; 2],
    /// The types of x, dy and dW.
    types: [DType; 3],
}

impl Signature {
    fn of(wgrad: &ConvWgrad<'_>, dw: &Tensor) -> Self {
        let shapes = [wgrad.x, wgrad.dy].map(|tensor| std::array::from_fn(|axis| tensor.shape()[axis]));
        Self { convolution: wgrad.convolution, shapes, types: [wgrad.x, wgrad.dy, dw].map(Tensor::dtype) }
    }

    fn describe(&self) -> String {
        let Self { convolution, shapes: [x, dy], types: [of_x, of_dy, of_dw] } = self;
        format!("{of_x} {x:?} and {of_dy} {dy:?} to {of_dw} under {convolution}")
    }
}

impl WgradPlan {
    pub(super) fn new(wgrad: &ConvWgrad<'_>, problem: Problem, choice: Choice, dw: &Tensor) -> Result<Self> {
        let (device, shape, has_work) = (wgrad.x.device(), choice.shape(&problem), !wgrad.sums_nothing());
        let packs = choice.packs(&problem).map(|pack| pack.filter(|_| has_work));
        // Load the copy kernels now, so that no launch has to.
        packs
            .iter()
            .zip(wgrad.images())
            .try_for_each(|(pack, from)| pack.map_or(Ok(()), |pack| pack.load(device, &from)))?;
        let tiles = has_work.then(|| Tiles::new(device, &shape, &choice)).transpose()?;
        let cuts = choice.cut.cuts(&shape, choice.variant);
        let sum = Sum::new(device, &problem, &choice, cuts, if has_work { choice.parts } else { 0 })?;
        Ok(Self { choice, problem, signature: Signature::of(wgrad, dw), packs, tiles, sum })
    }

    /// The variant that the plan launches.
    pub fn variant(&self) -> &'static WgradVariant {
        self.choice.variant
    }

    /// The number of K-splits into which the plan divides the reduction over the pixels.
    pub fn split(&self) -> u32 {
        self.choice.parts
    }

    /// The scratch memory that a launch takes from its stream. See [`crate::Stream::reserve_workspace`].
    pub fn workspace_bytes(&self) -> usize {
        self.tiles.iter().map(Tiles::bytes).chain(self.packs.iter().flatten().map(Pack::bytes)).sum()
    }

    /// Describes each operand copy that the plan makes, with its cause.
    pub fn notes(&self) -> Vec<String> {
        NAMES.iter().zip(self.packs).filter_map(|(name, pack)| Some(pack?.describe(name))).collect()
    }

    /// The number of pixels in the longest K-split, padding included.
    pub(crate) fn part_len(&self) -> usize {
        let walk = self.tiles.as_ref().map(|tiles| tiles.geometry.walk);
        let boxes = walk.map_or(0, |walk| walk.part_boxes + u32::from(walk.longer_parts > 0));
        boxes as usize * self.choice.extents.iter().product::<u32>() as usize
    }

    /// The number of K-splits over all tiles, the number of blocks, and the stages in the shortest K-split.
    #[cfg(feature = "testing")]
    pub(crate) fn work(&self) -> [u32; 3] {
        self.tiles.as_ref().map_or([0; 3], |it| [it.geometry.walk.shares, it.blocks, it.geometry.walk.part_boxes])
    }

    /// Refuses tensors whose shapes, types or layouts do not fit the plan.
    pub(super) fn check(&self, wgrad: &ConvWgrad<'_>, problem: &Problem, dw: &Tensor) -> Result<()> {
        let (signature, layout) = (Signature::of(wgrad, dw), self.variant().layout);
        let is_unreadable =
            |&operand: &usize| self.packs[operand].is_none() && problem.access(operand, layout) != Access::InPlace;
        let reason = if signature != self.signature {
            format!("it is for {}, not {}", self.signature.describe(), signature.describe())
        } else if problem.shape != self.problem.shape {
            "it is for x and dy with other strides, whose pixel axes merge differently; make a new plan".to_owned()
        } else if let Some(operand) = (0..2).find(is_unreadable).filter(|_| self.tiles.is_some()) {
            let name = NAMES[operand];
            format!("it reads {name} in place as {layout}, which takes an address and strides in multiples of 16 bytes")
        } else {
            return Ok(());
        };
        Err(Error::WrongPlan { reason })
    }

    fn simulated_work(&self, tiles: &Tiles) -> SimulatorCost {
        let (WgradVariant { inputs, accumulation, tile, .. }, Geometry { cuts, walk, .. }) =
            (self.variant(), &tiles.geometry);
        let multiplier = MmaKind::new(inputs.0, *accumulation, tile.is_portable());
        let sums = [cuts.slots * SLOT_CHANNELS, cuts.cols].map(|side| side as usize);
        let copies = self
            .packs
            .iter()
            .flatten()
            .map(|pack| SimulatorCost::elementwise(&[pack.bytes() / pack.element_bytes]))
            .sum();
        // Partial sums are stored, and then read, added and stored by a second kernel.
        let part =
            SimulatorCost::wgrad(multiplier, sums, self.part_len() as f64) + SimulatorCost::elementwise(&sums) * 3.0;
        part * f64::from(walk.shares) + copies
    }

    /// Queues the copies and both kernels. The caller must have checked the arguments against the plan.
    pub(super) fn queue(&self, wgrad: &ConvWgrad<'_>, dw: &Tensor) -> Result<()> {
        let stream = wgrad.stream();
        if dw.is_empty() {
            return Ok(());
        }
        let Some(tiles) = &self.tiles else { return self.sum.queue(&stream, None, wgrad, dw) };
        if stream.device().description().is_simulated {
            stream.device().admit_work(self.simulated_work(tiles))?;
        }
        let workspace = stream.workspace(self.workspace_bytes())?;
        let (to, uses) = (workspace.address(), [wgrad.x, wgrad.dy, workspace.as_any()]);
        let sources = ([wgrad.x, wgrad.dy], wgrad.images());
        let operands = pack::queue(&stream, &self.packs, sources, workspace.as_any(), tiles.bytes())?;
        tiles.queue(&stream, &operands, to, &uses)?;
        self.sum.queue(&stream, Some(workspace.as_any()), wgrad, dw)
    }
}
