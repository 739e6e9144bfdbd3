//! Turns a checked call into a kernel's parameter, and queues it.

use tilewright_dsl::parameter::{Kind, OutputFormat, OutputLayout, Writer};
use tilewright_dsl::tile::{OperandBox, Strip};

use super::argument::Value;
use super::call::{CAPACITY, Call};
use super::grid::{Grid, cluster_tiles};
use super::matrix::Lines;
use crate::{Error, Function, Order, Result, Stream, Tensor, TileSpec};

const OPERAND_SWIZZLE_BYTES: u32 = 128;
/// An empty slice has no memory, and Rust allows it any aligned address but null.
const DANGLING: u64 = 256;

impl Call<'_> {
    /// Queues a per-thread kernel.
    pub fn launch(&self, stream: &Stream, function: &Function, grid: Grid) -> Result<()> {
        let (blocks, threads) = grid.checked(self.kernel)?;
        if blocks.contains(&0) { Ok(()) } else { self.queue(stream, function, None, blocks, threads) }
    }

    /// Queues a tile kernel, with as many clusters as have work and can run at once.
    pub fn launch_tiles(&self, stream: &Stream, function: &Function, tile: TileSpec) -> Result<()> {
        let Some((_, output)) = self.output() else {
            let reason = "a tile kernel's grid comes from its `Output`, and it takes none".to_owned();
            return Err(Error::BadKernel { kernel: self.kernel, reason });
        };
        if output.is_empty() {
            return Ok(());
        }
        let (resident, threads) = (function.resident_clusters(tile), tile.threads());
        let clusters = cluster_tiles(tile, [output.shape()[0], output.shape()[1]])?.min(resident);
        self.queue(stream, function, Some(tile), [clusters * tile.cluster_blocks(), 1, 1], [threads, 1, 1])
    }

    fn queue(
        &self,
        stream: &Stream,
        function: &Function,
        tile: Option<TileSpec>,
        blocks: [u32; 3],
        threads: [u32; 3],
    ) -> Result<()> {
        let mut writer = Writer::default();
        (0..self.pairs().len()).try_for_each(|index| self.encode(index, tile, &mut writer))?;
        let Some((_, _, first)) = self.tensors().next() else {
            return stream.launch(function, blocks, threads, writer.finish(), &[]);
        };
        let mut uses = [first; CAPACITY];
        let count = uses.iter_mut().zip(self.tensors()).map(|(slot, (_, _, tensor))| *slot = tensor).count();
        stream.launch(function, blocks, threads, writer.finish(), &uses[..count])
    }

    fn encode(&self, index: usize, tile: Option<TileSpec>, writer: &mut Writer) -> Result<()> {
        match (self.pairs()[index], tile) {
            ((Kind::Scalar(_), Value::Word(word)), _) => writer.word(word),
            ((Kind::Scale, Value::Absent), _) => writer.word(0),
            ((Kind::Pointer(_) | Kind::Scale | Kind::AbsMax, Value::Tensor(tensor)), _) => writer.word(address(tensor)),
            (
                (Kind::Slice(_) | Kind::DisjointSlice(_) | Kind::PerRow(_) | Kind::PerColumn(_), Value::Tensor(tensor)),
                _,
            ) => writer.slice(address(tensor), tensor.len() as u64),
            ((Kind::Lhs(dtype, order), Value::Tensor(a)), Some(tile)) => {
                let map = self.operand_map(index, a, order, OperandBox::lhs(tile, dtype, order))?;
                writer.operand(&map, a.shape()[0] as u32, a.shape()[1] as u32);
            }
            ((Kind::Rhs(dtype, order), Value::Tensor(b)), Some(tile)) => {
                let map = self.operand_map(index, b, order, OperandBox::rhs(tile, dtype, order))?;
                writer.operand(&map, b.shape()[1] as u32, b.shape()[0] as u32);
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
            _ => Lines::of(matrix, order).map_err(|obstacle| {
                let reason = format!(
                    "with strides {:?} cannot be read as {order:?}: {}; copy it into that layout, or use `Gemm`, \
                     which does",
                    matrix.strides(),
                    obstacle.describe(order)
                );
                self.refuse(index, reason)
            })?,
        };
        matrix.device().tensor_map(&lines.map(boxes.dims(), OPERAND_SWIZZLE_BYTES))
    }
}

fn address(tensor: &Tensor) -> u64 {
    if tensor.is_empty() { DANGLING } else { tensor.address() }
}

fn encode_output(output: &Tensor, tile: TileSpec, writer: &mut Writer) -> Result<()> {
    let strip = Strip::of(tile.cols, output.dtype().bytes() as u32);
    let lines = Lines::of_output(output, Order::RowMajor).ok();
    let map = lines.map(|lines| output.device().tensor_map(&lines.map([strip.cols, Strip::ROWS], strip.bytes)));
    let layout = OutputLayout {
        address: output.address(),
        shape: [0, 1].map(|axis| output.shape()[axis] as u32),
        strides: [0, 1].map(|axis| output.strides()[axis] as u64),
        format: OutputFormat::of(output.dtype()).expect("the call was checked"),
        mapped: map.is_some(),
    };
    writer.output(&map.transpose()?.unwrap_or_default(), layout);
    Ok(())
}
