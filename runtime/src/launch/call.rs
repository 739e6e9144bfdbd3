//! A kernel's parameters with their arguments, and the checks that make a launch sound.

use tilewright_dsl::data::Schema;
use tilewright_dsl::descriptor::RegionSpec;
use tilewright_dsl::parameter::{Access, Extent, Format, Kind};

use super::argument::{MAX_ARGUMENTS, Value};
use super::blocks::Blocks;
use super::broadcast;
use super::grid::MAX_EXTENT;
use super::groups::Grouping;
use super::matrix::Lines;
use super::overlap::{may_overlap, overlaps_itself};
use super::strided::padded_shape;
use super::tiled_scales::TiledScales;
use crate::device::Tensor;
use crate::error::{Error, Result};
use crate::{DType, Order};

/// A `gemm!` takes five arguments ahead of its epilogue's, and a `grouped_gemm!` one more after them.
pub(super) const CAPACITY: usize = MAX_ARGUMENTS + 6;

/// The arguments of one launch. It lives on the stack.
pub(crate) struct Call<'a> {
    /// The kernel's name in error messages.
    pub kernel: &'static str,
    /// The names of the first parameters in error messages. Later ones are numbered from 1.
    names: &'static [&'static str],
    pairs: [(Kind, Value<'a>); CAPACITY],
    len: usize,
    /// Whether the matrices are swapped to compute Dᵀ = Bᵀ Aᵀ. Broadcast operands stay as the caller gave them.
    pub swapped: bool,
    pub(super) groups: Option<Grouping<'a>>,
    /// The block scales of the kernel's A and B, after any swap. They are encoded just before any groups.
    pub blocks: Option<[Blocks<'a>; 2]>,
    pub tiled_scales: Option<[&'a TiledScales; 2]>,
    /// The region of a strip epilogue. The `Output` then gives only the product's shape, and is not written.
    pub strip: Option<RegionSpec>,
}

impl<'a> Call<'a> {
    #[inline]
    pub fn new(kernel: &'static str, names: &'static [&'static str]) -> Self {
        Self {
            kernel,
            names,
            pairs: [(Kind::Scale, Value::Absent); CAPACITY],
            len: 0,
            swapped: false,
            groups: None,
            blocks: None,
            tiled_scales: None,
            strip: None,
        }
    }

    #[inline]
    pub fn extend(&mut self, kinds: &[Kind], values: &[Value<'a>]) {
        for (&kind, &value) in kinds.iter().zip(values) {
            self.pairs[self.len] = match (kind, value) {
                (Kind::Optional(&given), Value::Tensor(_)) => (given, value),
                pair => pair,
            };
            self.len += 1;
        }
    }

    /// Adds the groups, which are a kernel's last parameter.
    #[inline]
    pub fn add_groups(&mut self, groups: Grouping<'a>) {
        self.extend(&[Kind::Groups], &[Value::Tensor(groups.sizes)]);
        self.groups = Some(groups);
    }

    pub(super) fn pairs(&self) -> &[(Kind, Value<'a>)] {
        &self.pairs[..self.len]
    }

    /// Each tensor argument. An indirect matrix appears as its outline, with the kind of the operand that it stands for.
    pub fn tensors(&self) -> impl Iterator<Item = (usize, Kind, &'a Tensor)> {
        self.pairs().iter().enumerate().filter_map(|(index, &(kind, value))| match value {
            Value::Tensor(tensor) => Some((index, kind, tensor)),
            Value::Indirect(matrix) => Some((index, kind.direct(), &matrix.outline)),
            _ => None,
        })
    }

    /// The tensors that the indirect matrices are read from.
    pub(super) fn sources(&self) -> impl Iterator<Item = (usize, &'a Tensor)> {
        let matrices = self.pairs().iter().enumerate().filter_map(|(index, &(_, value))| match value {
            Value::Indirect(matrix) => Some((index, matrix)),
            _ => None,
        });
        matrices.flat_map(|(index, matrix)| matrix.tensors().map(move |tensor| (index, tensor)))
    }

    /// The first output, whose shape is the problem's.
    #[inline]
    pub(super) fn output(&self) -> Option<(usize, &'a Tensor)> {
        self.tensors().find(|(_, kind, _)| matches!(kind, Kind::Output)).map(|(index, _, tensor)| (index, tensor))
    }

    pub fn name(&self, index: usize) -> String {
        if self.pairs[index].0 == Kind::Groups {
            return "the list of sizes".to_owned();
        }
        self.names.get(index).map_or_else(|| format!("argument {}", index + 1 - self.names.len()), |&name| name.into())
    }

    #[cold]
    pub(super) fn refuse(&self, index: usize, reason: String) -> Error {
        Error::BadArgument { kernel: self.kernel, argument: self.name(index), reason }
    }

    /// Checks everything but the layouts of operands, which a caller may yet repack.
    pub fn check(&self) -> Result<()> {
        self.check_each()?;
        self.check_shapes()?;
        if let Some((region, (source, product))) = self.strip.zip(self.output()) {
            self.check_beside(region, (source, product, padded_shape(product)))?;
        }
        self.check_overlap()
    }

    #[inline]
    pub(super) fn check_each(&self) -> Result<()> {
        self.accessed().try_for_each(|(index, kind, tensor)| self.check_alone(index, kind, tensor))
    }

    /// The tensors whose memory the kernel may access.
    fn accessed(&self) -> impl Iterator<Item = (usize, Kind, &'a Tensor)> {
        self.tensors().filter(|&(_, kind, _)| self.strip.is_none() || !matches!(kind, Kind::Output))
    }

    fn check_alone(&self, index: usize, kind: Kind, tensor: &Tensor) -> Result<()> {
        let (found, shape, strides) = (tensor.dtype(), tensor.shape(), tensor.strides());
        let is_matrix =
            matches!(kind, Kind::Lhs(..) | Kind::Rhs(..) | Kind::Output | Kind::Panels(_) | Kind::PanelsMut(..));
        let reason = match (kind, element(kind)) {
            (_, Some(wanted)) if wanted != found => format!("holds {found}, but must hold {wanted}"),
            (Kind::Output, _) if Format::of(found).is_none() => {
                format!("holds {found}, but an output holds f32, f16, bf16, e4m3 or e5m2")
            }
            _ if is_matrix && !matches!(shape.len(), 2 | 3) => {
                format!("has shape {shape:?}, but must be a matrix, or a batch of them with three axes; reshape it")
            }
            (Kind::Tensor(_, Extent::Free(rank), _), _) if shape.len() > rank.into() => {
                format!("has shape {shape:?}, but the kernel takes at most {rank} axes; reshape it")
            }
            _ if (is_matrix || matches!(kind, Kind::Tensor(..))) && shape.iter().any(|&size| size > MAX_EXTENT) => {
                let what = format!("{} of shape {shape:?}", self.name(index));
                return Err(Error::TooLarge { what, limit: format!("{MAX_EXTENT} along an axis") });
            }
            (Kind::Output | Kind::PanelsMut(..) | Kind::Tensor(_, _, Access::Write | Access::Atomic), _)
                if overlaps_itself(tensor) =>
            {
                format!(
                    "is written, but with shape {shape:?} and strides {strides:?} some elements may share an address"
                )
            }
            (Kind::PanelsMut(..), _)
                if !tensor.extents()[2].is_multiple_of(8) || Lines::of(tensor, Order::RowMajor).is_err() =>
            {
                format!(
                    "has shape {shape:?} and strides {strides:?}, but its rows must be contiguous, 16-byte aligned and a multiple of 8 long"
                )
            }
            (Kind::Sequences, _) if !matches!(shape, [2..=MAX_EXTENT]) || !tensor.is_row_major() => {
                format!(
                    "has shape {shape:?} and strides {strides:?}, but must be a contiguous vector of at least two offsets"
                )
            }
            (Kind::Panels(_), _) if tensor.is_empty() || tensor.distinct_planes() != tensor.extents()[0] => {
                format!("has shape {shape:?} and strides {strides:?}, but must not be empty or repeat a matrix")
            }
            (Kind::Scale | Kind::AbsMax, _) if tensor.len() != 1 => {
                format!("has shape {shape:?}, but must be a single value")
            }
            (Kind::Slice(_) | Kind::DisjointSlice(_) | Kind::PerRow(_) | Kind::PerColumn(_), _)
                if !tensor.is_row_major() =>
            {
                format!("has shape {shape:?} and strides {strides:?}, but must be contiguous and row-major")
            }
            _ => return Ok(()),
        };
        Err(self.refuse(index, reason))
    }

    /// Checks that all matrices and vectors agree on M, N and the batch size, and each pair of operands on its K.
    fn check_shapes(&self) -> Result<()> {
        // M, N and K, each with the argument that first gave it.
        let mut sizes: [Option<(usize, usize, &Tensor)>; 3] = [None; 3];
        let output = self.output();
        let (has_output, mut pairing) = (output.is_some(), Pairing::default());
        // Groups are a batch, even where their rows lie in one matrix.
        let batch = self.groups.map(|groups| groups.count()).or(output.map(|(_, output)| output.extents()[0]));
        for (index, kind, tensor) in self.tensors() {
            let extents = tensor.extents();
            if let (Kind::Lhs(..) | Kind::Rhs(..) | Kind::Output, Some(output)) = (kind, output)
                && extents[0] != output.1.extents()[0]
                && (matches!(kind, Kind::Output) || (extents[0] != 1 && Some(extents[0]) != batch))
            {
                return Err(self.refuse_batch((index, tensor), output));
            }
            if pairing.starts_a_pair(kind) {
                sizes[2] = None;
            }
            let (axes, given): (&[usize], &[usize]) = match kind {
                Kind::Lhs(..) => (&[0, 2], &extents[1..]),
                Kind::Rhs(..) => (&[2, 1], &extents[1..]),
                Kind::Output => (&[0, 1], &extents[1..]),
                Kind::Spread => match broadcast::fault(tensor, output.map(|(_, output)| output).zip(batch)) {
                    Some(reason) => return Err(self.refuse(index, reason)),
                    None => continue,
                },
                Kind::PerRow(_) | Kind::PerColumn(_) if self.strip.is_some() => continue,
                Kind::PerRow(_) | Kind::PerColumn(_) if !has_output && tensor.is_empty() => {
                    return Err(self.refuse(index, "is empty, but must have a value to read".to_owned()));
                }
                Kind::PerRow(_) => (&[0], &[tensor.len()]),
                Kind::PerColumn(_) => (&[1], &[tensor.len()]),
                _ => continue,
            };
            for (&axis, &size) in axes.iter().zip(given) {
                let (known, source, other) = *sizes[axis].get_or_insert((size, index, tensor));
                if known != size {
                    let (letter, source) = (["M", "N", "K"][axis], self.name(source));
                    let reason = format!(
                        "has shape {:?}, so {letter} = {size}, but {source} has shape {:?}, so {letter} = {known}; a \
                         GEMM multiplies [M, K] by [K, N] to give [M, N], and `t()` transposes a view",
                        tensor.shape(),
                        other.shape(),
                    );
                    return Err(self.refuse(index, reason));
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn refuse_batch(&self, (index, tensor): (usize, &Tensor), (source, output): (usize, &Tensor)) -> Error {
        let reason = format!(
            "has shape {:?}, so the batch is {}, but {} has shape {:?}, so the batch is {}; an operand's batch \
             size must be the output's, or 1 to broadcast",
            tensor.shape(),
            tensor.extents()[0],
            self.name(source),
            output.shape(),
            output.extents()[0],
        );
        self.refuse(index, reason)
    }

    /// Refuses a written argument that may overlap another. Raw pointers are exempt, as using them is `unsafe`.
    pub(super) fn check_overlap(&self) -> Result<()> {
        for (index, written_kind, written) in self.accessed().filter(|&(_, kind, _)| is_written(kind)) {
            let mut others =
                self.accessed().filter(|&(other, kind, _)| other != index && !matches!(kind, Kind::Pointer(_)));
            // Two devices can have the same addresses; the stream refuses to mix them.
            let clashes = |tensor: &Tensor| may_overlap(written, tensor) && tensor.device() == written.device();
            let is_updated = |kind, tensor: &Tensor| match (kind, written_kind) {
                (Kind::Spread, _) => {
                    self.output().is_some_and(|(first, _)| first == index) && broadcast::is_in_place(tensor, written)
                }
                // Each element is then read and written by the one region that owns it.
                (
                    Kind::Tensor(read, extent @ (Extent::Matrix | Extent::DoubleWide), Access::Read),
                    Kind::Tensor(dtype, same, _),
                ) if extent == same => {
                    (read, tensor.address(), tensor.shape(), tensor.strides())
                        == (dtype, written.address(), written.shape(), written.strides())
                }
                _ => false,
            };
            let direct = others.find(|&(_, kind, tensor)| clashes(tensor) && !is_updated(kind, tensor));
            let indirect = || self.sources().find(|(_, tensor)| clashes(tensor)).map(|(other, _)| other);
            if let Some(other) = direct.map(|(other, ..)| other).or_else(indirect) {
                return Err(Error::Overlap { kernel: self.kernel, written: self.name(index), other: self.name(other) });
            }
        }
        Ok(())
    }
}

/// Divides a kernel's operands, in order, into sets that share a K: each `Lhs` with the `Rhs`s that follow it.
#[derive(Default)]
pub(crate) struct Pairing {
    has_lhs: bool,
    /// Whether the latest operand was an `Rhs` that came after an `Lhs`.
    is_closed: bool,
}

impl Pairing {
    /// Takes the next parameter, and returns whether it is an operand with a K of its own.
    #[inline]
    pub fn starts_a_pair(&mut self, kind: Kind) -> bool {
        match kind {
            Kind::Lhs(..) => {
                self.has_lhs = true;
                std::mem::take(&mut self.is_closed)
            }
            Kind::Rhs(..) => {
                self.is_closed = self.has_lhs;
                false
            }
            _ => false,
        }
    }
}

pub(crate) fn is_written(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::DisjointSlice(_)
            | Kind::Output
            | Kind::PanelsMut(..)
            | Kind::AbsMax
            | Kind::Tensor(_, _, Access::Write | Access::Atomic)
    )
}

/// The one element type that a parameter takes, if it has one.
pub(crate) fn element(kind: Kind) -> Option<DType> {
    match kind {
        Kind::Scalar(dtype) | Kind::Slice(dtype) | Kind::DisjointSlice(dtype) | Kind::Pointer(dtype) => Some(dtype),
        Kind::Lhs(dtype, _) | Kind::Rhs(dtype, _) | Kind::PerRow(dtype) | Kind::PerColumn(dtype) => Some(dtype),
        Kind::Tensor(dtype, ..) => Some(dtype),
        Kind::Groups | Kind::Sequences => Some(DType::I32),
        Kind::Panels(dtype) | Kind::PanelsMut(dtype, _) => Some(dtype),
        Kind::Scale | Kind::AbsMax => Some(DType::F32),
        _ => None,
    }
}

/// The structure of a parameter that is passed by value.
pub(crate) fn schema_of(kind: Kind) -> Option<Schema> {
    match kind {
        Kind::Scalar(dtype) => Some(Schema::Number(dtype)),
        Kind::Flag => Some(Schema::Flag),
        Kind::Data(&schema) => Some(schema),
        _ => None,
    }
}
