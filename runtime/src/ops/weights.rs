//! Weights in ggml's Q4_0 and Q8_0 formats, on a device.

use std::fmt;

use tilewright_dsl::tile::weights::Slab;
use tilewright_dsl::{Kernel, Packed};
use tilewright_kernels::slabs::{Job, THREADS, blocks_to_slabs, decode_slabs, values_to_blocks};

use crate::device::{Device, Stream, Tensor};
use crate::error::{Error, Result};
use crate::formats::weight_blocks::{WeightBlocks, byte_count};
use crate::launch::weights::slab_counts;
use crate::launch::{Grid, MAX_EXTENT};
use crate::{DType, Element, Float, WeightFormat, bf16, f16};

/// A quantised matrix \[N, K\] on a device, or a batch \[G, N, K\] of them, as [`Gemm::quantized`](crate::Gemm::quantized)
/// and [`GroupedGemm::forward_quantized`](crate::GroupedGemm::forward_quantized) take it.
///
/// The quantised blocks are rearranged once into the tensor cores' fragment order, which pads N to a multiple of 64 and
/// K to a multiple of 256. The weights are immutable, and usable on any stream. Clones share the memory.
///
/// ```
/// use tilewright::{DType, Device, Gemm, QuantizedWeights, WeightFormat, reference::GemmCheck};
///
/// let device = Device::best()?;
/// let weights = QuantizedWeights::quantize(&device.random(DType::F32, [100, 64], 1)?, WeightFormat::Q4_0)?;
/// let x = device.random(DType::BF16, [3, 64], 2)?;
/// let product = Gemm::quantized(&x, &weights);
/// assert!(GemmCheck::of(&product)?.check(&product.run::<f32>()?)?.passed);
/// # Ok::<(), tilewright::Error>(())
/// ```
#[derive(Clone)]
pub struct QuantizedWeights {
    format: WeightFormat,
    slabs: Tensor,
    /// Views of `slabs` with the matrix's shape and with its transpose's, for a GEMM's argument checks. Only their
    /// batch stride is meaningful.
    outlines: [Tensor; 2],
}

impl QuantizedWeights {
    /// Uploads weights in ggml's block format, and waits until they are ready on the device.
    pub fn upload(device: &Device, blocks: &WeightBlocks) -> Result<Self> {
        let weights = Self::allocate(blocks.format(), blocks.shape(), |bytes| device.empty(DType::U8, [bytes]))?;
        weights.fill(device.upload(blocks.bytes(), [blocks.bytes().len()])?.as_any())
    }

    /// Quantises a row-major matrix or batch of `f32`, `f16` or `bf16`, as ggml does without an importance matrix. It works
    /// on the default stream, and waits.
    pub fn quantize<T>(values: &Tensor<T>, format: WeightFormat) -> Result<Self> {
        let (values, device) = (values.as_any(), values.device());
        let (shape, strides) = (values.shape(), values.strides());
        if !values.is_row_major() {
            return Err(Error::shape(format!("weights of shape {shape:?} and strides {strides:?} are not row-major")));
        }
        let weights = Self::allocate(format, shape, |bytes| device.empty(DType::U8, [bytes]))?;
        let blocks = device.empty(DType::U8, [byte_count(format, shape)?])?;
        match values.dtype() {
            DType::F32 => make_blocks::<f32>(values, &blocks, format),
            DType::F16 => make_blocks::<f16>(values, &blocks, format),
            _ => make_blocks::<bf16>(values, &blocks, format),
        }?;
        weights.fill(&blocks)
    }

    /// Weights with a shape but no memory, like [`Tensor::placeholder`], for [`explain_for`](crate::Gemm::explain_for).
    pub fn placeholder(format: WeightFormat, shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::allocate(format, shape.as_ref(), |bytes| Tensor::placeholder(DType::U8, [bytes]))
    }

    fn allocate(format: WeightFormat, shape: &[usize], make: impl FnOnce(usize) -> Result<Tensor>) -> Result<Self> {
        byte_count(format, shape)?;
        let (rank, planes) = (shape.len(), if shape.len() == 3 { shape[0] } else { 1 });
        let too_large = || Error::TooLarge {
            what: format!("a quantised tensor of shape {shape:?}"),
            limit: format!("{MAX_EXTENT} along an axis, and as many tiles of 64x64"),
        };
        if shape.iter().any(|&size| size > MAX_EXTENT) {
            return Err(too_large());
        }
        let count: usize = slab_counts(shape[rank - 2], shape[rank - 1]).iter().product();
        if count.saturating_mul(planes.max(1)) > MAX_EXTENT {
            return Err(too_large());
        }
        let plane_bytes = count * Slab(format).bytes() as usize;
        let slabs = make(planes.max(1) * plane_bytes)?;
        let outline = slabs.as_strided(shape, &[plane_bytes, 0, 0][3 - rank..], 0)?;
        Ok(Self { format, slabs, outlines: [outline.clone(), outline.t()] })
    }

