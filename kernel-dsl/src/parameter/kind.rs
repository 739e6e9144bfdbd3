//! The types of kernel parameters as values, which the runtime checks arguments against.

use crate::data::Schema;
use crate::descriptor::Order;
use crate::element::DType;

/// A kernel parameter's type as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A number.
    Scalar(DType),
    /// A `bool`.
    Flag,
    /// A struct, an enum or an array: any other [`Data`](crate::data::Data).
    Data(&'static Schema),
    /// A strided tensor, such as a [`Matrix`](crate::region::Matrix) or a [`View`](crate::view::View).
    Tensor(DType, Extent, Access),
    /// An `Option` of a tensor of this kind.
    Optional(&'static Kind),
    /// `&[T]`.
    Slice(DType),
    /// [`DisjointSlice`](crate::DisjointSlice).
    DisjointSlice(DType),
    /// `*const T` or `*mut T`.
    Pointer(DType),
    /// [`Lhs`](crate::tile::Lhs).
    Lhs(DType, Order),
    /// [`Rhs`](crate::tile::Rhs).
    Rhs(DType, Order),
    /// [`Gathered`](crate::tile::Gathered) or [`Im2col`](crate::tile::Im2col).
    Indirect(DType, Order, Indirection),
    /// [`Output`](crate::tile::Output).
    Output,
    /// [`Scale`](crate::epilogue::Scale).
    Scale,
    /// [`PerRow`](crate::epilogue::PerRow).
    PerRow(DType),
    /// [`PerColumn`](crate::epilogue::PerColumn).
    PerColumn(DType),
    /// [`AbsMax`](crate::epilogue::AbsMax).
    AbsMax,
    /// [`Spread`](crate::epilogue::Spread).
    Spread,
    /// [`Panels`](crate::chain::Panels).
    Panels(DType),
    /// [`PanelsMut`](crate::chain::PanelsMut), with the columns of its tiles.
    PanelsMut(DType, u16),
    /// [`Sequences`](crate::chain::Sequences).
    Sequences,
    /// What a [`Block`](crate::tile::Block) learns from its launch.
    #[doc(hidden)]
    Partition,
    /// How a launch divides its output into rows or tiles.
    #[doc(hidden)]
    Division,
    /// [`Groups`](crate::tile::Groups).
    Groups,
    /// [`Packed`](crate::Packed), with its size in 64-bit words.
    Packed(u16),
    /// An operand of a convolution.
    #[doc(hidden)]
    Images,
    /// Quantised weights.
    #[doc(hidden)]
    Weights,
}

/// Which operand a [`Kind::Indirect`] is, and how its lines are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Indirection {
    /// An A whose lines an index tensor chooses.
    GatheredLhs,
    /// A B whose lines an index tensor chooses.
    GatheredRhs,
    /// An A that is the im2col matrix of some images.
    Im2col,
}

/// What fixes the shape of a [`Kind::Tensor`]. All but `Free` refer to the output of a kernel over rows or tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Extent {
    /// It has the output's shape. An input may broadcast to that shape.
    Matrix,
    /// It has the output's shape, with the last two axes swapped.
    Transposed,
    /// It has the output's shape, with half the columns.
    HalfWide,
    /// It has the output's shape, with twice the columns.
    DoubleWide,
    /// It has one value for each row of each region.
    PerRow,
    /// It has one value for each column of each region.
    PerColumn,
    /// It has any number of rows, each as long as the output's.
    Table,
    /// It has any shape, of at most this many axes.
    Free(u8),
}

/// What a kernel does to a [`Kind::Tensor`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Access {
    /// It only reads the tensor.
    Read,
    /// It writes the tensor, and may read it first.
    Write,
    /// It updates the tensor with atomics.
    Atomic,
}

impl Kind {
    /// Whether it has a tensor map.
    #[doc(hidden)]
    pub const fn is_mapped(self) -> bool {
        matches!(self, Self::Lhs(..) | Self::Rhs(..) | Self::Output | Self::Images | Self::Panels(_))
    }

    /// The number of 64-bit words that the parameter takes, not counting a tensor map.
    #[doc(hidden)]
    #[inline(always)]
    pub const fn words(self) -> usize {
        // A recursive function would not be inlined, and offsets into the parameters would then not be constants.
        match self.given() {
            Self::Data(schema) => schema.halves().div_ceil(2),
            Self::Tensor(_, Extent::Free(rank), _) => 1 + 2 * rank as usize,
            Self::Tensor(_, Extent::Table, _) => 4,
            Self::Tensor(..) => 6,
            Self::Division => 14,
            Self::Flag | Self::Scalar(_) | Self::Pointer(_) | Self::Scale | Self::AbsMax => 1,
            Self::Lhs(..) | Self::Rhs(..) | Self::Sequences => 2,
            Self::Indirect(_, _, Indirection::Im2col) => 14,
            Self::Indirect(..) => 4,
            Self::Slice(_) | Self::DisjointSlice(_) | Self::PerRow(_) | Self::PerColumn(_) => 2,
            Self::Partition => 20,
            Self::Weights => 3,
            Self::Groups | Self::Spread | Self::PanelsMut(..) => 4,
            Self::Output => 6,
            Self::Packed(words) => words as usize,
            Self::Panels(_) => 1,
            Self::Images | Self::Optional(_) => 0,
        }
    }

    /// For an indirect operand, the kind of the matrix that it stands for. Any other kind is itself.
    #[doc(hidden)]
    pub const fn direct(self) -> Self {
        match self {
            Self::Indirect(dtype, order, Indirection::GatheredRhs) => Self::Rhs(dtype, order),
            Self::Indirect(dtype, order, _) => Self::Lhs(dtype, order),
            _ => self,
        }
    }

    /// The kind of an optional parameter when it is given, and any other kind itself.
    #[inline(always)]
    pub const fn given(self) -> Self {
        if let Self::Optional(kind) = self { *kind } else { self }
    }
}
