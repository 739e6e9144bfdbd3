//! A GEMM's plan: the loaded variant, its operand copies and its split-K.

use tilewright_dsl::tile::{Partition, Shares};

use super::candidates::{Choice, Problem};
use super::repack::{self, Repack};
use super::split_k::{self, PartialSums};
use super::{Gemm, options};
use crate::device::{Function, Tensor};
use crate::error::{Error, Result};
use crate::launch::{Grouping, Lines, Obstacle};
use crate::select::cost::{self, Workload};
use crate::{DType, GemmVariant, GroupAxis, Order, TileSpec};

/// A chosen and loaded GEMM variant, with the operand copies that it needs.
///
/// It holds no addresses. It launches on any stream of its device, with any tensors of the same shapes and types, so
/// long as an operand that it reads in place keeps its layout and its 16-byte alignment.
#[derive(Clone, Debug)]
pub struct GemmPlan {
    pub(super) variant: &'static GemmVariant,
    pub(super) function: Function,
    pub(super) partition: Partition,
    /// The layout of split-K's partial sums, if a reduction kernel adds them.
    pub(super) parts: Option<PartialSums>,
    /// Whether the kernel computes Dᵀ = Bᵀ Aᵀ.
    pub(super) transposed: bool,
    /// The copies of A and B into workspace, where needed.
    pub(super) copies: [Option<Repack>; 2],
    /// Why D is stored without TMA, if it is.
    strided_store: Option<Obstacle>,
    signature: Signature,
    names: &'static options::Names,
}

/// The shapes and types that a GEMM must have to use a plan.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Signature {
    /// The batch, M, N and K.
    shape: [usize; 4],
    /// The types of A, B and D.
    types: [DType; 3],
    groups: Option<(usize, GroupAxis)>,
}

impl Signature {
    fn of(gemm: &Gemm<'_>, d: &Tensor) -> Self {
        let ([planes, m, n], groups) = (gemm.extents(d), gemm.groups.map(|groups| (groups.count(), groups.axis)));
        Self { shape: [planes, m, n, gemm.a.extents()[2]], types: [gemm.a.dtype(), gemm.b.dtype(), d.dtype()], groups }
    }

    fn describe(self) -> String {
        let Self { shape: [planes, m, n, k], types: [a, b, d], groups } = self;
        let batch = if planes == 1 { String::new() } else { format!("a batch of {planes} of ") };
        let groups = groups.map_or(String::new(), |(count, axis)| format!(", in {count} groups along {axis:?}"));
        format!("{batch}{m}x{n}x{k}, {a} x {b} to {d}{groups}")
    }
}

/// Partitions a GEMM grouped along M. Only the device knows the tile count, so the host uses a bound.
fn partition_of_rows(
    groups: &Grouping<'_>,
    tile: TileSpec,
    cols: usize,
    workload: &Workload<'_>,
    [resident, parts]: [u32; 2],
) -> Result<Partition> {
    let across = cols.div_ceil((tile.cols * tile.cluster[1]) as usize);
    let (height, stacked) = (tile.grouped_rows() as usize, if tile.is_pair() { 1 } else { tile.cluster[0] });
    let most = groups.most_pieces(height).saturating_mul(across);
    if most >= 1 << 30 {
        let what = format!("an output of {} rows and {cols} columns in {} groups", groups.rows, groups.count());
        return Err(Error::TooLarge { what, limit: "2^30 tiles".to_owned() });
    }
    // Masked groups are often nearly empty.
    let [count, rows] = groups.typical();
    let likely = if groups.is_masked { 0 } else { most.min(count * rows.div_ceil(height) * across) };
    let shares = Shares::of_unknown(
        [likely, most].map(|tiles| (tiles as u32).div_ceil(stacked)),
        workload.k_blocks(),
        resident,
        parts,
    );
    Ok(workload.ordered([groups.rows as u32, cols as u32], shares))
}

/// The layouts that a variant wants of A, B and D, as the caller sees them.
pub(super) fn orders(variant: &GemmVariant, transposed: bool) -> [Order; 3] {
    let flipped = |order| if order == Order::RowMajor { Order::ColMajor } else { Order::RowMajor };
    let (lhs, rhs) = variant.layouts;
    if transposed { [rhs, lhs, Order::RowMajor].map(flipped) } else { [lhs, rhs, Order::RowMajor] }
}

/// Why D is stored without TMA, if it is. `None` for an `mma.sync` kernel or a reduction kernel, which never use TMA.
pub(super) fn strided_store(d: &Tensor, choice: Choice, uses_reduction_kernel: bool) -> Option<Obstacle> {
    let order = orders(choice.variant, choice.transposed)[2];
    let (tile, other) = (choice.variant.tile, if order == Order::RowMajor { Order::ColMajor } else { Order::RowMajor });
    let is_transposed = || {
        cost::stores_transposed(tile, d.dtype())
            && choice.variant.groups != Some(GroupAxis::M)
            && Lines::of_output(d, other).is_ok()
    };
    Lines::of_output(d, order).err().filter(|_| !tile.uses_mma_sync() && !uses_reduction_kernel && !is_transposed())
}

