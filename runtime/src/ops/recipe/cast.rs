//! The launches that quantise a tensor.

use tilewright_dsl::{Divisor, Plain};
use tilewright_kernels::quantize::amax::{self, MAX_SLOTS, PerGroup, SLOTS_A_LOAD, Scaling};
use tilewright_kernels::quantize::cast::{Job, Target};
use tilewright_kernels::quantize::rng::round_keys;
use tilewright_kernels::quantize::tile::{SIDE, Source};

use super::kernels::{self, INPUTS, count_blocks, is_aligned, strides_bytes};
use super::quantized::Form;
use super::quantizer::shared_amax;
use super::{BlockScaling, Copies, CurrentScaling, Ledger, Prelude, Quantized, Quantizer, Recipe, Role, Scaled};
use crate::collective::Reduction;
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::launch::{TiledScales, may_overlap};
use crate::{DType, bf16};

const KERNEL: &str = "quantize";
/// The height in tiles of a rasterisation group, when the cast writes a transposed copy.
const BAND: usize = 8;

/// The amax kernel's blocks under delayed scaling, where scales from earlier steps usually leave them idle.
const STANDBY_BLOCKS: usize = 128;

impl Quantizer {
    /// As [`quantize_into`](Self::quantize_into), into new memory.
    pub fn quantize<T>(&self, x: &Tensor<T>, copies: Copies) -> Result<Quantized> {
        let to = self.allocate(x.shape(), copies)?;
        self.quantize_into(x, &to).map(|()| to)
    }

    /// Quantises `x`, which is `f32`, `f16` or `bf16` with any strides, into copies from [`allocate`](Self::allocate).
    ///
    /// It neither allocates nor waits, and can be captured in a graph. It is fast if rows or columns are contiguous, and
    /// start at multiples of 16 bytes.
    pub fn quantize_into<T>(&self, x: &Tensor<T>, to: &Quantized) -> Result<()> {
        self.quantize_after(Prelude::None, x.as_any(), to)
    }

    /// As [`quantize_into`](Self::quantize_into), but first applies `prelude` to x, in the same kernel.
    #[doc(hidden)]
    pub fn quantize_after(&self, prelude: Prelude<'_>, x: &Tensor, to: &Quantized) -> Result<()> {
        let device = self.stream.device();
        let input = self.check(prelude, x, to)?;
        let mut uses: Vec<&Tensor> = to.copies.iter().flatten().flat_map(Scaled::tensors).collect();
        uses.extend(self.links.tensors());
        if uses.iter().any(|written| may_overlap(written, x)) {
            return Err(Error::Overlap { kernel: KERNEL, written: "the result".into(), other: "x".into() });
        }
        uses.push(x);
        uses.extend(prelude.tensors());
        uses.extend(self.rows.as_ref().map(|rows| &rows.table));
        let mut job = self.job(prelude, x, to)?;
        let copy = to.copies.iter().flatten().next().expect("there is at least one copy");
        let cast = kernels::casts()[copy.scales.kind()][input].load(device, self.is_portable)?;
        let slots = self.recipe.has_tensor_scale().then(|| self.slots()).transpose()?;
        if let Some(slots) = &slots {
            uses.push(slots);
            job.scaling = self.find_amaxes(&job, (prelude, x, input), slots, &uses)?;
        }
        kernels::launch(&self.stream, &cast, [job.source.tiles, 1], job.as_halves(), &uses)
    }

    /// The most partial-amax slots that a cast can need, for the tensor and for its Hadamard transform.
    pub(super) fn slot_count(&self) -> usize {
        2 * (self.group_count() * SLOTS_A_LOAD as usize).max(MAX_SLOTS as usize)
    }

    fn slots(&self) -> Result<Tensor> {
        let words = self.slot_count();
        match &self.slots {
            Some(own) => Ok(own.erase()),
            None => self.stream.workspace(words * size_of::<u32>())?.reinterpret(DType::U32, [words], [1], 0),
        }
    }

