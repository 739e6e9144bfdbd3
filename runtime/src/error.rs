//! The crate's error type.

use crate::{Arch, DType, Finding};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the numbers and the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// The verification of a card's native kernels could not be carried out. A kernel that fails it is no error.
    #[error("cannot verify the native kernels: {reason}")]
    #[non_exhaustive]
    Verification { reason: String },

    /// A device name could not be parsed.
    #[error(
        "`{name}` names no device; use auto, cuda, cuda:N, sim, or sim:CARD with a100, rtx4090, h100, b200 or rtx5090"
    )]
    #[non_exhaustive]
    UnknownDevice { name: String },

    /// A recipe name could not be parsed.
    #[error("`{name}` names no recipe; use delayed, current, block, mxfp8 or nvfp4")]
    #[non_exhaustive]
    UnknownRecipe { name: String },

    /// A recipe's settings make no sense, or do not suit what it was given.
    #[error("cannot use the {recipe} recipe: {reason}")]
    #[non_exhaustive]
    BadRecipe { recipe: &'static str, reason: String },

    /// The driver or the GPU is missing.
    #[error("cannot use cuda:{ordinal}: {reason}; the device `sim` needs no GPU")]
    #[non_exhaustive]
    NoGpu { ordinal: usize, reason: String },

    /// A driver is installed, but is broken or too old, or cannot open the GPU. The simulator never stands in unasked.
    #[error(
        "cannot use cuda:{ordinal}: {reason}; repair or update the driver, or choose another device, such as the \
         simulator with TILEWRIGHT_DEVICE=sim"
    )]
    #[non_exhaustive]
    UnusableGpu { ordinal: usize, reason: String },

    /// The driver refused a call, or reported the fault of an earlier kernel.
    #[error("the CUDA driver's {call} failed: {message}")]
    #[non_exhaustive]
    Driver { call: &'static str, code: u32, message: String },

    /// A shared library is missing, lacks a function, or refused a call.
    #[error("{library}: {reason}")]
    #[non_exhaustive]
    Library { library: &'static str, reason: String },

    /// A file is missing, damaged, or in a form that is not read.
    #[error("cannot read {}: {reason}", .path.display())]
    #[non_exhaustive]
    BadFile { path: std::path::PathBuf, reason: String },

    /// A rank is missing, was lost, or disagrees with the others. All later calls on that communicator fail too.
    #[error("rank {rank} cannot go on: {reason}")]
    #[non_exhaustive]
    Collective { rank: usize, reason: String },

    /// An allocation does not fit. A size beyond `u128` is given as `u128::MAX`.
    #[error(
        "out of memory: {} are needed, and {place} has {} available; use smaller tensors, or free others",
        size(*.requested_bytes),
        size((*.available_bytes).into())
    )]
    #[non_exhaustive]
    OutOfMemory { requested_bytes: u128, available_bytes: u64, place: String },

    /// The host cannot hold a copy of a tensor.
    #[error("out of memory: the host refused {} for a copy of a tensor; read it in parts", size(*.requested_bytes))]
    #[non_exhaustive]
    OutOfHostMemory { requested_bytes: u128 },

    /// A shape, a view or the data given for it makes no sense.
    #[error("{reason}")]
    #[non_exhaustive]
    InvalidShape { reason: String },

    /// A tensor holds another type than the one asked for.
    #[error("the tensor holds {found}, not {expected}; ask for {found}, or convert its values")]
    #[non_exhaustive]
    WrongDType { expected: DType, found: DType },

    /// Objects that belong to different devices were used together.
    #[error("{what} belongs to another device than the stream, which is on {device}; make both from one `Device`")]
    #[non_exhaustive]
    WrongDevice { what: &'static str, device: String },

    /// A kernel was compiled for another kind of GPU.
    #[error(
        "`{kernel}` is compiled for {arch}, which {device} (compute capability {}.{}) does not run; the device `sim` does",
        .compute_capability.0,
        .compute_capability.1
    )]
    #[non_exhaustive]
    WrongArch { kernel: &'static str, arch: Arch, device: String, compute_capability: (u32, u32) },

    /// A kernel cannot be loaded, or cannot be launched as asked.
    #[error("cannot run `{kernel}`: {reason}")]
    #[non_exhaustive]
    BadKernel { kernel: &'static str, reason: String },

    /// A kernel's crate was compiled only for the host.
    #[error(
        "`{kernel}` was not compiled for the device; give its crate a build.rs that runs `tilewright_codegen::Builder` \
         on the file that declares it, or for a stock kernel, turn on its cargo feature of `tilewright`"
    )]
    #[non_exhaustive]
    NotCompiled { kernel: &'static str },

    /// An argument's type, shape or strides do not suit its parameter, or the other arguments.
    #[error("cannot run `{kernel}`: {argument} {reason}")]
    #[non_exhaustive]
    BadArgument { kernel: &'static str, argument: String, reason: String },

    /// An argument that is written shares memory with another.
    #[error("cannot run `{kernel}`: {written} is written, and may overlap {other}; give it memory of its own")]
    #[non_exhaustive]
    Overlap { kernel: &'static str, written: String, other: String },

    /// A grouped GEMM that has already run found an invalid group size. It clamped the size, and stayed in bounds.
    #[error(
        "a grouped GEMM was given a size for group {group} that {}; sizes are row counts, not offsets",
        if *.is_negative { "is negative, and treated it as 0" } else { "runs past the last row, and clamped it" }
    )]
    #[non_exhaustive]
    BadGroupSize { group: usize, is_negative: bool },

    /// A matrix is beyond what kernels can index.
    #[error("{what} is too large: the limit is {limit}; compute it in parts")]
    #[non_exhaustive]
    TooLarge { what: String, limit: String },

    /// A family has no variant with the types, the accumulation or the name asked for.
    #[error("cannot run `{family}`: {reason}")]
    #[non_exhaustive]
    NoVariant { family: &'static str, reason: String },

    /// A plan was made for another problem.
    #[error("the plan does not suit this problem: {reason}; make another plan")]
    #[non_exhaustive]
    WrongPlan { reason: String },

    /// A problem's candidates cannot be timed.
    #[error("cannot tune: {reason}")]
    #[non_exhaustive]
    CannotTune { reason: String },

    /// The simulator refused a call that the driver would either refuse too, or let pass unnoticed.
    #[error("the simulator refused: {reason}")]
    #[non_exhaustive]
    Simulator { reason: String },

    /// The simulator found a fault in a kernel.
    #[error("the simulator stopped `{kernel}`: {finding}")]
    #[non_exhaustive]
    Fault { kernel: &'static str, finding: Box<Finding> },

    /// A problem would keep the simulator busy for too long. Its `multiply_adds` include the padding of tiles.
    #[error(
        "simulating this would take about {}, and the limit is a minute; use a GPU or a smaller problem, or set \
         TILEWRIGHT_SIM_UNLIMITED=1 to wait for it",
        duration(*.estimated_seconds)
    )]
    #[non_exhaustive]
    TooSlowToSimulate { multiply_adds: u64, estimated_seconds: u64 },

    /// An action that a graph cannot replay was requested during a capture.
    #[error("cannot {action} while this thread captures a graph; do it before or after the capture")]
    #[non_exhaustive]
    Capturing { action: &'static str },
}

impl Error {
    /// An [`Error::Library`], for code outside this crate that calls another library.
    #[doc(hidden)]
    pub fn library(library: &'static str, reason: impl ToString) -> Self {
        Self::Library { library, reason: reason.to_string() }
    }

    pub(crate) fn shape(reason: String) -> Self {
        Self::InvalidShape { reason }
    }
}

fn size(bytes: u128) -> String {
    let units = [(50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB")];
    match units.into_iter().find(|(shift, _)| bytes >> shift != 0) {
        _ if bytes >> 64 != 0 => "over 2^64 bytes".to_owned(),
        Some((shift, unit)) => format!("{bytes} bytes ({:.1} {unit})", bytes as f64 / f64::from(shift).exp2()),
        None => format!("{bytes} bytes"),
    }
}

fn duration(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} seconds"),
        120..7200 => format!("{} minutes", seconds / 60),
        _ => format!("{} hours", seconds / 3600),
    }
}
