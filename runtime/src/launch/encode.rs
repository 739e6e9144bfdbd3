//! Turns a checked call into a kernel's parameter, and queues it.

use tilewright_dsl::Plain;
use tilewright_dsl::chain::{BOX_ROWS, LINE_BYTES, PanelsMutLayout, SequencesLayout, TeamSchedule};
use tilewright_dsl::data::Data;
use tilewright_dsl::parameter::{Extent, Format, Kind, OutputLayout, Writer};
use tilewright_dsl::region::Division;
use tilewright_dsl::tile::{OperandBox, Partition, PlainMap, StoreBox};

use super::argument::Value;
use super::blocks::Blocks;
use super::call::{CAPACITY, Call};
use super::grid::Grid;
use super::matrix::{Lines, address};
use super::tiled_scales::TiledScales;
use super::{broadcast, strided, weights};
use crate::device::{Function, Stream, Tensor, TensorMapSpec};
use crate::error::{Error, Result};
use crate::select::cost::Workload;
use crate::{Arch, DType, GroupAxis, Order, TileSpec};

/// The number of `u32` counters in one 128-byte line of the L2.
const COUNTERS_A_LINE: usize = 32;

/// What a launch tells its kernel ahead of the arguments.
#[derive(Clone, Copy)]
pub(super) enum Prefix<'a> {
    Nothing,
    Tiles(TileSpec, Partition),
    Team(TeamSchedule),
    /// The output's division, and its shape.
    Regions(&'a Division, [usize; strided::RANK]),
}

