//! Tensors with NaN all around them, and between their elements.

use super::Failure;
use crate::device::{Device, Tensor};
use crate::{DType, Element, Order, rounding};

/// The fill byte. Repeated, it is a NaN in every float type, and differs from the NaN that arithmetic produces.
pub(super) const POISON: u8 = 0xFF;
/// More than a row of any tile.
const GUARD_BYTES: usize = 2048;
const CHUNK_BYTES: usize = 16;
/// Stands for an element that gets no value, and so is NaN unless it shares its address with another.
pub(super) const BLANK: u64 = u64::MAX;

/// How a matrix's lines (its rows if row-major, or else its columns) are spaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spacing {
    /// Each line starts at a multiple of 16 bytes.
    Aligned { extra_chunks: usize },
    /// There is no padding between lines.
    Dense,
    /// An arbitrary start offset, element stride and gap between lines, all in elements.
    Scattered { offset: usize, step: usize, gap: usize },
    /// All lines alias one another, with a pitch of 0.
    Broadcast,
}

impl Spacing {
    /// For lines of `len` elements: the pitch, the element stride and the start offset.
    pub fn lines(self, dtype: DType, len: usize) -> (usize, usize, usize) {
        let chunk = CHUNK_BYTES / dtype.bytes();
        match self {
            Self::Aligned { extra_chunks } => (len.next_multiple_of(chunk) + extra_chunks * chunk, 1, 0),
            Self::Dense => (len, 1, 0),
            Self::Scattered { offset, step, gap } => (len * step + gap, step, offset),
            Self::Broadcast => (0, 1, 0),
        }
    }
}

/// How the matrices of a batch are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stacking {
    /// One after another, with `gap` elements between them.
    Apart { gap: usize },
    /// Line by line, as the heads of attention do.
    Interleaved,
    /// With a stride of 0.
    Repeated,
    /// The whole batch shares one matrix, which has no batch axis.
    Shared,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Placement {
    pub order: Order,
    pub spacing: Spacing,
    pub stacking: Stacking,
}

impl Placement {
    pub const DENSE: Self = Self { order: Order::RowMajor, spacing: Spacing::Dense, stacking: Stacking::Shared };

    /// The batch, row and column strides, and the start offset.
    fn layout(self, dtype: DType, [planes, rows, cols]: [usize; 3]) -> ([usize; 3], usize) {
        let len = if self.order == Order::RowMajor { cols } else { rows };
        let (pitch, step, offset) = self.spacing.lines(dtype, len);
        let lines = if self.order == Order::RowMajor { rows } else { cols };
        let (plane, pitch) = match self.stacking {
            Stacking::Apart { gap } => ((lines * pitch).max(len) + gap, pitch),
            Stacking::Interleaved => (pitch, planes * pitch),
            Stacking::Repeated | Stacking::Shared => (0, pitch),
        };
        (if self.order == Order::RowMajor { [plane, pitch, step] } else { [plane, step, pitch] }, offset)
    }
}

/// What a kernel may do to a matrix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Read,
    /// The kernel must write every element.
    Written,
    /// The kernel may change any element.
    Updated,
}

pub(super) struct Guarded {
    pub matrix: Tensor,
    pub name: String,
    pub role: Role,
    /// For each matrix of the batch, how many rows `role` covers (`None` for all). The others must not change.
    pub rows: Option<Vec<usize>>,
    allocation: Tensor,
    before: Vec<u8>,
}

/// Makes the tensors of one case.
pub(super) struct Maker<'a> {
    pub device: &'a Device,
    pub guards: bool,
    /// The size of the batch, if there is one.
    pub planes: Option<usize>,
}