    /// Queues the amax kernel that precedes a cast with per-tensor scales. Returns where the cast reads its results.
    fn find_amaxes(
        &self,
        cast: &Job,
        (prelude, x, input): (Prelude<'_>, &Tensor, usize),
        slots: &Tensor,
        uses: &[&Tensor],
    ) -> Result<Scaling> {
        let (source, groups, ranks) = (self.source(prelude, x, 1)?, self.group_count(), shared_amax::sharing_now(self));
        let (tiles, fewest) = (source.tiles as usize, SLOTS_A_LOAD as usize);
        let most = if self.links.scales.is_some() { STANDBY_BLOCKS } else { MAX_SLOTS as usize };
        let slots_per_group = match (&self.rows, ranks) {
            (Some(_), _) => fewest,
            // Shards may differ in size, but every rank must all-reduce the same number of slots.
            (_, Some(_)) => MAX_SLOTS as usize,
            _ => (most / groups / fewest * fewest).clamp(fewest, (tiles / groups).next_multiple_of(fewest)),
        };
        let [of_rows, of_cols] = cast.targets.map(|target| target.transforms);
        let (count, transforms) = (groups * slots_per_group, of_rows | of_cols != 0);
        let used = slots.narrow(0, ..count * (1 + usize::from(transforms)))?;
        if self.rows.is_some() {
            self.stream.fill(&used, 0)?;
        }
        let calls = self.links.calls.as_ref();
        let (runs, sharing) =
            if self.rows.is_some() { (1, tiles.min(MAX_SLOTS as usize)) } else { (groups, slots_per_group) };
        let job = amax::Job {
            source,
            prelude: cast.prelude,
            scaling: Scaling {
                given: per_group(self.links.scales.as_ref()),
                slots: [used.address(), if transforms { used.narrow(0, count..)?.address() } else { 0 }],
                slots_per_group: slots_per_group as u32,
                unused: 0,
                calls: calls.map_or(0, |(calls, _)| calls.address()),
            },
            ledger: self.links.commits.as_ref().map(Ledger::layout).unwrap_or_default(),
            inverses: cast.targets.map(|target| if self.rows.is_some() { target.inverse } else { 0 }),
            is_column: of_cols,
            first_call: calls.map_or(0, |&(_, first)| first),
            sharing: Divisor::new(sharing as u32),
            run_tiles: (tiles / runs) as u32,
        };
        let function = kernels::amax()[input].load(self.stream.device(), self.is_portable)?;
        kernels::launch(&self.stream, &function, [(runs * sharing) as u32, 1], job.as_halves(), uses)?;
        ranks.map(|ranks| ranks.all_reduce(&self.stream, &used, Reduction::Max)).transpose()?;
        Ok(job.scaling)
    }

    /// Checks x against `to`, and returns the index of x's type in [`INPUTS`].
    fn check(&self, prelude: Prelude<'_>, x: &Tensor, to: &Quantized) -> Result<usize> {
        let bad = |argument: &str, reason| Error::BadArgument { kernel: KERNEL, argument: argument.into(), reason };
        let shape = prelude.shape(x);
        if shape != to.shape {
            let reason = format!("has shape {shape:?}, but the result was allocated for {:?}", to.shape);
            return Err(bad("x", reason));
        }
        if to.form != Form::of(self.recipe, self.role) || to.groups != (self.group_count(), self.rows.is_some()) {
            let (recipe, role) = (self.recipe, self.role);
            let reason = format!(
                "lacks the type, scale blocks or groups of the {recipe} recipe's {role}; allocate it with this quantiser"
            );
            return Err(bad("the result", reason));
        }
        let input = INPUTS.iter().position(|&dtype| dtype == x.dtype());
        input.ok_or_else(|| bad("x", format!("holds {}, and must hold f32, f16 or bf16", x.dtype())))
    }

    fn job(&self, prelude: Prelude<'_>, x: &Tensor, to: &Quantized) -> Result<Job> {
        let mut targets = [0, 1].map(|index| to.copies[index].as_ref().map(|copy| target(copy, index as u32)));
        // The kernels read along rows, so reading x transposed swaps the rowwise and columnwise copies.
        let is_transposed = self.is_read_transposed(prelude, x);
        if is_transposed {
            targets.reverse();
        }
        // Gathered rows are fastest one column of tiles at a time.
        let band = if targets[1].is_some() && !matches!(prelude, Prelude::Gather(_)) { BAND } else { 1 };
        let (epsilon, is_power_of_two) = match self.recipe {
            Recipe::Current(CurrentScaling { epsilon, power_of_two, .. })
            | Recipe::Block(BlockScaling { epsilon, power_of_two, .. }) => (epsilon, power_of_two),
            _ => (0.0, false),
        };
        let seed = match self.recipe {
            Recipe::Nvfp4(settings) if settings.stochastic_rounding && self.role == Role::Gradient => {
                Some(settings.seed)
            }
            _ => None,
        };
        // A block's scale is capped at its input's largest value. No f16 is small enough to need that.
        let caps_at_bf16 = matches!(self.recipe, Recipe::Block(_)) && x.dtype() == DType::BF16;
        Ok(Job {
            source: self.source(prelude, x, band)?,
            prelude: prelude.of(x)?,
            targets: targets.map(Option::unwrap_or_default),
            scaling: Scaling::default(),
            record: per_group(self.links.record.as_ref()),
            ledger: self.links.opens.as_ref().map(Ledger::layout).unwrap_or_default(),
            goal: self.recipe.goal(self.role).to_bits(),
            is_e5m2: (self.recipe.dtype(self.role) == DType::E5M2).into(),
            has_squares: self.recipe.has_squares(self.role).into(),
            is_power_of_two: is_power_of_two.into(),
            is_stochastic: seed.is_some().into(),
            epsilon: epsilon.to_bits(),
            cap: if caps_at_bf16 { bf16::from_bits(0x7F7F).to_f32() } else { f32::MAX }.to_bits(),
            unused: 0,
            keys: round_keys(seed.unwrap_or(0)),
        })
    }

    /// Whether x is column-major, so that the kernels read its transpose. Row groups and preludes need true rows.
    fn is_read_transposed(&self, prelude: Prelude<'_>, x: &Tensor) -> bool {
        let [_, row_step, col_step] = x.steps();
        self.rows.is_none() && matches!(prelude, Prelude::None) && (1..col_step).contains(&row_step)
    }

    /// Describes x to the kernels. An empty tensor still gets one tile, whose block writes the per-tensor scales.
    fn source(&self, prelude: Prelude<'_>, x: &Tensor, band: usize) -> Result<Source> {
        let x = &if self.is_read_transposed(prelude, x) { x.t() } else { x.clone() };
        let indices = if let Prelude::Gather(indices) = prelude { Some(indices) } else { None };
        let [planes, table_rows, cols] = x.extents();
        let extents = [planes, indices.map_or(table_rows, Tensor::len), cols];
        let [planes, rows, cols] = if extents.contains(&0) { [1, 0, 0] } else { extents };
        let [down, across] = [rows, cols].map(|extent| extent.div_ceil(SIDE as usize).max(1));
        let down = self.rows.as_ref().map_or(down, |rows| rows.pieces);
        let indices = indices.map_or(0, Tensor::address);
        let [down, across] = if indices != 0 { [across, down] } else { [down, across] };
        let band = band.min(planes * down);
        Ok(Source {
            tiles: count_blocks([(planes * down).div_ceil(band), band, across], &extents)?,
            address: x.address(),
            strides_bytes: strides_bytes(x),
            extents: [planes, rows, cols].map(|extent| extent as u32),
            is_aligned: (!x.is_empty() && is_aligned(x)).into(),
            band: Divisor::new(band as u32),
            across: Divisor::new(across as u32),
            down: Divisor::new(down as u32),
            pieces: self.rows.as_ref().map_or(0, |rows| rows.table.address()),
            groups: self.group_count() as u32,
            table_rows: table_rows as u32,
            indices,
        })
    }
}

fn per_group(words: Option<&Tensor<f32>>) -> PerGroup {
    let of = |words: &Tensor<f32>| PerGroup { address: words.address(), stride_bytes: 4 * words.strides()[0] as u64 };
    words.map(of).unwrap_or_default()
}

fn target(copy: &Scaled, index: u32) -> Target {
    let [plane_bytes, line_bytes, _] = strides_bytes(&copy.data);
    let plain = copy.scales.of_blocks().map(|(scales, _)| {
        let [plane, line, block] = strides_bytes(scales);
        // A last stride of 0 would mean tiled scales.
        (scales.address(), [plane, line, block.max(1)])
    });
    let tiled = copy.scales.tiled().map(|TiledScales { tiles, .. }| {
        let [plane, band, _] = strides_bytes(tiles.as_any());
        (tiles.address(), [plane, band, 0])
    });
    let (scales, scale_strides_bytes) = plain.or(tiled).unwrap_or_default();
    Target {
        data: if copy.data.is_empty() { 0 } else { copy.data.address() },
        data_strides_bytes: [plane_bytes, line_bytes],
        scales,
        scale_strides_bytes,
        inverse: copy.scales.of_tensor().map_or(0, Tensor::address),
        transforms: copy.is_transformed.into(),
        stream: index << 31,
    }
}
