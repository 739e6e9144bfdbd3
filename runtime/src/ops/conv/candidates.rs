//! Finds the fastest ways to compute a weight gradient: a pure function of the problem and a description of the device.

use std::fmt;

use tilewright_dsl::tile::conv::{MAX_STEPS, SLOT_CHANNELS};

use super::cut::{Cut, even_sizes};
use super::images::Access;
use super::pack::Pack;
use super::problem::{Problem, Shape};
use super::stage::{MAX_SIDE, Stage, step_pixels};
use crate::device::DeviceDescription;
use crate::select::cost::conv::{self as cost, Workload};
use crate::select::{Estimate, Search};
use crate::{Accumulation, ImageLayout, WgradVariant};

/// The most candidates kept for each variant, and the most of them that may share a cut.
const MAX_KEPT: usize = 10;
const MAX_OF_A_CUT: usize = 2;
/// A cut is skipped if its MMAs alone take this many times as long as the variant's best candidate.
const REACH: f64 = 1.2;

/// A wgrad candidate: a variant, a cut of dW into tiles, a box of pixels, and the number of K-splits.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub variant: &'static WgradVariant,
    /// Whether the kernel works on [`Shape::folded`], the space-to-depth form of the problem.
    pub folds: bool,
    pub cut: Cut,
    /// The images, columns and rows of a box.
    pub extents: [u32; 3],
    pub parts: u32,
}

impl PartialEq for Choice {
    fn eq(&self, other: &Self) -> bool {
        let rest = |it: &Self| (it.folds, it.cut, it.extents, it.parts);
        std::ptr::eq(self.variant, other.variant) && rest(self) == rest(other)
    }
}

/// Formats the cut and the box, with H before W. This spelling is part of the timings file's format.
impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Cut { bundle, taps: [across, down], tap_slots }, [images, cols, rows]) = (self.cut, self.extents);
        write!(f, "taps={down}x{across} channels={} box={images}x{rows}x{cols}", tap_slots * SLOT_CHANNELS)?;
        if bundle > 1 {
            write!(f, " groups={bundle}")?;
        }
        f.write_str(if self.folds { " folded" } else { "" })
    }
}

impl Choice {
    /// The shape that the kernel sees, which is the folded one if the candidate folds.
    pub(super) fn shape(&self, problem: &Problem) -> Shape {
        problem.shape.folded().filter(|_| self.folds).unwrap_or(problem.shape)
    }

    /// The number of boxes along N, W and H.
    pub(super) fn box_counts(&self, shape: &Shape) -> [u32; 3] {
        let sizes = [shape.images, shape.output[0], shape.output[1]];
        [0, 1, 2].map(|axis| sizes[axis].div_ceil(self.extents[axis]))
    }

    /// The copies of x and of dy that the candidate needs.
    pub(super) fn packs(&self, problem: &Problem) -> [Option<Pack>; 2] {
        let (shape, layout) = (self.shape(problem), self.variant.layout);
        [0, 1].map(|operand| {
            let folded = (self.folds && operand == 0).then_some(problem.shape);
            let (access, element_bytes) = (problem.access(operand, layout), problem.inputs.0.bytes());
            let pack = Pack { layout, sizes: shape.sizes(operand), element_bytes, access, folded };
            (folded.is_some() || access != Access::InPlace).then_some(pack)
        })
    }
}

type Weighed = Estimate<WgradVariant>;

/// Only the lowest tier of variants is modelled: Hopper's before portable ones, then fast or tf32 before promoted.
pub(super) fn tier(variant: &WgradVariant) -> (bool, bool) {
    (variant.tile.is_portable(), variant.accumulation == Accumulation::Promoted)
}

/// The best few candidates of each variant, the fastest first.
pub(super) fn rank(problem: &Problem, device: &DeviceDescription, variants: &'static [WgradVariant]) -> Vec<Weighed> {
    let is_eligible = |variant: &&WgradVariant| problem.requirements().check(variant.capabilities(), device).is_ok();
    let usable: Vec<_> = variants.iter().filter(is_eligible).collect();
    let lowest = usable.iter().map(|variant| tier(variant)).min();
    let best = usable.into_iter().filter(|variant| Some(tier(variant)) == lowest);
    let mut ranked: Vec<_> = best.flat_map(|variant| best_of(problem, device, variant)).collect();
    ranked.sort_by(|a, b| order(problem, a).total_cmp(&order(problem, b)));
    ranked
}

/// The sort key: the modelled time, with a large penalty for having fewer K-splits than the caller asked for.
fn order(problem: &Problem, way: &Weighed) -> f64 {
    way.us + 1e12 * f64::from(problem.split.map_or(0, |split| split.min(1024).saturating_sub(way.choice.parts)))
}

fn keep(problem: &Problem, list: &mut Vec<Weighed>, way: Weighed, most: usize) {
    let place = list.partition_point(|other| order(problem, other) <= order(problem, &way));
    if place < most {
        list.insert(place, way);
        list.truncate(most);
    }
}

