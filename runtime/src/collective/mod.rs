//! Sums and maxima across the ranks of a tensor-parallel group, each of which is a thread or a process with a device.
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

/// How the ranks' hosts talk. A failure is a clause that names the rank at fault.
trait Meeting: Send {
    /// Waits for every rank, and gives what each brought, in their order.
    fn exchange(&mut self, message: Vec<u8>) -> Result<Arc<[Vec<u8>]>, String>;
}

/// How the ranks' values combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Their sum, of `f32`, `f16` or `bf16`.
    Sum,
    /// The largest, of `u32`. The bits of magnitudes are in the same order as they are, with NaN on top.
    Max,
}

/// What a rank has asked for so far. A graph's work counts once, at its capture.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The calls that sum.
    pub sums: u64,
    /// The size of their tensors.
    pub sum_bytes: u64,
    /// The calls that take a maximum.
    pub maxima: u64,
}

/// One rank's end of a group, from a [`Connector`]. Clones are cheap, and are the same rank.
///
/// All ranks must make the same calls in the same order. Their hosts compare each call before it is queued, so one that
/// differs, or a rank that has gone or is late, is an [`Error::Collective`] on the others within the time limit.
/// So is reading the tensor of a reduction that has failed, or one that was computed from it.
#[derive(Clone)]
pub struct Communicator(Arc<Rank>);

struct Rank {
    rank: usize,
    size: usize,
    device: Device,
    /// Or why there is none any more. Dropping it tells the others.
    meeting: Mutex<Result<Box<dyn Meeting>, String>>,
    /// Dropped after `meeting`, as closing NCCL may wait for the others.
    nccl: Option<Arc<Watched>>,
    counts: Mutex<Counts>,
    side_stream: Stream,
}

impl Communicator {
    /// Its number, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Where its tensors are.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The way that values travel.
    pub fn route(&self) -> Route {
        if self.0.nccl.is_some() { Route::Nccl } else { Route::Host }
    }

    /// Its calls so far.
    pub fn counts(&self) -> Counts {
        *lock(&self.0.counts)
    }

    /// A stream of its own, for sums that overlap other work.
    #[doc(hidden)]
    pub fn side_stream(&self) -> &Stream {
        &self.0.side_stream
    }

    /// Replaces a row-major tensor by the reduction of all ranks', with the same bits on each.
    ///
    /// With NCCL it is queued on `stream`, and can be captured in a graph. Through the host it waits for that stream.
    pub fn all_reduce<T>(&self, stream: &Stream, tensor: &Tensor<T>, reduction: Reduction) -> Result<()> {
        let tensor = tensor.as_any();
        self.check(stream, tensor, reduction)?;
        if self.0.nccl.is_none() {
            refuse_if_capturing("sum across ranks through the host")?;
        }
        if let Err(error) = self.reduce(stream, tensor, reduction) {
            // The tensor holds this rank's term, or a part of the sum, and must not pass for the result.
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

    /// Waits for `stream`, and says whether this rank's reductions have all gone well so far.
    pub fn synchronize(&self, stream: &Stream) -> Result<()> {
        let waited = stream.synchronize();
        self.0.nccl.iter().try_for_each(|nccl| nccl.progress.check())?;
        lock(&self.0.meeting).as_ref().map_err(|reason| self.failure(reason))?;
        waited
    }

    fn failure(&self, reason: &str) -> Error {
        Error::Collective { rank: self.0.rank, reason: reason.to_owned() }
    }

    fn check(&self, stream: &Stream, tensor: &Tensor, reduction: Reduction) -> Result<()> {
        if [stream.device(), tensor.device()] != [self.device(); 2] {
            let device = self.device().description().name.clone();
            return Err(Error::WrongDevice { what: "a reduction's tensor or stream", device });
        }
        let reason = match (reduction, tensor.dtype()) {
            _ if !tensor.is_row_major() => {
                format!("has strides {:?}, but must be contiguous and row-major", tensor.strides())
            }
            (Reduction::Sum, DType::F32 | DType::F16 | DType::BF16) | (Reduction::Max, DType::U32) => return Ok(()),
            (_, other) => format!("holds {other}, but a sum takes f32, f16 or bf16, and a maximum u32"),
        };
        Err(Error::BadArgument { kernel: "all_reduce", argument: "the tensor".to_owned(), reason })
    }

    /// Each rank's message: the call, a line feed and its values.
    fn agree(&self, call: &str, values: &[u8]) -> Result<Arc<[Vec<u8>]>> {
        self.0.nccl.iter().try_for_each(|nccl| nccl.progress.check())?;
        let (mut meeting, message) = (lock(&self.0.meeting), [call.as_bytes(), b"\n", values].concat());
        let outcome =
            meeting.as_mut().map_err(|reason| reason.clone()).and_then(|meeting| agree(&mut **meeting, message));
        outcome.map_err(|reason| {
            *meeting = Err(reason.clone());
            self.failure(&reason)
        })
    }
}

/// Exchanges messages, whose first lines and lengths must be the same.
fn agree(meeting: &mut dyn Meeting, message: Vec<u8>) -> Result<Arc<[Vec<u8>]>, String> {
    let all = meeting.exchange(message)?;
    let line = |message: &[u8]| -> String {
        String::from_utf8_lossy(
            &message.iter().copied().take_while(|&byte| byte != b'\n').take(200).collect::<Vec<_>>(),
        )
        .into_owned()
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
