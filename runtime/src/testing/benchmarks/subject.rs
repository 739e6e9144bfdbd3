//! What `benchmarks!` needs to know of a type that it is given.

use std::ops::RangeInclusive;

use criterion::Throughput;

use crate::Arch;
use crate::device::Device;
use crate::error::Result;

/// A type that `benchmarks!` takes. Each kind of type has its own `Marker`, which the compiler infers, so that the
/// blanket implementations do not overlap.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be benchmarked",
    note = "`benchmarks!` takes instances of safe kernels, and the types that `gemm!`, `grouped_gemm!` and `conv_wgrad!` declare"
)]
pub trait Benchmark<Marker> {
    /// Describes the type's benchmarks.
    fn subject() -> Subject;
}

/// The kernels of one type, and the shapes that they take.
pub struct Subject {
    pub(super) name: &'static str,
    /// The meaning of a shape's sizes, for error messages.
    pub(super) shape_form: &'static str,
    /// How many sizes a shape has. The subject ignores the user's other shapes.
    pub(super) shape_lens: RangeInclusive<usize>,
    /// The shapes that are timed if the user gives none of this subject's.
    pub(super) usual_shapes: &'static [&'static [usize]],
    /// A shape that the simulator runs quickly.
    pub(super) simulated_shape: &'static [usize],
    /// The work of one launch at a shape.
    pub(super) throughput: fn(&[usize]) -> Throughput,
    pub(super) contenders: Vec<Contender>,
}

/// Makes new operands of a shape, whose length is in [`Subject::shape_lens`] and whose sizes are at least 1.
pub(super) type Prepare = Box<dyn Fn(&Device, &[usize]) -> Result<Prepared>>;

/// One benchmark at each shape, such as a variant of a family.
pub(super) struct Contender {
    pub name: &'static str,
    /// The architecture that the device must run.
    pub arch: Arch,
    pub prepare: Prepare,
}

/// A launch with operands of its own.
pub(super) struct Prepared {
    /// The bytes that the launch reads, which decide how many launches it takes to overflow the L2.
    pub input_bytes: u64,
    /// Queues the launch on the device's default stream. It is called during a capture.
    pub queue: Box<dyn Fn() -> Result<()>>,
}
