//! All-reduce (sum and maximum) across a tensor-parallel group, whose ranks are threads or processes with a device.
//!
//! ```
//! use tilewright::Device;
//! use tilewright::collective::{Connector, Reduction};
//!
//! let device = Device::best()?;
//! let ranks = Connector::new().threads(&[device.clone(), device])?;
//! let sums = std::thread::scope(|scope| {
//!     let work = ranks.into_iter().map(|rank| scope.spawn(move || {
//!         let own = rank.device().upload(&[1.0f32 + rank.rank() as f32], [1])?;
//!         rank.all_reduce(&rank.device().stream(), &own, Reduction::Sum)?;
//!         own.to_vec()
//!     }));
//!     work.collect::<Vec<_>>().into_iter().map(|rank| rank.join().unwrap()).collect::<Result<Vec<_>, _>>()
//! })?;
//! assert_eq!(sums, [[3.0], [3.0]]);
//! # Ok::<(), tilewright::Error>(())
//! ```

mod address;
mod admission;
mod connector;
mod host;
mod key;
#[cfg(test)]
mod mock;
mod nccl;
mod sockets;
#[cfg(test)]
mod tests;
mod threads;
mod watchdog;

use std::fmt;
use std::sync::{Arc, Mutex};

pub use self::address::Address;
pub use self::connector::{Connector, Route};
use self::watchdog::Watched;
use crate::DType;
use crate::device::queue::{Dependency, refuse_if_capturing};
use crate::device::{Device, Stream, Tensor};
use crate::error::{Error, Result};
use crate::sync::lock;

/// The host-side channel between the ranks. An error is a clause that names the rank at fault.
trait Channel: Send {
    /// An all-gather: waits for every rank, and returns their messages in rank order.
    fn exchange(&mut self, message: Vec<u8>) -> Result<Arc<[Vec<u8>]>, String>;
}

/// The operator of an all-reduce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum of `f32`, `f16` or `bf16` values.
    Sum,
    /// The maximum of `u32` values. It also reduces an amax: the bits of magnitudes sort as the floats do, NaN highest.
    Max,
}

/// The all-reduces that a rank has issued so far. Those in a graph count once, at its capture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The number of all-reduces with [`Reduction::Sum`].
    pub sums: u64,
    /// The total size of the summed tensors.
    pub sum_bytes: u64,
    /// The number of all-reduces with [`Reduction::Max`].
    pub maxima: u64,
}

/// One rank's end of a group, from a [`Connector`]. Clones are cheap, and are the same rank.
///
/// All ranks must make the same calls in the same order. The hosts compare each call before queueing it, so a
/// mismatched call, or a lost or late rank, gives the other ranks an [`Error::Collective`] within the time limit.
/// Reading the tensor of a failed reduction, or any tensor computed from it, gives the same error.
#[derive(Clone)]
pub struct Communicator(Arc<Rank>);

struct Rank {
    rank: usize,
    size: usize,
    device: Device,
    /// The channel to the other ranks, or the reason that it failed. Dropping it tells them that this rank has left.
    channel: Mutex<Result<Box<dyn Channel>, String>>,
    /// Dropped after `channel`, as closing NCCL may wait for the others.
    nccl: Option<Arc<Watched>>,
    counts: Mutex<Counts>,
    side_stream: Stream,
}

impl Communicator {
    /// This rank's index, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The device that holds this rank's tensors.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The transport that the group's reductions use.
    pub fn route(&self) -> Route {
        if self.0.nccl.is_some() { Route::Nccl } else { Route::Host }
    }

    /// The all-reduces that this rank has issued so far.
    pub fn counts(&self) -> Counts {
        *lock(&self.0.counts)
    }

    /// A stream reserved for all-reduces that overlap other work.
    #[doc(hidden)]
    pub fn side_stream(&self) -> &Stream {
        &self.0.side_stream
    }

