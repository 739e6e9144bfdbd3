//! Launching a kernel over rows or tiles: the shapes that its tensors must have, its form, and its grid.

use tilewright_dsl::Divisor;
use tilewright_dsl::descriptor::{Arch, Form, RegionSpec};
use tilewright_dsl::parameter::{Access, Extent, Kind};
use tilewright_dsl::region::{Division, MAX_CLUSTER_BLOCKS, MAX_ROW_THREADS, vector_len};

use super::any::AnyKernel;
use super::call::Call;
use super::encode::Prefix;
use super::grid::{Grid, MAX_EXTENT};
use super::strided::{RANK, lacks_last_axis, padded_shape, steps};
use crate::device::{Function, Stream, Tensor};
use crate::error::{Error, Result};

const WARP_THREADS: usize = 32;
/// The threads of a block in which several short rows share each warp.
const SHORT_ROW_BLOCK_THREADS: usize = 128;
/// A row that needs more threads than this is divided among blocks, unless it has to reduce without a cluster.
const BLOCK_THREADS: usize = 256;
/// The fewest threads of each block in a cluster.
const CLUSTER_BLOCK_THREADS: usize = 128;
/// The cluster size that every Hopper GPU can run, and the SMs of one on which `MAX_CLUSTER_BLOCKS` is sure to fit.
const PORTABLE_CLUSTER_BLOCKS: usize = 8;
const WHOLE_GPU_SMS: u32 = 128;
/// How far ahead of its loads each SM prefetches. On an H200, half as far or twice as far was 3% to 8% slower.
const PREFETCH_BYTES: usize = 38 << 10;
/// The fewest threads across a row in the strided form, so that each access of 16-bit elements fills a sector.
const STRIDED_ROW_THREADS: usize = 16;

fn transposed(mut shape: [usize; RANK]) -> [usize; RANK] {
    shape.swap(RANK - 2, RANK - 1);
    shape
}

/// The shape of a tensor of this `extent`, beside an output of `shape` that is divided into tiles of `tile`.
pub(crate) fn shape_beside(extent: Extent, tile: [u32; 2], shape: &[usize]) -> Vec<usize> {
    let &[ref batch @ .., rows, cols] = shape else { return shape.to_vec() };
    let matrix = match extent {
        Extent::Transposed => [cols, rows],
        Extent::HalfWide => [rows, cols / 2],
        Extent::DoubleWide => [rows, 2 * cols],
        Extent::PerRow => [rows, cols.div_ceil(tile[1] as usize)],
        Extent::PerColumn => [rows.div_ceil(tile[0] as usize), cols],
        _ => [rows, cols],
    };
    [batch, &matrix].concat()
}

impl<'a> Call<'a> {
    /// The argument that gives the output's shape, and that shape.
    fn domain(&self) -> Result<(usize, &'a Tensor, [usize; RANK])> {
        let find = |wanted| {
            self.tensors().find_map(|(index, kind, tensor)| match kind {
                Kind::Tensor(_, Extent::Matrix, access) if access == wanted => {
                    Some((index, tensor, padded_shape(tensor)))
                }
                Kind::Tensor(_, Extent::Transposed, access) if access == wanted => {
                    Some((index, tensor, transposed(padded_shape(tensor))))
                }
                _ => None,
            })
        };
        find(Access::Write).or_else(|| find(Access::Read)).ok_or_else(|| Error::BadKernel {
            kernel: self.kernel,
            reason: "its shape comes from a matrix, and none was given".to_owned(),
        })
    }

    /// As [`check`](Self::check), for a kernel over rows or tiles.
    pub(super) fn check_region(&self, region: RegionSpec) -> Result<()> {
        self.check_each()?;
        self.check_beside(region, self.domain()?)?;
        self.check_overlap()
    }

