//! How a product will be computed.

use tilewright_dsl::tile::Partition;

use super::repack;
use super::select::Choice;
use crate::cost::Workload;
use crate::kernel::{Lines, Obstacle};
use crate::{DType, Device, Error, Function, GemmVariant, Order, Result, Tensor};

/// A chosen and loaded variant, and what must be copied for it.
///
/// It holds no addresses. It launches on any stream of its device, with any tensors of the same shapes and types, so
/// long as an operand that it reads in place keeps its layout and its 16-byte alignment.
#[derive(Clone, Debug)]
pub struct GemmPlan {
    pub(super) variant: &'static GemmVariant,
    pub(super) function: Function,
    pub(super) partition: Partition,
    /// Whether the kernel computes Dᵀ = Bᵀ Aᵀ.
    pub(super) transposed: bool,
    /// Of A and B.
    pub(super) copies: [Option<Repack>; 2],
    /// Why D is stored without TMA, if it is.
    strided_store: Option<Obstacle>,
    /// The batch, M, N and K, and the types of A, B and D.
    signature: ([usize; 4], [DType; 3]),
}

/// The copy of an operand into workspace.
#[derive(Clone, Copy, Debug)]
pub(super) struct Repack {
    pub order: Order,
    pub bytes: usize,
    cause: Obstacle,
}

fn signature([a, b, d]: [&Tensor; 3]) -> ([usize; 4], [DType; 3]) {
    let [planes, m, n] = d.extents();
    ([planes, m, n, a.extents()[2]], [a.dtype(), b.dtype(), d.dtype()])
}

/// The layouts that a variant wants of A, B and D, as the caller sees them.
pub(super) fn orders(variant: &GemmVariant, transposed: bool) -> [Order; 3] {
    let flipped = |order| if order == Order::RowMajor { Order::ColMajor } else { Order::RowMajor };
    let (lhs, rhs) = variant.layouts;
    if transposed { [rhs, lhs, Order::RowMajor].map(flipped) } else { [lhs, rhs, Order::RowMajor] }
}

impl GemmPlan {
    pub(super) fn new(device: &Device, choice: Choice<'static>, matrices: [&Tensor; 3]) -> Result<Self> {
        let Choice { variant, transposed, split } = choice;
        let function = device.function(variant.compiled.ok_or(Error::NotCompiled { kernel: variant.name })?)?;
        let (orders, d) = (orders(variant, transposed), matrices[2]);
        let mut copies = [None; 2];
        for ((copy, matrix), order) in copies.iter_mut().zip(matrices).zip(orders) {
            if let (Err(cause), false) = (Lines::of(matrix, order), d.is_empty()) {
                repack::load(device, matrix)?;
                *copy = Some(Repack { order, bytes: repack::bytes(matrix, order), cause });
            }
        }
        let strided_store = Lines::of_output(d, orders[2]).err().filter(|_| !variant.tile.is_portable());
        let ([planes, m, n, k], [input, _, output]) = signature(matrices);
        let mut workload = Workload::new(variant.tile, if transposed { [n, m, k] } else { [m, n, k] }, [input, output]);
        workload.planes = planes;
        let partition = workload.partition(function.resident_clusters(variant.tile), split)?;
        Ok(Self { variant, function, partition, transposed, copies, strided_store, signature: signature(matrices) })
    }

    /// The variant that it launches.
    pub fn variant(&self) -> &'static GemmVariant {
        self.variant
    }

    /// The parts along K into which it cuts the tiles of the last wave, or 1.
    pub fn split(&self) -> u32 {
        self.partition.shares.parts
    }

    /// The scratch memory that a launch takes from its stream. See [`crate::Stream::reserve_workspace`].
    pub fn workspace_bytes(&self) -> usize {
        let partials = self.partition.shares.partial_bytes(self.variant.tile);
        self.copies.iter().flatten().fold(partials, |total, copy| total.saturating_add(copy.bytes))
    }

    /// Each departure from the direct path, with its cause, in words.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.transposed {
            notes.push("the operands are swapped: the kernel computes the transposed product".to_owned());
        }
        for (name, copy) in ["A", "B"].into_iter().zip(self.copies) {
            notes.extend(copy.map(|Repack { order, bytes, cause }| {
                format!("{name} is first copied into {bytes} bytes of workspace, as {}", cause.describe(order))
            }));
        }
        let order = orders(self.variant, self.transposed)[2];
        let slower = |cause: Obstacle| format!("D is stored by a slower path, as {}", cause.describe(order));
        notes.extend(self.strided_store.map(slower));
        notes
    }

    /// Refuses matrices that are unlike those it was made for.
    pub(super) fn check(&self, matrices: [&Tensor; 3]) -> Result<()> {
        if signature(matrices) != self.signature {
            let describe = |([planes, m, n, k], [a, b, d]): ([usize; 4], [DType; 3])| {
                let batch = if planes == 1 { String::new() } else { format!("a batch of {planes} of ") };
                format!("{batch}{m}x{n}x{k}, {a} x {b} to {d}")
            };
            let reason = format!("it is for {}, not {}", describe(self.signature), describe(signature(matrices)));
            return Err(Error::WrongPlan { reason });
        }
        for ((copy, matrix), name) in self.copies.iter().zip(matrices).zip(["A", "B"]) {
            if copy.is_some_and(|copy| repack::bytes(matrix, copy.order) > copy.bytes) {
                let reason = format!("it has room to copy one {name} for the whole batch, not one for each product");
                return Err(Error::WrongPlan { reason });
            }
        }
        let orders = orders(self.variant, self.transposed);
        for index in (0..2).filter(|&index| self.copies[index].is_none() && !matrices[2].is_empty()) {
            if let Err(obstacle) = Lines::of(matrices[index], orders[index]) {
                let reason =
                    format!("it reads {} in place, but {}", ["A", "B"][index], obstacle.describe(orders[index]));
                return Err(Error::WrongPlan { reason });
            }
        }
        Ok(())
    }
}