impl GemmPlan {
    pub(super) fn new(gemm: &Gemm<'_>, problem: &Problem, choice: Choice, d: &Tensor) -> Result<Self> {
        let (Choice { variant, transposed, split }, device) = (choice, gemm.a.device());
        let function = device.function(variant.compiled.ok_or(Error::NotCompiled { kernel: variant.name })?)?;
        let orders = orders(variant, transposed);
        let copies = [0, 1].map(|operand| gemm.repack(operand, orders[operand]).filter(|_| !d.is_empty()));
        for (copy, matrix) in copies.iter().zip(gemm.stored()) {
            copy.map(|copy| copy.load(matrix)).transpose()?;
        }
        gemm.bias_gradient().map(|gradient| gradient.queue(None)).transpose()?;
        let ([m, n, k], tile, sm_count) = (problem.shape, variant.tile, device.description().sm_count);
        let resident =
            (function.resident_clusters(tile) * sm_count.saturating_sub(gemm.spare_sms) / sm_count.max(1)).max(1);
        let [m, n] = if transposed { [n, m] } else { [m, n] };
        let mut workload = Workload::new(tile, [m, n, k], [gemm.a.dtype(), d.dtype()], device.description());
        workload.groups = problem.groups;
        (workload.planes, workload.allows_reduction_kernel) = (problem.planes[2], problem.allows_reduction_kernel());
        let reduction = workload.reduction_partition(resident, split)?;
        let parts =
            reduction.map(|(count, _)| split_k::sum(None, d).map(|()| PartialSums::new(count, [m, n]))).transpose()?;
        let strided_store = strided_store(d, choice, parts.is_some()).filter(|_| gemm.family.strips.is_none());
        let partition = match gemm.groups.filter(|groups| groups.axis == GroupAxis::M) {
            Some(groups) => partition_of_rows(&groups, tile, n, &workload, [resident, split])?,
            None => reduction.map_or_else(|| workload.partition(resident, split), |(_, partition)| Ok(partition))?,
        };
        let (signature, names) = (Signature::of(gemm, d), gemm.names);
        Ok(Self { variant, function, partition, parts, transposed, copies, strided_store, signature, names })
    }

    /// The variant that the plan launches.
    pub fn variant(&self) -> &'static GemmVariant {
        self.variant
    }

    /// The number of K-splits of each tile in the last wave, or 1 without split-K.
    pub fn split(&self) -> u32 {
        self.parts.map_or(self.partition.shares.splits, |parts| parts.count() as u32)
    }

    /// The bytes of split-K's partial sums, which lie at the start of the workspace.
    pub(super) fn partial_bytes(&self) -> usize {
        self.parts.map_or_else(|| self.partition.shares.partial_bytes(self.variant.tile), PartialSums::bytes)
    }

    /// The scratch memory that a launch takes from its stream. See [`crate::Stream::reserve_workspace`].
    pub fn workspace_bytes(&self) -> usize {
        self.copies.iter().flatten().fold(self.partial_bytes(), |total, copy| total.saturating_add(copy.bytes))
    }

    /// Describes each departure from the direct path, such as an operand copy or a store without TMA, with its cause.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.transposed {
            notes.push("the operands are swapped: the kernel computes the transposed product".to_owned());
        }
        notes.extend(self.names.iter().zip(self.copies).filter_map(|(name, copy)| Some(copy?.describe(name))));
        notes.extend(self.parts.map(|parts| format!("a second kernel sums the {} K-splits", parts.count())));
        let order = orders(self.variant, self.transposed)[2];
        let slower = |cause: Obstacle| {
            format!("{} is stored without TMA, which is slower, as {}", self.names[2], cause.describe(order))
        };
        notes.extend(self.strided_store.map(slower));
        if self.partition.pacing.period > 0 {
            notes.push("the blocks are paced, as the operands exceed half of the L2".to_owned());
        }
        notes
    }

    /// Refuses a GEMM whose shapes, types, layouts or options do not fit the plan.
    pub(super) fn check(&self, gemm: &Gemm<'_>, d: &Tensor) -> Result<()> {
        let [a, b] = gemm.stored();
        let (matrices, signature) = ([a, b, d], Signature::of(gemm, d));
        if signature != self.signature {
            let reason = format!("it is for {}, not {}", self.signature.describe(), signature.describe());
            return Err(Error::WrongPlan { reason });
        }
        if self.parts.is_some() && gemm.options.first_fused().is_some() {
            let reason = "it sums its K-splits in a second kernel, which takes no bias or any other option".to_owned();
            return Err(Error::WrongPlan { reason });
        }
        for ((copy, matrix), name) in self.copies.iter().zip(matrices).zip(gemm.names) {
            if copy.is_some_and(|copy| repack::bytes(matrix, copy.order) > copy.bytes) {
                let reason = format!("its workspace holds one copy of {name} for the whole batch, not one per GEMM");
                return Err(Error::WrongPlan { reason });
            }
        }
        let orders = orders(self.variant, self.transposed);
        for index in (0..2 - usize::from(gemm.weights.is_some()))
            .filter(|&index| self.copies[index].is_none() && !matrices[2].is_empty())
        {
            if let Err(obstacle) = Lines::of(matrices[index], orders[index]) {
                let reason =
                    format!("it reads {} in place, but {}", gemm.names[index], obstacle.describe(orders[index]));
                return Err(Error::WrongPlan { reason });
            }
        }
        Ok(())
    }
}
