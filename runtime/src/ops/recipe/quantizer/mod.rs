//! One tensor's recipe and state.

pub(super) mod ledger;
pub(super) mod shared_amax;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tilewright_kernels::quantize::tile::THREADS;
use tilewright_kernels::quantize::update::{Delayed, MAX_TENSORS, update_scales};

use super::{AmaxRule, Ledger, Recipe, Role, RowGroups};
use crate::DType;
use crate::collective::Communicator;
use crate::device::{Device, Stream, Tensor};
use crate::error::Result;
use crate::launch::{AnyKernel, Grid, Value};

/// Quantises one tensor of a layer, step after step. All its state is on the device.
///
/// Clones share that state. Threads must not use it concurrently, and neither must graphs that captured its work.
///
/// ```
/// use tilewright::recipe::{Copies, DelayedScaling, Quantizer, Role};
///
/// let device = tilewright::Device::best()?;
/// let quantizer = Quantizer::new(&device, DelayedScaling::new().history_len(3).into(), Role::Input)?;
/// let x = device.upload(&[1.0f32, -2.0], [1, 2])?;
/// let quantized = quantizer.allocate(x.shape(), Copies::Both)?;
/// quantizer.quantize_into(&x, &quantized)?;
/// quantizer.update()?;
/// assert_eq!(quantizer.scale().unwrap().to_vec()?, [224.0]);
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Quantizer {
    pub(super) recipe: Recipe,
    pub(super) role: Role,
    pub(super) stream: Stream,
    pub(super) is_portable: bool,
    /// The number of groups with their own per-tensor scale: the experts of a weight, or groups of rows.
    pub(super) groups: Option<usize>,
    pub(super) rows: Option<RowGroups>,
    /// Under delayed scaling, each group's scale and each group's amax history, adjacent in one allocation.
    delayed: Option<[Tensor<f32>; 2]>,
    pub(super) links: Links,
    /// The partial amaxes that the amax kernel passes to the cast. If `None`, they use the stream's workspace.
    pub(super) slots: Option<Tensor<u32>>,
    pub(super) zeroes_padding: bool,
    /// Whether the device multiplies the recipe's own format, so that its scales are written in tiles.
    pub(super) tiles_scales: bool,
    pub(super) ranks: Option<Communicator>,
    pub(super) has_updated: Arc<AtomicBool>,
}

/// The state that a cast reads and writes.
#[derive(Clone, Debug, Default)]
pub(super) struct Links {
    /// Each group's scale from earlier steps. Without one, or where it is 0, the scale comes from the tensor itself.
    pub scales: Option<Tensor<f32>>,
    /// Where the cast records each group's amax, as a running maximum.
    pub record: Option<Tensor<f32>>,
    /// NVFP4's call counter, and the value to start from while the counter is 0.
    pub calls: Option<(Tensor<u32>, u32)>,
    pub opens: Option<Ledger>,
    pub commits: Option<Ledger>,
}

impl Links {
    pub fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        let floats = self.scales.iter().chain(&self.record).map(Tensor::as_any);
        let ledgers = self.opens.iter().chain(&self.commits).flat_map(Ledger::tensors);
        floats.chain(self.calls.iter().map(|(calls, _)| calls.as_any())).chain(ledgers)
    }
}

impl Quantizer {
    /// Creates a quantiser with no history.
    pub fn new(device: &Device, recipe: Recipe, role: Role) -> Result<Self> {
        Self::grouped(device, recipe, role, None)
    }

