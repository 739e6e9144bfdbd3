//! Quantised weights on a device.

use std::fmt;

use tilewright_dsl::tile::weights::Slab;
use tilewright_kernels::slabs::{DECODED_RUN, THREADS, blocks_to_slabs, decode_slabs, values_to_blocks};

use crate::device::{Device, Stream, Tensor};
use crate::error::{Error, Result};
use crate::formats::weight_blocks::{WeightBlocks, byte_count};
use crate::launch::weights::slab_counts;
use crate::launch::{AnyKernel, Grid, MAX_EXTENT, Value};
use crate::{DType, Element, WeightFormat, bf16, f16};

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

    /// Quantises a row-major matrix or batch of `f32`, `f16` or `bf16`. It works on the default stream, and waits.
    ///
    /// Formats of 32 weights a block get ggml's bits without an importance matrix. The K formats round to nearest, where
    /// ggml also searches for better scales. All but Q4_0 and Q8_0 are quantised on the host.
    pub fn quantize<T>(values: &Tensor<T>, format: WeightFormat) -> Result<Self> {
        let (values, device) = (values.as_any(), values.device());
        let (shape, strides) = (values.shape(), values.strides());
        if !values.is_row_major() {
            return Err(Error::shape(format!("weights of shape {shape:?} and strides {strides:?} are not row-major")));
        }
        let (count, [encode, _]) = (values.len() / format.block_len(), converting_kernels(values.dtype())?);
        if ![WeightFormat::Q4_0, WeightFormat::Q8_0].contains(&format) {
            let values: Vec<_> = values.to_f64()?.into_iter().map(|value| value as f32).collect();
            return Self::upload(device, &WeightBlocks::nearest(format, shape, &values)?);
        }
        let weights = Self::allocate(format, shape, |bytes| device.empty(DType::U8, [bytes]))?;
        let blocks = device.empty(DType::U8, [count, format.block_bytes()])?;
        let grid = Grid::new([count.div_ceil(THREADS as usize) as u32], [THREADS]);
        let (values, bits) = (values.reshape([count, format.block_len()])?, Value::Word(format.layout().bits().into()));
        encode.run(&device.stream(), Some(grid), &[(&values).into(), (&blocks).into(), bits])?;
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
        let plane_bytes = count * Slab::of(format.layout()).bytes() as usize;
        let slabs = make(planes.max(1) * plane_bytes)?;
        let outline = slabs.as_strided(shape, &[plane_bytes, 0, 0][3 - rank..], 0)?;
        Ok(Self { format, slabs, outlines: [outline.clone(), outline.t()] })
    }

    /// The slabs as the kernels take them.
    fn words(&self) -> Result<Tensor> {
        let ([planes, rows, cols], slab) = (self.outlines[0].extents(), Slab::of(self.format.layout()));
        let ([bands, slabs], words) = (slab_counts(rows, cols), slab.bytes() as usize / size_of::<u32>());
        let all = self.slabs.reinterpret(DType::U32, [planes * bands * slabs * words], [1], 0)?;
        all.reshape([planes, bands, slabs, words])
    }

    fn fill(self, blocks: &Tensor) -> Result<Self> {
        let (slabs, [planes, rows, cols], format) = (self.words()?, self.outlines[0].extents(), self.format);
        let blocks = blocks.reshape([planes, rows, cols / format.block_len(), format.block_bytes()])?;
        let grid = Grid::new([slabs.shape()[..3].iter().product::<usize>() as u32], [THREADS]);
        let (stream, arguments) =
            (self.device().stream(), [(&blocks).into(), (&slabs).into(), Value::Data(format.layout())]);
        AnyKernel::of::<blocks_to_slabs>().run(&stream, Some(grid), &arguments)?;
        stream.synchronize()?;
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
        self.decode_part(stream, None, false)
    }

    /// Dequantises the listed rows of a matrix, as an embedding does. A row beyond the padded matrix stops the kernel.
    pub fn decode_rows<T: Element>(&self, stream: &Stream, rows: &Tensor<u32>) -> Result<Tensor<T>> {
        self.decode_part(stream, Some(rows), false)
    }

    /// For a format with offsets, each weight's bound on the two terms that a GEMM multiplies separately.
    pub(crate) fn magnitudes(&self) -> Result<Option<Tensor<f32>>> {
        self.format.layout().has_offset.then(|| self.decode_part(&self.device().stream(), None, true)).transpose()
    }

    fn decode_part<T: Element>(
        &self,
        stream: &Stream,
        rows: Option<&Tensor<u32>>,
        magnitudes: bool,
    ) -> Result<Tensor<T>> {
        const MAX_THREADS: usize = 512;
        let ([_, decode], mut shape) = (converting_kernels(T::DTYPE)?, self.shape().to_vec());
        let row_axis = shape.len() - 2;
        shape[row_axis] = rows.map_or(shape[row_axis], Tensor::len);
        let (values, slabs, slab) = (stream.empty(T::DTYPE, shape)?, self.words()?, Slab::of(self.format.layout()));
        let [planes, height, width] = values.extents();
        let threads = (width / DECODED_RUN as usize).next_multiple_of(32).clamp(32, MAX_THREADS);
        let grid = Grid::new([u32::try_from(planes * height).unwrap_or(u32::MAX)], [threads as u32]);
        let rows = rows.map_or(Value::Absent, |rows| rows.as_any().into());
        let arguments = [(&slabs).into(), rows, (&values).into(), Value::Data(&slab), Value::Word(magnitudes.into())];
        decode.run(stream, Some(grid), &arguments)?;
        values.typed()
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

/// The kernel that quantises values of this type, and the one that dequantises to it.
pub(crate) fn converting_kernels(dtype: DType) -> Result<[&'static AnyKernel; 2]> {
    match dtype {
        DType::F32 => Ok([AnyKernel::of::<values_to_blocks<f32>>(), AnyKernel::of::<decode_slabs<f32>>()]),
        DType::F16 => Ok([AnyKernel::of::<values_to_blocks<f16>>(), AnyKernel::of::<decode_slabs<f16>>()]),
        DType::BF16 => Ok([AnyKernel::of::<values_to_blocks<bf16>>(), AnyKernel::of::<decode_slabs<bf16>>()]),
        found => Err(Error::WrongDType { expected: DType::BF16, found }),
    }
}

impl fmt::Debug for QuantizedWeights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("QuantizedWeights");
        fields.field("format", &self.format).field("shape", &self.shape()).field("device", self.device()).finish()
    }
}