    /// All-reduces a row-major tensor in place. Every rank gets a bitwise identical result.
    ///
    /// With NCCL it is queued on `stream`, and can be captured in a graph. Through the host it waits for that stream.
    pub fn all_reduce<T>(&self, stream: &Stream, tensor: &Tensor<T>, reduction: Reduction) -> Result<()> {
        let tensor = tensor.as_any();
        self.check(stream, tensor, reduction)?;
        if self.0.nccl.is_none() {
            refuse_if_capturing("sum across ranks through the host")?;
        }
        if let Err(error) = self.reduce(stream, tensor, reduction) {
            // The tensor holds this rank's input or a partial sum, so reading it must fail.
            if let (Error::Collective { rank, reason }, false) = (&error, stream.is_capturing()) {
                tensor.buffer().dependencies.add(&[Dependency::failed(*rank, reason.clone())]);
            }
            return Err(error);
        }
        let mut counts = lock(&self.0.counts);
        match reduction {
            Reduction::Sum => {
                (counts.sums, counts.sum_bytes) = (counts.sums + 1, counts.sum_bytes + tensor.span_bytes())
            }
            Reduction::Max => counts.maxima += 1,
        }
        Ok(())
    }

    fn reduce(&self, stream: &Stream, tensor: &Tensor, reduction: Reduction) -> Result<()> {
        let (len, dtype) = (tensor.len(), tensor.dtype());
        let call =
            format!("the {} of {len} {dtype} values", if reduction == Reduction::Sum { "sum" } else { "maximum" });
        if let Some(nccl) = &self.0.nccl {
            self.agree(&call, &[])?;
            return nccl.all_reduce(stream, tensor, reduction);
        }
        let all = self.agree(&call, &tensor.to_bytes()?)?;
        let values: Vec<_> = all.iter().map(|message| &message[call.len() + 1..]).collect();
        host::write(stream, tensor, &host::reduce(dtype, &values))
    }

    /// Waits for `stream`, and returns an error if any of this rank's reductions has failed so far.
    pub fn synchronize(&self, stream: &Stream) -> Result<()> {
        let waited = stream.synchronize();
        self.0.nccl.iter().try_for_each(|nccl| nccl.progress.check())?;
        lock(&self.0.channel).as_ref().map_err(|reason| self.failure(reason))?;
        waited
    }

    fn failure(&self, reason: &str) -> Error {
        Error::Collective { rank: self.0.rank, reason: reason.to_owned() }
    }

    fn check(&self, stream: &Stream, tensor: &Tensor, reduction: Reduction) -> Result<()> {
        self.device()
            .require("a reduction's tensor or stream", [stream.device(), tensor.device()] == [self.device(); 2])?;
        let reason = match (reduction, tensor.dtype()) {
            _ if !tensor.is_row_major() => {
                format!("has strides {:?}, but must be contiguous and row-major", tensor.strides())
            }
            (Reduction::Sum, DType::F32 | DType::F16 | DType::BF16) | (Reduction::Max, DType::U32) => return Ok(()),
            (_, other) => format!("holds {other}, but a sum takes f32, f16 or bf16, and a maximum u32"),
        };
        Err(Error::BadArgument { kernel: "all_reduce", argument: "the tensor".to_owned(), reason })
    }

    /// Checks that all ranks make the same `call`. Returns each rank's message: the call, a line feed and its values.
    fn agree(&self, call: &str, values: &[u8]) -> Result<Arc<[Vec<u8>]>> {
        self.0.nccl.iter().try_for_each(|nccl| nccl.progress.check())?;
        let (mut channel, message) = (lock(&self.0.channel), [call.as_bytes(), b"\n", values].concat());
        let outcome =
            channel.as_mut().map_err(|reason| reason.clone()).and_then(|channel| agree(&mut **channel, message));
        outcome.map_err(|reason| {
            *channel = Err(reason.clone());
            self.failure(&reason)
        })
    }
}

/// Exchanges messages among all ranks, and checks that their first lines and their lengths match.
fn agree(channel: &mut dyn Channel, message: Vec<u8>) -> Result<Arc<[Vec<u8>]>, String> {
    let all = channel.exchange(message)?;
    let line = |message: &[u8]| {
        let bytes: Vec<_> = message.iter().copied().take_while(|&byte| byte != b'\n').take(200).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    match all.iter().position(|other| other.len() != all[0].len() || line(other) != line(&all[0])) {
        Some(rank) => Err(format!("rank 0 asks for {}, but rank {rank} for {}", line(&all[0]), line(&all[rank]))),
        None => Ok(all),
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("route", &self.route())
            .finish()
    }
}