impl Call<'_> {
    pub fn launch(&self, stream: &Stream, function: &Function, grid: Grid) -> Result<()> {
        self.launch_after(stream, function, grid, Prefix::Nothing)
    }

    pub(super) fn launch_after(
        &self,
        stream: &Stream,
        function: &Function,
        grid: Grid,
        prefix: Prefix<'_>,
    ) -> Result<()> {
        let (blocks, threads) = grid.checked(self.kernel, function.kernel().compiled.threads)?;
        if blocks.contains(&0) { Ok(()) } else { self.queue(stream, function, prefix, (blocks, threads), [None; 2]) }
    }

    /// Queues a tile kernel, with the split-K and the rasterisation that the cost model chooses.
    pub fn launch_tiles(&self, stream: &Stream, function: &Function, tile: TileSpec) -> Result<()> {
        let Some((_, output)) = self.output() else {
            let reason = "a tile kernel's grid comes from its `Output`, and it takes none".to_owned();
            return Err(Error::BadKernel { kernel: self.kernel, reason });
        };
        // A stage is 128 bytes deep, and the schedule has the stages of the pair whose K has the most bytes.
        let all = self.tensors().filter(|(_, kind, _)| matches!(kind, Kind::Lhs(..)));
        let lhs = all.max_by_key(|(_, _, a)| a.extents()[2] * a.dtype().bytes());
        let (k, input) = lhs.map_or((0, DType::U8), |(_, _, a)| (a.extents()[2], a.dtype()));
        let [planes, m, n] = output.extents();
        let mut workload = Workload::new(tile, [m, n, k], [input, output.dtype()], stream.device().description());
        workload.planes = planes;
        let resident = function.resident_clusters(tile);
        let partition = workload.partition(resident, workload.best_split(resident))?;
        let bytes = partition.shares.partial_bytes(tile) * function.kernel().compiled.accumulators as usize;
        let workspace = if bytes > 0 { Some(stream.workspace(bytes)?) } else { None };
        self.launch_partition(stream, function, (tile, partition), workspace.as_ref())
    }

    /// Queues a tile kernel with a given partition. Split-K's partial sums go at the start of `workspace`.
    pub fn launch_partition(
        &self,
        stream: &Stream,
        function: &Function,
        (tile, mut partition): (TileSpec, Partition),
        workspace: Option<&Tensor<u8>>,
    ) -> Result<()> {
        if partition.shares.clusters == 0 {
            return Ok(());
        }
        // The pacing counter and the ticket counter have a line each, and the arrival counters of split-K follow.
        let (shares, line_bytes) = (partition.shares, (COUNTERS_A_LINE * size_of::<u32>()) as u64);
        let draws =
            tile.is_dynamic && (shares.whole_tiles > shares.clusters || self.groups.is_some_and(|it| it.is_masked));
        let (arrivals, is_paced) = (shares.arrival_counters(tile), partition.pacing.period > 0);
        let counters =
            (arrivals > 0 || is_paced || draws).then(|| stream.counters(2 * COUNTERS_A_LINE + arrivals)).transpose()?;
        let scratch = [workspace.map(Tensor::as_any), counters.as_ref().map(Tensor::as_any)];
        [partition.partials, partition.pacing.counter] = scratch.map(|tensor| tensor.map_or(0, Tensor::address));
        partition.tickets = if draws { partition.pacing.counter + line_bytes } else { 0 };
        partition.counters = partition.pacing.counter + 2 * line_bytes;
        let grid = ([partition.shares.clusters * tile.cluster_blocks(), 1, 1], [tile.threads(), 1, 1]);
        self.queue(stream, function, Prefix::Tiles(tile, partition), grid, scratch)
    }

    pub(super) fn queue(
        &self,
        stream: &Stream,
        function: &Function,
        prefix: Prefix<'_>,
        (blocks, threads): ([u32; 3], [u32; 3]),
        scratch: [Option<&Tensor>; 2],
    ) -> Result<()> {
        let mut writer = Writer::new(self.pairs().iter().filter(|(kind, _)| kind.is_mapped()).count());
        let mut cluster_blocks = None;
        match prefix {
            Prefix::Nothing => {}
            Prefix::Team(schedule) => writer.packed(schedule.as_halves()),
            Prefix::Tiles(_, partition) => {
                writer.partition(partition);
                cluster_blocks = partition.shares.split_cluster();
            }
            Prefix::Regions(division, _) => {
                writer.halves(Kind::Division.words(), |put| division.write(put));
                cluster_blocks = division.is_clustered.then_some(division.across.value);
            }
        }
        let others = self.pairs().len() - usize::from(self.groups.is_some());
        (0..others).try_for_each(|index| self.encode(index, function, &prefix, &mut writer))?;
        if let Some((blocks, (_, output))) = self.blocks.zip(self.output()) {
            writer.packed(Blocks::layout(blocks, output.address() & !3).as_halves());
        }
        if let Some((scales, (_, output))) = self.tiled_scales.zip(self.output()) {
            writer.packed(TiledScales::layout(scales, output.address()).as_halves());
        }
        let faults = self.groups.map(|_| stream.fault_word()).transpose()?;
        let faults = faults.as_ref().map(Tensor::as_any);
        if let Some((groups, faults)) = self.groups.zip(faults) {
            writer.groups(groups.layout(faults));
        }
        let Some((_, _, first)) = self.tensors().next() else {
            return stream.launch(function, blocks, threads, writer.finish(), &[]);
        };
        let mut uses = [first; 3 * CAPACITY + 5];
        let tensors = self.tensors().map(|(_, _, tensor)| tensor).chain(scratch.into_iter().flatten()).chain(faults);
        let tensors = tensors.chain(self.blocks.iter().flatten().map(|blocks| blocks.scales));
        let tensors = tensors.chain(self.tiled_scales.iter().flatten().map(|scales| scales.tiles.as_any()));
        let tensors = tensors.chain(self.sources().map(|(_, tensor)| tensor));
        let count = uses.iter_mut().zip(tensors).map(|(slot, tensor)| *slot = tensor).count();
        stream.launch_clusters(function, (blocks, threads), cluster_blocks, writer.finish(), &uses[..count])?;
        if faults.is_some() {
            stream.expect_faults();
        }
        Ok(())
    }

    fn encode(&self, index: usize, function: &Function, prefix: &Prefix<'_>, writer: &mut Writer) -> Result<()> {
        let tile = if let Prefix::Tiles(tile, _) = prefix { Some(*tile) } else { None };
        match (self.pairs()[index], tile) {
            ((Kind::Scalar(_) | Kind::Flag, Value::Word(word)), _) => writer.word(word),
            ((kind @ (Kind::Scalar(_) | Kind::Flag | Kind::Data(_)), Value::Data(data)), _) => {
                writer.halves(kind.words(), |put| data.write(put));
            }
            ((kind @ Kind::Optional(_), Value::Absent), _) => writer.halves(kind.words(), |_| {}),
            ((Kind::Tensor(_, extent, _), Value::Tensor(tensor)), _) => {
                let divided = match *prefix {
                    Prefix::Regions(_, shape) => Some(shape),
                    _ => self.output().map(|(_, product)| strided::padded_shape(product)),
                };
                let lacks_last_axis =
                    extent == Extent::PerRow && divided.is_some_and(|shape| strided::lacks_last_axis(tensor, shape));
                strided::encode(tensor, address(tensor), extent, lacks_last_axis, writer);
            }
            ((kind @ (Kind::Scalar(_) | Kind::Flag | Kind::Data(_) | Kind::Packed(_)), Value::Halves(halves)), _)
                if halves.len().div_ceil(2) == kind.words() =>
            {
                writer.packed(halves)
            }
            ((Kind::Weights, Value::Tensor(outline)), _) => writer.packed(weights::matrix_of(outline).as_halves()),
            ((Kind::Sequences, offsets), _) => writer.packed(sequences(offsets).as_halves()),
            ((Kind::PanelsMut(..), Value::Tensor(output)), _) => writer.packed(panels_layout(output).as_halves()),
            ((Kind::Panels(dtype), Value::Tensor(matrix)), _) => {
                let (lines, box_cols) =
                    (self.lines(index, matrix, Order::RowMajor)?, LINE_BYTES / dtype.bytes() as u32);
                let is_for_tma = function.kernel().compiled.arch == Arch::Sm90a;
                let describe = if is_for_tma { Lines::clipping_map } else { Lines::map };
                writer.map(&map_words(matrix, &describe(lines, [box_cols, BOX_ROWS], LINE_BYTES), is_for_tma)?);
                writer.word(matrix.extents()[1] as u64);
            }
            ((Kind::Pointer(_) | Kind::Scale | Kind::AbsMax, Value::Absent), _) => writer.word(0),
            ((Kind::Spread, Value::Absent), _) => writer.spread(0, Format::F32, [0; 3]),
            ((Kind::Spread, Value::Tensor(tensor)), _) => broadcast::encode(tensor, self.swapped, writer),
            ((Kind::Pointer(_) | Kind::Scale | Kind::AbsMax, Value::Tensor(tensor)), _) => writer.word(address(tensor)),
            (
                (Kind::Slice(_) | Kind::DisjointSlice(_) | Kind::PerRow(_) | Kind::PerColumn(_), Value::Tensor(tensor)),
                _,
            ) => writer.slice(address(tensor), tensor.len() as u64),
            ((Kind::Lhs(dtype, order), Value::Tensor(a)), Some(tile)) => {
                let map = self.operand_map(index, a, order, OperandBox::lhs(tile, dtype, order))?;
                writer.operand(&map, [planes(a), a.extents()[1] as u32, a.extents()[2] as u32]);
            }
            ((Kind::Rhs(dtype, order), Value::Tensor(b)), Some(tile)) => {
                let map = self.operand_map(index, b, order, OperandBox::rhs(tile, dtype, order))?;
                writer.operand(&map, [planes(b), b.extents()[2] as u32, b.extents()[1] as u32]);
            }
            ((Kind::Indirect(_, order, indirection), Value::Indirect(matrix)), Some(_)) => {
                matrix.encode(order, indirection, writer).map_err(|reason| self.refuse(index, reason))?;
            }
            ((Kind::Output, Value::Tensor(product)), _) if self.strip.is_some() => {
                let shape = [1, 2].map(|axis| product.extents()[axis] as u32);
                writer.output(
                    &[0; 16],
                    OutputLayout { address: 0, shape, strides: [0; 3], format: Format::F32, mapped: false },
                );
            }
            ((Kind::Output, Value::Tensor(output)), Some(tile)) => encode_output(output, tile, writer)?,
            ((kind, _), _) => {
                return Err(self.refuse(index, format!("is a {kind:?}, which this kernel cannot be given")));
            }
        }
        Ok(())
    }

    fn operand_map(&self, index: usize, matrix: &Tensor, order: Order, boxes: OperandBox) -> Result<[u64; 16]> {
        let lines = match self.output() {
            Some((_, output)) if matrix.is_empty() => Lines::placeholder(matrix.dtype(), output.address()),
            _ => self.lines(index, matrix, order)?,
        };
        let is_windowed = !boxes.k_major && self.groups.is_some_and(|groups| groups.axis == GroupAxis::K);
        let lines = if is_windowed && !matrix.is_empty() { lines.windows(boxes.depth) } else { lines };
        map_words(matrix, &lines.map(boxes.dims(), boxes.swizzle_bytes()), boxes.is_mapped)
    }

    fn lines(&self, index: usize, matrix: &Tensor, order: Order) -> Result<Lines> {
        Lines::of(matrix, order).map_err(|obstacle| {
            let reason = format!(
                "with strides {:?} cannot be read as {order:?}: {}; copy it into that layout, or use `Gemm`, which does",
                matrix.strides(),
                obstacle.describe(order)
            );
            self.refuse(index, reason)
        })
    }
}

