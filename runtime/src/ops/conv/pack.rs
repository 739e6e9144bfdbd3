//! Copies x or dy into workspace when TMA cannot read it in place.

use tilewright_dsl::Divisor;
use tilewright_kernels::pack::{CHUNK_BYTES, THREADS, Walk, pack_images};

use super::images::{Access, Images};
use super::problem::Shape;
use crate::device::{Device, Stream, Tensor};
use crate::error::Result;
use crate::launch::{AnyKernel, Grid, Value};
use crate::select::cost::conv::Packing;
use crate::{DType, ImageLayout};

/// A dense copy of x or dy, whose innermost axis is padded to a multiple of [`CHUNK_BYTES`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Pack {
    pub layout: ImageLayout,
    /// The copy's N, H, W and C.
    pub sizes: [usize; 4],
    pub element_bytes: usize,
    /// How the source tensor can be read.
    pub access: Access,
    /// The convolution's original shape, if the copy folds x (space-to-depth).
    pub folded: Option<Shape>,
}

/// The packing kernel for loads of 1, 2, 4 and 8 bytes, each without folding and with it.
pub(super) fn kernels() -> [[&'static AnyKernel; 2]; 4] {
    macro_rules! table {
        ($($load:ty),*) => { [$([AnyKernel::of::<pack_images<$load, 0>>(), AnyKernel::of::<pack_images<$load, 1>>()]),*] };
    }
    table!(u8, u16, u32, u64)
}

impl Pack {
    fn line_bytes(&self) -> usize {
        self.layout.arrange(self.sizes)[3] * self.element_bytes
    }

    fn chunks(&self) -> usize {
        self.line_bytes().div_ceil(CHUNK_BYTES as usize)
    }

    fn lines(&self) -> usize {
        self.layout.arrange(self.sizes)[..3].iter().fold(1, |lines, &size| size.saturating_mul(lines))
    }

    /// Whether the number of chunks, and the bytes of one line, fit the kernel's 31-bit indices.
    pub fn is_possible(&self) -> bool {
        self.lines().saturating_mul(self.chunks().next_multiple_of(2)) < (1 << 31) - THREADS as usize
            && self.line_bytes() < 1 << 31
    }

    /// The workspace bytes, rounded up to an L2 cache line so that the next copy is aligned.
    pub fn bytes(&self) -> usize {
        (self.lines() * self.chunks() * CHUNK_BYTES as usize).next_multiple_of(128)
    }

    pub fn packing(&self) -> Packing {
        let (bytes, size) = (self.bytes() as f64, self.element_bytes);
        let source_line_bytes = self.folded.map_or(self.line_bytes(), |shape| shape.channels[0] as usize * size);
        let (load_bytes, scattered) = match self.access {
            Access::Gathered { gap_bytes } => (size, f64::from(gap_bytes) / f64::from(Access::FAR_BYTES)),
            _ => (1 << source_line_bytes.trailing_zeros().min(3), 0.0),
        };
        let scattered_loads = scattered * self.lines() as f64 * (self.line_bytes() / size) as f64;
        Packing { bytes, loads: bytes / load_bytes as f64, folds: self.folded.is_some(), scattered_loads }
    }

    pub fn describe(&self, name: &str) -> String {
        let (layout, bytes) = (self.layout, self.bytes());
        let cause = match self.folded {
            Some(_) => "with each stride's pixels folded into its channels, which are too few to fill a tile",
            None => {
                "as TMA needs the innermost axis contiguous, and the address and other strides in multiples of 16 bytes"
            }
        };
        format!("{name} is copied to {layout} ({bytes} bytes), {cause}")
    }

    /// The widest load, up to 8 bytes, that the address, strides and line length of `from` allow.
    fn granule_bytes(&self, from: &Images) -> u64 {
        let (sizes, [outer, down, across, inner]) =
            (self.layout.arrange(from.sizes), self.layout.arrange(from.strides_bytes));
        if sizes[3] > 1 && inner != self.element_bytes as u64 {
            return self.element_bytes as u64;
        }
        1 << (from.address | outer | down | across | (sizes[3] * self.element_bytes) as u64 | 8).trailing_zeros()
    }

    /// The arguments that copy `source`, which `from` describes, to `offset_bytes` in `workspace`, and the resulting copy.
    fn copy(&self, source: &Tensor, from: &Images, workspace: &Tensor, offset_bytes: usize) -> Result<(Copy, Images)> {
        let (chunks, granule_bytes) = (self.chunks(), self.granule_bytes(from) as usize);
        let [outer, height, width, _] = self.layout.arrange(self.sizes).map(|size| size as u32);
        let (mut shape, strides_bytes) = (self.layout.arrange(from.sizes), self.layout.arrange(from.strides_bytes));
        let mut strides = strides_bytes.map(|bytes| bytes as usize / granule_bytes);
        (shape[3], strides[3]) =
            (shape[3] * self.element_bytes / granule_bytes, strides_bytes[3] as usize / self.element_bytes);
        // If lines are strided, threads that are neighbours along W coalesce better. Two chunks still fill a sector.
        let near = if strides[3] == 1 { chunks } else { chunks.min(2) };
        let walk = Walk {
            counts: [near as u32, width, height, outer].map(Divisor::new),
            granules: (self.line_bytes() / granule_bytes) as u32,
            pixel_granules: Divisor::new((from.sizes[3] * self.element_bytes / granule_bytes) as u32),
            phases: Divisor::new(self.folded.map_or(1, |shape| shape.phases()[0])),
            stride: self.folded.map_or([1; 2], |shape| shape.stride),
            padding: self.folded.map_or([0; 2], |shape| shape.padding),
            blocks: ((self.lines() * chunks.next_multiple_of(near)) as u32).div_ceil(THREADS),
        };
        let (size, words) = (granule_bytes.ilog2() as usize, chunks * CHUNK_BYTES as usize / size_of::<u64>());
        let copy = Copy {
            kernel: self.kernel(from),
            from: source.reinterpret([DType::U8, DType::U16, DType::U32, DType::U64][size], shape, strides, 0)?,
            to: workspace.reinterpret(DType::U64, [self.lines(), words], [words, 1], offset_bytes)?,
            walk,
        };
        let across = (chunks * CHUNK_BYTES as usize) as u64;
        let down = across * u64::from(width);
        let strides_bytes = self.layout.to_nhwc([down * u64::from(height), down, across, self.element_bytes as u64]);
        let images = Images { address: copy.to.address(), dtype: from.dtype, sizes: self.sizes, strides_bytes };
        Ok((copy, images))
    }

    /// Loads the kernel that will copy `from`.
    pub fn load(&self, device: &Device, from: &Images) -> Result<()> {
        self.kernel(from).load_all(device)
    }

    fn kernel(&self, from: &Images) -> &'static AnyKernel {
        kernels()[self.granule_bytes(from).ilog2() as usize][usize::from(self.folded.is_some())]
    }
}

