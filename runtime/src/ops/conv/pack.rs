//! Copies x or dy into workspace when TMA cannot read it in place.

use tilewright_dsl::parameter::Writer;
use tilewright_dsl::{Divisor, Plain};
use tilewright_kernels::pack::{CHUNK_BYTES, Job, THREADS, pack_images};

use super::images::{Access, Images};
use super::problem::Shape;
use crate::ImageLayout;
use crate::device::{Device, Function, Stream, Tensor};
use crate::error::Result;
use crate::launch::PerArch;
use crate::select::cost::conv::Packing;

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
pub(super) fn kernels() -> [[PerArch; 2]; 4] {
    macro_rules! table {
        ($($load:ty),*) => { [$([PerArch::of::<pack_images<$load, 0>>(), PerArch::of::<pack_images<$load, 1>>()]),*] };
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

    /// The kernel's parameters for copying `from` to the address `to`, and a description of the resulting copy.
    fn job(&self, from: &Images, to: u64, granule_bytes: u64) -> (Job, Images) {
        let chunks = self.chunks() as u32;
        let [outer, height, width, _] = self.layout.arrange(self.sizes).map(|size| size as u32);
        let mut strides_bytes = self.layout.arrange(from.strides_bytes);
        strides_bytes.reverse();
        let is_contiguous = strides_bytes[0] <= self.element_bytes as u64 && strides_bytes[0] > 0;
        strides_bytes[0] *= granule_bytes / self.element_bytes as u64;
        // If lines are strided, threads that are neighbours along W coalesce better. Two chunks still fill a sector.
        let near = if is_contiguous { chunks } else { chunks.min(2) };
        let granules = |bytes: usize| (bytes as u64 / granule_bytes) as u32;
        let job = Job {
            from: from.address,
            to,
            strides_bytes,
            counts: [near, width, height, outer].map(Divisor::new),
            chunks,
            granules: granules(self.line_bytes()),
            pixel_granules: Divisor::new(granules(from.sizes[3] * self.element_bytes)),
            phases: Divisor::new(self.folded.map_or(1, |shape| shape.phases()[0])),
            stride: self.folded.map_or([1; 2], |shape| shape.stride),
            padding: self.folded.map_or([0; 2], |shape| shape.padding),
            extents: [from.sizes[2] as u32, from.sizes[1] as u32],
            blocks: (self.lines() as u32 * chunks.next_multiple_of(near)).div_ceil(THREADS),
            unused: 0,
        };
        let across = u64::from(chunks) * u64::from(CHUNK_BYTES);
        let down = across * u64::from(width);
        let strides_bytes = self.layout.to_nhwc([down * u64::from(height), down, across, self.element_bytes as u64]);
        (job, Images { address: to, dtype: from.dtype, sizes: self.sizes, strides_bytes })
    }
}

/// The launches that copy x and dy. Two copies that use the same kernel share a launch.
pub(super) struct Copies {
    launches: Vec<(Function, Vec<Job>)>,
    /// x and dy as the wgrad kernel reads them: the copy where there is one, and otherwise the original.
    pub operands: [Images; 2],
}

impl Copies {
    /// Loads the copy kernels, and lays the copies out consecutively from the address `to`.
    pub fn new(device: &Device, packs: &[Option<Pack>; 2], mut operands: [Images; 2], mut to: u64) -> Result<Self> {
        let (mut launches, mut last) = (Vec::<(Function, Vec<Job>)>::new(), None);
        for (images, pack) in operands.iter_mut().zip(packs) {
            let Some(pack) = pack else { continue };
            let (granule_bytes, folds) = (pack.granule_bytes(images), pack.folded.is_some());
            if last.replace((granule_bytes, folds)) != Some((granule_bytes, folds)) {
                let forms = kernels()[granule_bytes.ilog2() as usize][usize::from(folds)];
                launches.push((forms.load(device, false)?, Vec::new()));
            }
            let (job, copy) = pack.job(images, to, granule_bytes);
            launches.last_mut().into_iter().for_each(|(_, jobs)| jobs.push(job));
            (*images, to) = (copy, to + pack.bytes() as u64);
        }
        Ok(Self { launches, operands })
    }

    /// Queues the copies. `uses` must include the source and the destination of each.
    pub fn queue(&self, stream: &Stream, uses: &[&Tensor]) -> Result<()> {
        self.launches.iter().try_for_each(|(function, jobs)| {
            let (mut words, blocks) = (Writer::new(0), jobs.iter().map(|job| job.blocks).sum());
            jobs.iter().cycle().take(2).for_each(|job| words.packed(job.as_halves()));
            stream.launch(function, [blocks, 1, 1], [THREADS, 1, 1], words.finish(), uses)
        })
    }
}