fn best_of(problem: &Problem, device: &DeviceDescription, variant: &'static WgradVariant) -> Vec<Weighed> {
    let folded = problem.shape.folded().filter(|_| variant.layout == ImageLayout::Nhwc);
    let mut cuts = Vec::new();
    for (folds, shape) in [(false, Some(problem.shape)), (true, folded)] {
        let Some(shape) = shape else { continue };
        for cut in Cut::all(&shape, variant) {
            let choice = Choice { variant, folds, cut, extents: [1; 3], parts: 1 };
            if choice.packs(problem).iter().flatten().all(Pack::is_possible) {
                let workload = outline(problem, device, &choice);
                cuts.push((workload.least_us(shape.pixels() / f64::from(step_pixels(variant))), choice, workload));
            }
        }
    }
    cuts.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (boxes, mut kept) = (boxes(&problem.shape, variant), Vec::<Weighed>::new());
    for (least_us, choice, outline) in cuts {
        if kept.first().is_some_and(|best| least_us > REACH * order(problem, best)) {
            break;
        }
        let (shape, mut of_cut) = (choice.shape(problem), Vec::new());
        for &extents in &boxes {
            let choice = Choice { extents, ..choice };
            let Some(workload) = filled(outline, &shape, &choice) else { continue };
            let (parts, us) = workload.best_splits(problem.split);
            keep(problem, &mut of_cut, Weighed { choice: Choice { parts, ..choice }, workload, us }, MAX_OF_A_CUT);
        }
        of_cut.into_iter().for_each(|way| keep(problem, &mut kept, way, MAX_KEPT));
    }
    kept
}

/// The boxes that divide dy's pixels evenly, each as `[images, columns, rows]`.
fn boxes(shape: &Shape, variant: &WgradVariant) -> Vec<[u32; 3]> {
    let (step, [width, height], mut boxes) = (step_pixels(variant), shape.output, Vec::new());
    let most_pixels = step * MAX_STEPS as u32;
    let in_units = |total: u32, unit: u32, most: u32| {
        even_sizes(total.div_ceil(unit), most.min(MAX_SIDE) / unit).map(move |units| units * unit)
    };
    let powers = |end: u32| (0..end.ilog2()).map(|log| 1 << log);
    let batches: Vec<u32> = match (variant.layout, width) {
        (ImageLayout::Nhwc, 1) => powers(step).chain(in_units(shape.images, step, most_pixels)).collect(),
        (ImageLayout::Nhwc, _) => powers(2 * step).collect(),
        _ => [step, 2 * step, 4 * step]
            .into_iter()
            .filter(|&images| images == step || images < 2 * shape.images)
            .collect(),
    };
    for images in batches {
        let unit = (step / images).max(1);
        for cols in powers(unit).filter(|&cols| cols < 2 * width).chain(in_units(width, unit, most_pixels / images)) {
            let heights = in_units(height, (step / (images * cols)).max(1), most_pixels / (images * cols));
            boxes.extend(heights.map(|rows| [images, cols, rows]));
        }
    }
    boxes
}

/// The fields of a candidate's workload that do not depend on its box.
fn outline(problem: &Problem, device: &DeviceDescription, choice: &Choice) -> Workload {
    let (Choice { variant, cut, .. }, shape) = (choice, choice.shape(problem));
    let (element_bytes, group) = (problem.inputs.0.bytes() as u32, shape.group());
    let bytes = |operand: usize| {
        shape.sizes(operand).map(|size| size as f64).iter().product::<f64>() * f64::from(element_bytes)
    };
    let read = [0, 1].map(|axis| f64::from(shape.phases()[axis]) / f64::from(shape.stride[axis]));
    let is_hopper_fp8 = element_bytes == 1 && !variant.tile.is_portable();
    // The columns of dy that belong to the same groups as one slot of x. Only these are stored.
    let partners = (SLOT_CHANNELS.div_ceil(group[0]).min(cut.bundle) * group[1]).next_multiple_of(SLOT_CHANNELS);
    Workload {
        tile: variant.tile,
        element_bytes,
        is_exact: element_bytes == 4 && variant.accumulation == Accumulation::Promoted,
        promotes: is_hopper_fp8 && variant.accumulation == Accumulation::Promoted,
        transposes: is_hopper_fp8 && variant.layout == ImageLayout::Nhwc,
        slots: cut.slots(),
        stored_cols: partners.min(variant.tile.cols),
        tiles: cut.tiles(&shape, variant).unwrap_or(u32::MAX),
        input_bytes: bytes(0) * read[0] * read[1] + bytes(1),
        copies_us: cost::copies_us(choice.packs(problem).iter().flatten().map(Pack::packing), device.memory_gb_per_s),
        sm_count: device.sm_count,
        memory_gb_per_s: device.memory_gb_per_s,
        stage: cost::Stage::default(),
        boxes: 0,
    }
}

/// Completes `outline` for the candidate's box, or returns `None` if the box does not fit a stage.
fn filled(outline: Workload, shape: &Shape, choice: &Choice) -> Option<Workload> {
    let boxes = choice.box_counts(shape).into_iter().try_fold(1, u32::checked_mul).filter(|&boxes| boxes < 1 << 31)?;
    let stage = Stage::new(shape, choice.variant, &choice.cut, choice.extents)?;
    let stage = cost::Stage {
        steps: stage.steps,
        conflicts: stage.conflicts(),
        copies: stage.patches.iter().map(|patch| patch.panels.count).sum(),
        lines: stage.patches.map(|patch| patch.panels.count * patch.lines),
        line_bytes: stage.patches.map(|patch| patch.line_bytes),
    };
    Some(Workload { stage, boxes, ..outline })
}