/// Encodes a tensor map for TMA, or else a `PlainMap` of the same address, sizes and strides for `cp.async`.
fn map_words(matrix: &Tensor, map: &TensorMapSpec, is_for_tma: bool) -> Result<[u64; 16]> {
    if is_for_tma {
        return matrix.device().tensor_map(map);
    }
    let (dims, strides_bytes) =
        ([0, 1, 2].map(|axis| map.dims[axis] as u32), [0, 1].map(|axis| map.strides_bytes[axis]));
    Ok(PlainMap { address: map.address, dims, strides_bytes }.to_words())
}

fn planes(operand: &Tensor) -> u32 {
    if operand.is_empty() { 0 } else { operand.distinct_planes() as u32 }
}

fn encode_output(output: &Tensor, tile: TileSpec, writer: &mut Writer) -> Result<()> {
    let strip = StoreBox::of(tile.cols, output.dtype().bytes() as u32);
    let lines = Lines::of_output(output, Order::RowMajor).ok().filter(|_| !tile.uses_mma_sync());
    let map = lines.map(|lines| output.device().tensor_map(&lines.map([strip.cols, StoreBox::ROWS], strip.bytes)));
    let (extents, strides) = (output.extents(), output.axis_strides());
    let layout = OutputLayout {
        address: output.address(),
        shape: [extents[1] as u32, extents[2] as u32],
        strides: [strides[1], strides[2], output.steps()[0]].map(|stride| stride as u64),
        format: Format::of(output.dtype()).expect("the call was checked"),
        mapped: map.is_some(),
    };
    writer.output(&map.transpose()?.unwrap_or_default(), layout);
    Ok(())
}

/// The offsets of packed sequences, or none, as a kernel takes them.
pub(super) fn sequences(value: Value<'_>) -> SequencesLayout {
    match value {
        Value::Tensor(offsets) => SequencesLayout { offsets: offsets.address(), count: offsets.len() as u64 - 1 },
        _ => SequencesLayout::default(),
    }
}

fn panels_layout(output: &Tensor) -> PanelsMutLayout {
    let ([_, rows, cols], [of_batch, of_rows, _]) = (output.extents(), output.steps());
    let strides_bytes = [of_batch, of_rows].map(|stride| (stride * output.dtype().bytes()) as u64);
    PanelsMutLayout { address: address(output), strides_bytes, shape: [rows as u32, cols as u32] }
}
