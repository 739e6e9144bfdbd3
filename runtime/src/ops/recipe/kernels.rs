//! The tables of quantisation kernels, and helpers for launching them.

use tilewright_dsl::parameter::Writer;
use tilewright_kernels::quantize::amax::find_amax;
use tilewright_kernels::quantize::cast::{MX, NV, PER_BLOCK, PER_TENSOR, quantize};
use tilewright_kernels::quantize::pieces::cut_groups;
use tilewright_kernels::quantize::tile::THREADS;
use tilewright_kernels::quantize::update::update_scales;
use tilewright_kernels::quantize::widen::{widen_block, widen_mx, widen_nv};

use crate::device::{Function, Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::AnyKernel;
use crate::{DType, bf16, f16};

/// These kernels index rows, columns and the batch in 31 bits.
const MAX_EXTENT: usize = (1 << 31) - 256;
/// The types that can be quantised.
pub(super) const INPUTS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// The kernel that finds an amax, for each of [`INPUTS`].
pub(super) fn amax() -> [&'static AnyKernel; 3] {
    [AnyKernel::of::<find_amax<f32>>(), AnyKernel::of::<find_amax<f16>>(), AnyKernel::of::<find_amax<bf16>>()]
}

/// The quantising kernel, for each kind of scale and each of [`INPUTS`].
pub(super) fn casts() -> [[&'static AnyKernel; 3]; 4] {
    macro_rules! table {
        ($kind:ident: $($input:ty),*) => { [$(AnyKernel::of::<quantize<$input, $kind>>()),*] };
        ($($kind:ident),*) => { [$(table!($kind: f32, f16, bf16)),*] };
    }
    table!(PER_TENSOR, PER_BLOCK, MX, NV)
}

/// The dequantising kernel, for each kind of scale. The first two kinds share one.
pub(super) fn widenings() -> [&'static AnyKernel; 4] {
    let per_block = AnyKernel::of::<widen_block>();
    [per_block, per_block, AnyKernel::of::<widen_mx>(), AnyKernel::of::<widen_nv>()]
}

/// Every quantising and dequantising kernel.
pub(crate) fn quantizing_kernels() -> impl Iterator<Item = &'static AnyKernel> {
    let (casts, widenings) = (casts().into_iter().flatten(), widenings().into_iter().skip(1));
    amax()
        .into_iter()
        .chain(casts)
        .chain(widenings)
        .chain([AnyKernel::of::<update_scales>(), AnyKernel::of::<cut_groups>()])
}

/// Queues a quantisation kernel whose only parameter is the packed `job`.
pub(super) fn launch(
    stream: &Stream,
    function: &Function,
    [across, down]: [u32; 2],
    job: &[u32],
    uses: &[&Tensor],
) -> Result<()> {
    let mut words = Writer::new(0);
    words.packed(job);
    stream.launch(function, [across, down, 1], [THREADS, 1, 1], words.finish(), uses)
}

/// Refuses an axis that the kernels cannot index.
pub(super) fn check_extents(shape: &[usize]) -> Result<()> {
    if shape.iter().all(|&extent| extent <= MAX_EXTENT) {
        return Ok(());
    }
    Err(Error::TooLarge { what: format!("a tensor of {shape:?}"), limit: format!("{MAX_EXTENT} along an axis") })
}

/// The number of blocks in a grid of `extents`. `shape` is only for the error message.
pub(super) fn count_blocks(extents: [usize; 3], shape: &[usize]) -> Result<u32> {
    let blocks = extents.into_iter().fold(1, usize::saturating_mul);
    let too_many = || Error::TooLarge { what: format!("a tensor of {shape:?}"), limit: "2^31 tiles".into() };
    i32::try_from(blocks).map(i32::cast_unsigned).map_err(|_| too_many())
}

/// The batch, row and column strides, in bytes.
pub(super) fn strides_bytes(tensor: &Tensor) -> [u64; 3] {
    tensor.steps().map(|step| (step * tensor.dtype().bytes()) as u64)
}

/// Whether rows are contiguous, and start at multiples of 16 bytes.
pub(super) fn is_aligned(tensor: &Tensor) -> bool {
    let [planes, rows, _] = strides_bytes(tensor);
    (tensor.address() | planes | rows).is_multiple_of(16) && (tensor.steps()[2] == 1 || tensor.extents()[2] <= 1)
}