/// The kernel and the arguments of one copy.
struct Copy {
    kernel: &'static AnyKernel,
    from: Tensor,
    to: Tensor,
    walk: Walk,
}

/// Queues the copies of x and dy, one after the other from `offset_bytes` in `workspace`. Two copies that use the same
/// kernel share a launch.
///
/// Returns x and dy as the wgrad kernel reads them: the copy where there is one, and otherwise the original.
pub(super) fn queue(
    stream: &Stream,
    packs: &[Option<Pack>; 2],
    (sources, mut operands): ([&Tensor; 2], [Images; 2]),
    workspace: &Tensor,
    mut offset_bytes: usize,
) -> Result<[Images; 2]> {
    let mut copies = Vec::new();
    for ((images, source), pack) in operands.iter_mut().zip(sources).zip(packs) {
        let Some(pack) = pack else { continue };
        let copy;
        (copy, *images) = pack.copy(source, images, workspace, offset_bytes)?;
        copies.push(copy);
        offset_bytes += pack.bytes();
    }
    for together in copies.chunk_by(|first, second| first.kernel.name == second.kernel.name) {
        let (first, second) = (&together[0], together.get(1));
        let values = [
            (&first.from).into(),
            (&first.to).into(),
            Value::Data(&first.walk),
            second.map(|copy| &copy.from).into(),
            second.map(|copy| &copy.to).into(),
            Value::Data(&second.unwrap_or(first).walk),
        ];
        let grid = Grid::new([together.iter().map(|copy| copy.walk.blocks).sum()], [THREADS]);
        first.kernel.run(stream, Some(grid), &values)?;
    }
    Ok(operands)
}