    fn job(&self) -> (Job, Grid) {
        let [planes, rows, cols] = self.outlines[0].extents();
        let [bands, slabs] = slab_counts(rows, cols).map(|count| count as u32);
        let job = Job { rows: rows as u32, cols: cols as u32, bands, slabs, bits: Slab(self.format).bits() };
        (job, Grid::new([planes as u32 * bands * slabs], [THREADS]))
    }

    fn fill(self, blocks: &Tensor) -> Result<Self> {
        let (job, grid) = self.job();
        // SAFETY: `blocks` is a separate allocation of ggml blocks for this shape, and `self.slabs` is not yet shared.
        unsafe { self.device().kernel::<blocks_to_slabs>()?.launch_unchecked(grid, (blocks, &self.slabs, &job)) }?;
        self.device().stream().synchronize()?;
        Ok(self)
    }

    /// Copies of the weights that together exceed twice the L2, for timing with a cold cache.
    #[doc(hidden)]
    pub fn beyond_l2(&self) -> Result<Vec<Self>> {
        const MAX_COPIES: usize = 1024;
        let count = 2 * self.device().description().l2_bytes as usize / self.bytes() + 1;
        (0..count.min(MAX_COPIES)).map(|_| self.duplicate()).collect()
    }

    fn duplicate(&self) -> Result<Self> {
        let copy = Self::allocate(self.format, self.shape(), |bytes| self.device().empty(DType::U8, [bytes]))?;
        self.device().stream().copy(&self.slabs, &copy.slabs)?;
        self.device().stream().synchronize().map(|()| copy)
    }

    /// Dequantises the weights into a new row-major tensor of `f32`, which holds them exactly, or of `f16` or `bf16`.
    pub fn decode<T: Element>(&self) -> Result<Tensor<T>> {
        self.decode_on(&self.device().stream())
    }

    /// Like [`decode`](Self::decode), but queued on `stream`.
    pub fn decode_on<T: Element>(&self, stream: &Stream) -> Result<Tensor<T>> {
        let values = stream.empty(T::DTYPE, self.shape())?;
        match T::DTYPE {
            DType::F16 => self.decode_into::<f16>(stream, &values),
            DType::BF16 => self.decode_into::<bf16>(stream, &values),
            _ => self.decode_into::<f32>(stream, &values),
        }?;
        values.typed()
    }

    fn decode_into<T: Float>(&self, stream: &Stream, values: &Tensor) -> Result<()>
    where
        decode_slabs<T>: Kernel<Parameters = (*const u8, *mut T, Packed<Job>)>,
    {
        let ((job, grid), kernel) = (self.job(), self.device().kernel::<decode_slabs<T>>()?.on(stream));
        // SAFETY: `values` is a new, unshared row-major tensor with the weights' shape.
        unsafe { kernel.launch_unchecked(grid, (&self.slabs, &values.typed::<T>()?, &job)) }
    }

    /// The quantisation format.
    pub fn format(&self) -> WeightFormat {
        self.format
    }

    /// The logical shape, \[N, K\] or \[G, N, K\].
    pub fn shape(&self) -> &[usize] {
        self.outlines[0].shape()
    }

    /// The device that holds the weights.
    pub fn device(&self) -> &Device {
        self.slabs.device()
    }

    /// The device memory that the weights take, padding included.
    pub fn bytes(&self) -> usize {
        self.slabs.len()
    }

    /// Shape-only views of the weights and of their transpose.
    pub(crate) fn outlines(&self) -> &[Tensor; 2] {
        &self.outlines
    }
}

fn make_blocks<T: Float>(values: &Tensor, blocks: &Tensor, format: WeightFormat) -> Result<()>
where
    values_to_blocks<T>: Kernel<Parameters = (*const T, *mut u8, u64, u32)>,
{
    let (count, kernel) = (values.len() / WeightFormat::BLOCK, values.device().kernel::<values_to_blocks<T>>()?);
    let grid = Grid::new([count.div_ceil(THREADS as usize) as u32], [THREADS]);
    // SAFETY: `values` is row-major, and `blocks` is a new allocation with room for `count` blocks.
    unsafe { kernel.launch_unchecked(grid, (&values.typed::<T>()?, blocks, count as u64, Slab(format).bits())) }
}

impl fmt::Debug for QuantizedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("QuantizedWeights");
        fields.field("format", &self.format).field("shape", &self.shape()).field("device", self.device()).finish()
    }
}