impl Maker<'_> {
    fn planes(&self, placement: Placement) -> Option<usize> {
        self.planes.filter(|_| placement.stacking != Stacking::Shared)
    }

    /// The number of elements in the tensor that [`make`](Self::make) would create.
    pub fn count(&self, [rows, cols]: [usize; 2], placement: Placement) -> usize {
        self.planes(placement).unwrap_or(1) * rows * cols
    }

    /// Creates a matrix or a batch from the row-major bit patterns `words`. Any remaining elements are NaN.
    pub fn make(
        &self,
        (name, role): (&str, Role),
        (dtype, shape, placement): (DType, [usize; 2], Placement),
        words: impl IntoIterator<Item = u64>,
    ) -> Result<Guarded, Failure> {
        let planes = self.planes(placement);
        let (shape, skipped) = ([planes.unwrap_or(1), shape[0], shape[1]], usize::from(planes.is_none()));
        let (strides, offset) = placement.layout(dtype, shape);
        self.make_strided((name, role), dtype, (&shape[skipped..], &strides[skipped..], offset), words)
    }

    /// As [`make`](Self::make), for any shape and strides, with `offset` elements before the first.
    pub fn make_strided(
        &self,
        (name, role): (&str, Role),
        dtype: DType,
        (shape, strides, offset): (&[usize], &[usize], usize),
        words: impl IntoIterator<Item = u64>,
    ) -> Result<Guarded, Failure> {
        let size = dtype.bytes();
        let guard = if self.guards { GUARD_BYTES / size } else { 0 };
        let reach = |(size, stride): (&usize, &usize)| (size - 1) * stride;
        let span = if shape.contains(&0) { 0 } else { shape.iter().zip(strides).map(reach).sum::<usize>() + 1 };
        let mut before = vec![POISON; (2 * guard + offset + span) * size];
        for (place, word) in places(shape, strides, guard + offset).zip(words).filter(|&(_, word)| word != BLANK) {
            before[place * size..][..size].copy_from_slice(&word.to_le_bytes()[..size]);
        }
        let allocation = self.device.upload_bytes(dtype, &before, [before.len() / size])?;
        let matrix = allocation.as_strided(shape, strides, guard + offset)?;
        Ok(Guarded { matrix, name: name.to_owned(), role, rows: None, allocation, before })
    }

    /// One `f32` that is only read.
    pub fn scale(&self, value: f32) -> Result<Guarded, Failure> {
        self.make(("a scale", Role::Read), (DType::F32, [1, 1], Placement::DENSE), [value.to_word()])
    }
}

/// The indices, last axis first, of the element that is at `index` in row-major order.
fn indices(shape: &[usize], index: usize) -> impl Iterator<Item = usize> {
    shape.iter().rev().scan(index, |rest, size| Some(std::mem::replace(rest, *rest / size) % size))
}

fn places(shape: &[usize], strides: &[usize], first: usize) -> impl Iterator<Item = usize> {
    let last = shape.len() - 1;
    let start = move |line| {
        let steps = indices(&shape[..last], line).zip(strides[..last].iter().rev());
        steps.fold(first, |place, (index, stride)| place + index * stride)
    };
    let starts = (0..shape[..last].iter().product()).map(start);
    starts.flat_map(move |start| (0..shape[last]).map(move |index| start + index * strides[last]))
}

impl Guarded {
    /// The index of each element in the allocation, in row-major order.
    fn places(&self) -> impl Iterator<Item = usize> {
        let first = (self.matrix.address() - self.allocation.address()) as usize / self.matrix.dtype().bytes();
        places(self.matrix.shape(), self.matrix.strides(), first)
    }

    fn values_in(&self, bytes: &[u8]) -> Vec<f64> {
        let (dtype, size) = (self.matrix.dtype(), self.matrix.dtype().bytes());
        self.places().map(|place| rounding::widen(dtype, rounding::word(&bytes[place * size..][..size]))).collect()
    }

    /// The elements as they were made.
    pub fn initial_values(&self) -> Vec<f64> {
        self.values_in(&self.before)
    }