    /// As [`new`](Self::new), for a mixture of `groups` experts, each of which has its own scales and history. The groups
    /// of a weight are its G matrices. Those of tokens are [groups of rows](Self::by_rows). `None` means no groups.
    pub fn grouped(device: &Device, recipe: Recipe, role: Role, groups: impl Into<Option<usize>>) -> Result<Self> {
        let groups = groups.into();
        let mut this = Self::stateless(&device.stream(), recipe, role, groups)?;
        this.tiles_scales = recipe.is_emulated() && !recipe.is_emulated_on(device.description());
        let count = this.group_count();
        if recipe.has_tensor_scale() {
            this.slots = Some(device.zeros([this.slot_count()])?);
        }
        match recipe {
            Recipe::Delayed(settings) => {
                let len = settings.history_len;
                let state = device.zeros::<f32>([count * (1 + len)])?;
                let (scales, histories) = (state.narrow(0, ..count)?, state.narrow(0, count..)?);
                this.links.scales = Some(scales.clone());
                this.links.record = Some(histories.as_strided([count], [len], 0)?);
                let shape: Vec<usize> = groups.into_iter().chain([len]).collect();
                this.delayed = Some([scales, histories.reshape(shape)?]);
            }
            Recipe::Nvfp4(_) => this.links.calls = Some((device.zeros([1])?, 0)),
            _ => {}
        }
        Ok(this)
    }

    /// Creates a quantiser that keeps no state between calls, and owns no memory.
    #[doc(hidden)]
    pub fn stateless(stream: &Stream, recipe: Recipe, role: Role, groups: Option<usize>) -> Result<Self> {
        recipe.check()?;
        Ok(Self {
            recipe,
            role,
            stream: stream.clone(),
            is_portable: false,
            groups,
            rows: None,
            delayed: None,
            links: Links::default(),
            slots: None,
            zeroes_padding: false,
            tiles_scales: false,
            ranks: None,
            has_updated: Arc::default(),
        })
    }

