//! Devices, tensors and streams. Nothing here knows of GEMMs or of any other operation.
//!
//! The modules form layers, each of which uses only those before it: `description`, `simulator_options`, `ptx`, `simulator_cost`, `backend` (the
//! CUDA driver and the simulator), `function` (loaded kernels), `queue` (memory and the state of a stream), and then the public
//! handles in `handle`, `name`, `tensor` and `stream`.

pub(crate) mod backend;
mod cards;
#[cfg(feature = "cust")]
mod cust;
mod description;
mod function;
mod handle;
mod name;
mod ptx;
pub(crate) mod queue;
pub mod simulator_cost;
mod simulator_options;
mod stream;
mod tensor;

pub(crate) use self::backend::TensorMapSpec;
pub use self::description::DeviceDescription;
pub(crate) use self::function::Function;
pub use self::handle::Device;
pub use self::name::DeviceName;
pub use self::ptx::ptx;
pub use self::simulator_options::SimulatorOptions;
pub use self::stream::{Allocator, Event, Graph, Stream};
pub use self::tensor::{Any, Tensor};
