//! Which compiled kernel does what.

use tilewright_dsl::Kernel;
use tilewright_dsl::parameter::Writer;
use tilewright_kernels::quantize::cast::{MX, NV, PER_BLOCK, PER_TENSOR};
use tilewright_kernels::quantize::hopper::{find_amax_early, quantize_early, update_scales_early, widen_scaled_early};
use tilewright_kernels::quantize::portable::{cut_groups, find_amax, quantize, update_scales, widen_scaled};
use tilewright_kernels::quantize::tile::THREADS;

use super::Scales;
use crate::device::{Device, Function, Stream, Tensor};
use crate::error::{Error, Result};
use crate::{Arch, Compiled, DType, bf16, f16};

/// The types that can be quantised.
pub(super) const INPUTS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];

/// A kernel, compiled for any GPU and for Hopper.
#[derive(Clone, Copy)]
pub(super) struct Forms(&'static str, [Option<&'static Compiled>; 2]);

/// For each of [`INPUTS`].
pub(super) fn amax() -> [Forms; 3] {
    macro_rules! forms {
        ($($input:ty),*) => {
            [$(Forms("find_amax", [<find_amax<$input>>::compiled(), <find_amax_early<$input>>::compiled()])),*]
        };
    }
    forms!(f32, f16, bf16)
}

/// For each [kind](kind_of) of scale, and each of [`INPUTS`].
pub(super) fn casts() -> [[Forms; 3]; 4] {
    macro_rules! forms {
        ($kind:ident: $($input:ty),*) => {
            [$(Forms("quantize", [<quantize<$input, $kind>>::compiled(), <quantize_early<$input, $kind>>::compiled()])),*]
        };
        ($($kind:ident),*) => { [$(forms!($kind: f32, f16, bf16)),*] };
    }
    forms!(PER_TENSOR, PER_BLOCK, MX, NV)
}

pub(super) fn update() -> Forms {
    Forms("update_scales", [update_scales::compiled(), update_scales_early::compiled()])
}

/// For each [kind](kind_of) of scale. The first two share a kernel.
pub(super) fn widenings() -> [Forms; 4] {
    macro_rules! forms {
        ($($kind:ident),*) => {
            [$(Forms("widen_scaled", [<widen_scaled<$kind>>::compiled(), <widen_scaled_early<$kind>>::compiled()])),*]
        };
    }
    forms!(PER_BLOCK, PER_BLOCK, MX, NV)
}

pub(super) fn kind_of(scales: &Scales) -> usize {
    let kind = match scales {
        Scales::Tensor(_) => PER_TENSOR,
        Scales::Lines(_) | Scales::Squares(_) => PER_BLOCK,
        Scales::Mx(_) => MX,
        Scales::Nv { .. } => NV,
    };
    kind as usize
}

/// The kernels that quantise and widen.
pub(crate) fn quantizing_kernels() -> impl Iterator<Item = Option<&'static Compiled>> {
    let (casts, widenings) = (casts().into_iter().flatten(), widenings().into_iter().skip(1));
    let twice = amax().into_iter().chain(casts).chain([update()]).chain(widenings);
    twice.flat_map(|Forms(_, forms)| forms).chain([cut_groups::compiled()])
}

impl Forms {
    pub fn load(self, device: &Device, portable: bool) -> Result<Function> {
        let Self(kernel, forms) = self;
        let compiled = forms[usize::from(!portable && device.description().runs(Arch::Sm90a))];
        device.function(compiled.ok_or(Error::NotCompiled { kernel })?)
    }
}

/// Queues one of these kernels.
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

/// The blocks of a grid with these extents, for a tensor of `shape`.
pub(super) fn count_blocks(extents: [usize; 3], shape: &[usize]) -> Result<u32> {
    let blocks = extents.into_iter().fold(1, usize::saturating_mul);
    let too_many = || Error::TooLarge { what: format!("a tensor of {shape:?}"), limit: "2^31 tiles".into() };
    i32::try_from(blocks).map(i32::cast_unsigned).map_err(|_| too_many())
}

/// The bytes between planes, rows and columns.
pub(super) fn strides_bytes(tensor: &Tensor) -> [u64; 3] {
    tensor.steps().map(|step| (step * tensor.dtype().bytes()) as u64)
}

/// Whether rows are contiguous, and start at multiples of 16 bytes.
pub(super) fn is_aligned(tensor: &Tensor) -> bool {
    let [planes, rows, _] = strides_bytes(tensor);
    (tensor.address() | planes | rows).is_multiple_of(16) && (tensor.steps()[2] == 1 || tensor.extents()[2] <= 1)
}