    /// Tells a [grouped](Self::grouped) quantiser which rows of the next tensors belong to which group.
    #[must_use]
    pub fn by_rows<'a>(self, rows: impl Into<Option<&'a RowGroups>>) -> Self {
        Self { rows: rows.into().cloned(), ..self }
    }

    /// Scales by the tensor's own amax even under delayed scaling, for a tensor that may have been replaced since the last step.
    #[doc(hidden)]
    #[must_use]
    pub fn ignoring_history(self) -> Self {
        Self { links: Links { scales: None, ..self.links }, ..self }
    }

    /// Stops casts from recording amaxes or counting calls, as inference needs.
    #[doc(hidden)]
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { links: Links { record: None, calls: None, ..self.links }, ..self }
    }

    /// Keeps NVFP4's call counter in the one-element tensor `calls`. If that holds 0, the count starts at `first`.
    #[doc(hidden)]
    pub fn counting_in(self, calls: &Tensor<i32>, first: u32) -> Result<Self> {
        let calls = calls.reshape([1])?.reinterpret(DType::U32, [1], [1], 0)?.typed()?;
        Ok(Self { links: Links { calls: Some((calls, first)), ..self.links }, ..self })
    }

    /// Whether [`allocate`](Self::allocate) zeroes the bytes that no cast writes, so that equal tensors give equal buffers.
    #[doc(hidden)]
    #[must_use]
    pub fn zeroing_padding(self, zeroes_padding: bool) -> Self {
        Self { zeroes_padding, ..self }
    }

    pub(super) fn group_count(&self) -> usize {
        self.groups.unwrap_or(1)
    }

    /// Queues the quantiser's work on `stream` instead of the device's own stream.
    #[must_use]
    pub fn on(self, stream: &Stream) -> Self {
        Self { stream: stream.clone(), ..self }
    }

    /// Uses the kernels for Ampere even on Hopper, and writes no [tiled](super::Scales::Tiled) scales. The values are the same.
    #[must_use]
    pub fn portable(self, is_portable: bool) -> Self {
        Self { is_portable, ..self }
    }

    /// Declares that the tensor is sharded across `ranks`. A per-tensor scale then comes from the all-reduced amax, so
    /// all ranks must quantise together, and under delayed scaling update together.
    #[must_use]
    pub fn among(self, ranks: &Communicator) -> Self {
        Self { ranks: Some(ranks.clone()), ..self }
    }

    /// The recipe that the quantiser applies.
    pub fn recipe(&self) -> Recipe {
        self.recipe
    }

    /// The role of the tensor that is quantised.
    pub fn role(&self) -> Role {
        self.role
    }

    /// Ends a step of delayed scaling: computes the next scale, and advances the amax history. If every value quantised
    /// since the last update was zero, nothing changes. Under other recipes it does nothing.
    pub fn update(&self) -> Result<()> {
        Self::update_all(&[self])
    }

    /// Runs [`update`](Self::update) once for each quantiser, with one launch for every 8 that share a stream.
    pub fn update_all(quantizers: &[&Self]) -> Result<()> {
        shared_amax::share_delayed(quantizers)?;
        quantizers.iter().for_each(|it| it.has_updated.store(true, Ordering::Relaxed));
        let mut waiting: Vec<_> = quantizers.iter().filter_map(|&it| Some((it, it.delayed_state()?))).collect();
        waiting.sort_by_key(|(quantizer, (state, _))| {
            (std::ptr::from_ref(quantizer.stream.device().description()), state.address())
        });
        waiting.dedup_by_key(|(quantizer, (state, _))| (quantizer.stream.device().clone(), state.address()));
        while let Some(&(first, _)) = waiting.first() {
            let together = waiting.extract_if(.., |(quantizer, _)| quantizer.stream == first.stream).take(MAX_TENSORS);
            let (states, settings): (Vec<_>, Vec<_>) = together.map(|(_, both)| both).unzip();
            let grid = [states.len() as u32, settings.iter().map(|entry| entry.groups).max().unwrap_or(1)];
            let settings: [_; MAX_TENSORS] =
                std::array::from_fn(|index| settings.get(index).copied().unwrap_or_default());
            let states = (0..MAX_TENSORS).map(|index| states.get(index).into());
            let values: Vec<_> = [Value::Data(&settings)].into_iter().chain(states).collect();
            let kernel = AnyKernel::of::<update_scales>();
            let function = kernel.load(first.stream.device(), first.is_portable)?;
            kernel.queue(&first.stream, &function, Some(Grid::new(grid, [THREADS])), &values)?;
        }
        Ok(())
    }

    /// Under delayed scaling, the scales with the histories that follow them, and the settings of their update.
    fn delayed_state(&self) -> Option<(Tensor<f32>, Delayed)> {
        let Recipe::Delayed(settings) = self.recipe else { return None };
        let (groups, history_len) = (self.group_count(), settings.history_len);
        let state = self.scale()?.as_strided([groups * (1 + history_len)], [1], 0).expect("one allocation holds both");
        let (goal, takes_latest) = (self.recipe.goal(self.role), settings.amax_rule == AmaxRule::MostRecent);
        Some((state, Delayed { groups: groups as u32, history_len: history_len as u32, goal, takes_latest }))
    }

    /// In delayed scaling, what the next tensor is multiplied by before it is rounded: \[1\], or one for each expert of a
    /// grouped layer. It is 0 until an update has seen data, and the tensor's own amax then gives the scale. Write it, and the
    /// history, to resume from a checkpoint.
    pub fn scale(&self) -> Option<&Tensor<f32>> {
        self.delayed.as_ref().map(|[scale, _]| scale)
    }

    /// In delayed scaling, this step's amax, then those of earlier steps, oldest first. Each expert has its own row.
    pub fn amax_history(&self) -> Option<&Tensor<f32>> {
        self.delayed.as_ref().map(|[_, history]| history)
    }

    /// In NVFP4, how many tensors it has quantised, which decides the next one's random bits. Reading it waits for the device.
    pub fn calls(&self) -> Result<Option<u32>> {
        self.links.calls.as_ref().map(|(calls, _)| Ok(calls.to_vec()?[0])).transpose()
    }

    /// Sets NVFP4's [call count](Self::calls), to resume from a checkpoint. Under other recipes it does nothing.
    pub fn set_calls(&self, calls: u32) -> Result<()> {
        self.links.calls.as_ref().map_or(Ok(()), |(word, _)| word.write(&[calls]))
    }

    /// Drops the scale and the history of delayed scaling, so that the next scale comes from the tensor itself. Call it when that
    /// tensor changes for good, as when other weights are loaded.
    pub fn forget_history(&self) -> Result<()> {
        self.has_updated.store(false, Ordering::Relaxed);
        self.delayed.iter().flatten().try_for_each(|part| part.write(&vec![0.0; part.len()]))
    }
}