    /// Checks each tensor's shape against the `shape` that `region` divides, which `output` gave.
    pub(super) fn check_beside(
        &self,
        region: RegionSpec,
        (source, output, shape @ [.., rows, cols]): (usize, &Tensor, [usize; RANK]),
    ) -> Result<()> {
        let all_rows = shape[..RANK - 1].iter().fold(1, |all: usize, &size| all.saturating_mul(size));
        if all_rows > MAX_EXTENT {
            let what = format!("{} of shape {:?}", self.name(source), output.shape());
            return Err(Error::TooLarge { what, limit: format!("{MAX_EXTENT} rows over all leading axes") });
        }
        let with = |axis: usize, size: usize| std::array::from_fn(|at| if at == axis { size } else { shape[at] });
        let [tile_rows, tile_cols] = region.tile.map_or([1, usize::MAX], |tile| tile.map(|side| side as usize));
        let [of_rows, of_columns] = match self.strip {
            Some(_) => [", for each row of each strip", ", for each column of each strip"],
            None => [", for each row of each tile", ", for each column of each tile"],
        };
        for (index, kind, tensor) in self.tensors() {
            let found = padded_shape(tensor);
            let (wanted, purpose): ([usize; RANK], _) = match kind {
                Kind::Tensor(_, extent @ (Extent::Matrix | Extent::Transposed), access) => {
                    let wanted = if extent == Extent::Matrix { shape } else { transposed(shape) };
                    if access == Access::Read
                        && found.iter().zip(wanted).all(|(&size, wanted)| size == wanted || size == 1)
                    {
                        continue;
                    }
                    (wanted, if access == Access::Read { ", or one that broadcasts to it" } else { "" })
                }
                Kind::Tensor(_, Extent::HalfWide, _) if cols % 2 == 1 => {
                    let (name, shape) = (self.name(source), output.shape());
                    let reason = format!("takes pairs of columns, and {name} has shape {shape:?}, with an odd number");
                    return Err(self.refuse(index, reason));
                }
                Kind::Tensor(_, Extent::HalfWide, _) => (with(RANK - 1, cols / 2), ", for each pair of columns"),
                Kind::Tensor(_, Extent::DoubleWide, _) => (with(RANK - 1, 2 * cols), ", with a pair for each column"),
                Kind::Tensor(_, Extent::PerRow, _) => {
                    let across = if region.tile.is_some() { cols.div_ceil(tile_cols) } else { 1 };
                    if across == 1 && lacks_last_axis(tensor, shape) {
                        continue;
                    }
                    if region.tile.is_none() && found != with(RANK - 1, 1) {
                        let (shape, name) = (tensor.shape(), self.name(source));
                        let leading = &output.shape()[..output.shape().len().saturating_sub(1)];
                        let reason = format!("has shape {shape:?}, and must have {leading:?}, for each row of {name}");
                        return Err(self.refuse(index, reason));
                    }
                    (with(RANK - 1, across), of_rows)
                }
                Kind::Tensor(_, Extent::PerColumn, _) => (with(RANK - 2, rows.div_ceil(tile_rows)), of_columns),
                Kind::Tensor(_, Extent::Table, _) => {
                    ([1, 1, 1, found[RANK - 2], cols], ", or any other number of rows")
                }
                Kind::PerRow(_) if tensor.len() != all_rows => ([1, 1, 1, 1, all_rows], ", or as many values"),
                Kind::PerColumn(_) if tensor.len() != cols => ([1, 1, 1, 1, cols], ", or as many values"),
                _ => continue,
            };
            if found != wanted {
                let axes = if matches!(kind, Kind::Tensor(..)) { output.shape().len().max(1) } else { 1 };
                let first = wanted.iter().position(|&size| size != 1).unwrap_or(RANK).min(RANK - axes);
                let reason = format!(
                    "has shape {:?}, and must have shape {:?}{purpose}, since {} has shape {:?}",
                    tensor.shape(),
                    &wanted[first..],
                    self.name(source),
                    output.shape(),
                );
                return Err(self.refuse(index, reason));
            }
        }
        Ok(())
    }

    /// The fastest form that the tensors allow. With it comes where a row's first aligned vector starts: the first
    /// element's distance from a multiple of `vector` elements, and what a step along each leading axis adds.
    fn form(&self, region: RegionSpec, vector: usize) -> (Form, [usize; RANK]) {
        let (mut common, mut is_aligned) = (None, true);
        for (_, kind, tensor) in self.tensors().filter(|(_, _, tensor)| !tensor.is_empty()) {
            let offset = tensor.address() as usize / tensor.dtype().bytes();
            match kind {
                Kind::PerColumn(_) => is_aligned &= offset.is_multiple_of(vector),
                Kind::Tensor(_, extent @ (Extent::Matrix | Extent::Transposed | Extent::Table), _) => {
                    let [first, second, third, fourth, step] = steps(tensor);
                    let skew = [offset, first, second, third, fourth].map(|it| it % vector);
                    if step != 1 || (extent != Extent::Table && *common.get_or_insert(skew) != skew) {
                        return (Form::Strided, [0; RANK]);
                    }
                    is_aligned &= skew == [0; RANK] && padded_shape(tensor)[RANK - 1].is_multiple_of(vector);
                }
                _ => {}
            }
        }
        let unaligned = if region.tile.is_some() { Form::Strided } else { Form::Skewed };
        (if is_aligned { Form::Aligned } else { unaligned }, common.unwrap_or_default())
    }