    /// The elements as they now are.
    pub fn final_values(&self) -> Result<Vec<f64>, Failure> {
        Ok(self.values_in(&self.allocation.to_bytes()?))
    }

    /// Turns every element into NaN, and requires that the kernel write it.
    pub fn poison(&mut self) -> Result<(), Failure> {
        self.before.fill(POISON);
        self.role = Role::Written;
        Ok(self.allocation.device().stream().fill(&self.allocation, POISON)?)
    }

    /// The element at `index` in row-major order, as in `y[3, 17]`.
    pub fn element_name(&self, index: usize) -> String {
        let mut at: Vec<_> = indices(self.matrix.shape(), index).collect();
        at.reverse();
        format!("{}{at:?}", self.name)
    }
    /// Checks that every element that had to be written was, and that no byte outside the writable elements changed.
    pub fn verify(&self) -> Result<(), Failure> {
        let Self { matrix, name, role, rows, allocation, before } = self;
        let (size, mut after) = (matrix.dtype().bytes(), allocation.to_bytes()?);
        let first = (matrix.address() - allocation.address()) as usize / size;
        if *role != Role::Read {
            let is_covered = |&(index, _): &(usize, usize)| {
                rows.as_ref().is_none_or(|rows| {
                    let [_, height, width] = matrix.extents();
                    index / width % height < rows[index / width / height]
                })
            };
            for (index, place) in self.places().enumerate().filter(is_covered) {
                let (now, then) = (&mut after[place * size..][..size], &before[place * size..][..size]);
                if *role == Role::Written && now == then {
                    return Err(format!("{} was never written", self.element_name(index)).into());
                }
                now.copy_from_slice(then);
            }
        }
        if after == *before {
            return Ok(());
        }
        let place = after.iter().zip(before).take_while(|(now, then)| now == then).count() / size;
        let (distance, bits) = (place as i64 - first as i64, rounding::word(&after[place * size..][..size]));
        Err(format!("stray write of {bits:#x}, {distance} elements after the first element of {name}").into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missed_and_stray_writes_are_noticed() {
        let (device, spacing) = (Device::simulator(), Spacing::Aligned { extra_chunks: 0 });
        let layout = (DType::F32, [2, 3], Placement { spacing, ..Placement::DENSE });
        let verdict = |role, written: &[usize]| {
            let guarded = Maker { device: &device, guards: true, planes: None }.make(("D", role), layout, []).unwrap();
            for &offset in written {
                guarded.matrix.as_strided([1], [1], offset).unwrap().typed().unwrap().write(&[1f32]).unwrap();
            }
            guarded.verify().map_err(|failure| failure.to_string())
        };
        assert_eq!(verdict(Role::Written, &[0, 1, 2, 4, 5, 6]), Ok(()));
        assert_eq!(verdict(Role::Written, &[0, 1, 2, 4, 6]), Err("D[1, 1] was never written".to_owned()));
        assert!(verdict(Role::Updated, &[3]).unwrap_err().contains("3 elements after"));
        assert!(verdict(Role::Updated, &[100]).unwrap_err().contains("100 elements after"));
        assert!(verdict(Role::Read, &[0]).is_err());
    }

    #[test]
    fn a_write_to_a_masked_row_is_noticed() {
        let (device, placement) =
            (Device::simulator(), Placement { stacking: Stacking::Apart { gap: 0 }, ..Placement::DENSE });
        let maker = Maker { device: &device, guards: true, planes: Some(2) };
        let mut guarded = maker.make(("D", Role::Written), (DType::F32, [2, 1], placement), []).unwrap();
        guarded.rows = Some(vec![2, 1]);
        for (written, is_right) in [(2, false), (3, true), (4, false)] {
            guarded.matrix.as_strided([written], [1], 0).unwrap().typed().unwrap().write(&vec![1f32; written]).unwrap();
            assert_eq!(guarded.verify().is_ok(), is_right, "{written} elements");
        }
    }
}