    /// Queues the kernel's aligned form, `function`, if the tensors allow that, and otherwise another form.
    pub(super) fn launch_regions(
        &self,
        stream: &Stream,
        kernel: &AnyKernel,
        function: &Function,
        region: RegionSpec,
    ) -> Result<()> {
        let (_, _, shape @ [.., rows, cols]) = self.domain()?;
        let all_rows: usize = shape[..RANK - 1].iter().product();
        let (vector, compiled) = (vector_len(region, kernel.kinds) as usize, function.kernel().compiled);
        let ((mut form, skew), card) = (self.form(region, vector), stream.device().description());
        // A row kernel's only shared memory is that of its reductions.
        let cluster_blocks = (compiled.shared_bytes > 0).then_some(match compiled.arch {
            Arch::Sm90a if card.sm_count >= WHOLE_GPU_SMS || card.is_simulated => MAX_CLUSTER_BLOCKS as usize,
            Arch::Sm90a => PORTABLE_CLUSTER_BLOCKS,
            _ => 1,
        });
        let (down, share, blocks_down, block_rows) = match region.tile {
            Some([height, width]) => {
                let (down, threads) = (rows.div_ceil(height as usize), (height * width / region.values) as usize);
                let share = Share { threads, across: cols.div_ceil(width as usize), is_clustered: false, chunks: 1 };
                (down, share, all_rows / rows.max(1) * down, 1)
            }
            None => {
                let share_in = |form: Form| {
                    let most_threads = if form.has_passes(compiled.arch == Arch::Sm90a) {
                        BLOCK_THREADS
                    } else {
                        MAX_ROW_THREADS as usize
                    };
                    Share::of_row(cols, region.values as usize, (form, vector), cluster_blocks, most_threads)
                };
                if share_in(form).chunks > 1 && form != Form::Strided {
                    form = if Form::Skewed.has_passes(compiled.arch == Arch::Sm90a) {
                        Form::Skewed
                    } else {
                        Form::Strided
                    };
                }
                let share = share_in(form);
                let block_rows = if share.is_short() { SHORT_ROW_BLOCK_THREADS / share.threads } else { 1 };
                (rows, share, all_rows.div_ceil(block_rows), block_rows)
            }
        };
        let other =
            (form != Form::Aligned).then(|| kernel.load_as(stream.device(), form, compiled.arch)).transpose()?;
        let function = other.as_ref().unwrap_or(function);
        let read_bytes = self.tensors().map(|(_, kind, _)| match kind {
            Kind::Tensor(dtype, Extent::Matrix, Access::Read) => dtype.bytes() * cols,
            _ => 0,
        });
        let ahead =
            (card.sm_count as usize * PREFETCH_BYTES).checked_div(read_bytes.sum()).filter(|_| share.chunks == 1);
        let division = Division {
            leading: [shape[1], shape[2], down].map(|size| Divisor::new(size as u32)),
            across: Divisor::new(share.across as u32),
            rows: rows as u32,
            all_rows: all_rows as u32,
            cols: cols as u32,
            is_clustered: share.is_clustered,
            chunks: share.chunks as u32,
            ahead: ahead.unwrap_or(0) as u32,
            skew: skew[0] as u32,
            skew_steps: std::array::from_fn(|axis| skew[axis + 1] as u32),
        };
        let blocks = u32::try_from(blocks_down.saturating_mul(share.across)).unwrap_or(u32::MAX);
        let grid = Grid::new([blocks], [share.threads as u32, block_rows as u32]).checked(self.kernel, None)?;
        if blocks == 0 {
            Ok(())
        } else {
            self.queue(stream, function, Prefix::Regions(&division, shape), grid, [None; 2])
        }
    }
}

/// The threads that work along one row.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Share {
    /// The threads of one block, and the blocks.
    threads: usize,
    across: usize,
    is_clustered: bool,
    /// The pieces in which those threads go through the row.
    chunks: usize,
}

impl Share {
    /// Each thread holds `values` elements, in vectors of `vector` unless the form is strided.
    /// Up to `cluster_blocks` blocks can reduce the row together; it is `None` if the kernel never reduces.
    fn of_row(
        cols: usize,
        values: usize,
        (form, vector): (Form, usize),
        cluster_blocks: Option<usize>,
        most_threads: usize,
    ) -> Self {
        let (vector, fewest) = match form {
            Form::Aligned => (vector, 1),
            // Each element before or after the whole vectors takes a thread of its own.
            Form::Skewed => (vector, vector),
            _ => (1, STRIDED_ROW_THREADS.min(cols)),
        };
        let needed = (cols / vector).div_ceil(values / vector).max(fewest);
        if needed <= WARP_THREADS {
            return Self { threads: needed.next_power_of_two(), across: 1, is_clustered: false, chunks: 1 };
        }
        let in_blocks = |across: usize, chunks: usize| needed.div_ceil(across * chunks).next_multiple_of(WARP_THREADS);
        let Some(most_blocks) = cluster_blocks else {
            let across = needed.div_ceil(BLOCK_THREADS);
            return Self { threads: in_blocks(across, 1), across, is_clustered: false, chunks: 1 };
        };
        // Several small blocks on an SM load, reduce and store at different times, and so overlap one another.
        let (threads, chunks) = match in_blocks(most_blocks, 1) {
            _ if needed <= BLOCK_THREADS => (in_blocks(1, 1), 1),
            threads if threads <= most_threads => (threads.max(CLUSTER_BLOCK_THREADS), 1),
            _ => {
                let chunks =
                    needed.div_ceil(most_blocks * if most_blocks > 1 { CLUSTER_BLOCK_THREADS } else { BLOCK_THREADS });
                (in_blocks(most_blocks, chunks), chunks)
            }
        };
        let across = needed.div_ceil(threads * chunks);
        Self { threads, across, is_clustered: across > 1, chunks }
    }

    /// Whether the row needs no barrier, and so can share its block with others.
    fn is_short(self) -> bool {
        self.threads <= WARP_THREADS && self.across == 1
    }
}
