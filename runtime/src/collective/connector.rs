//! How ranks find each other.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::address::{self, Address};
use super::key::{Key, Secret};
use super::nccl::{ID_BYTES, Id, Library};
use super::watchdog::Watched;
use super::{Channel, Communicator, Rank, admission, agree, sockets, threads};
use crate::device::Device;
use crate::error::{Error, Result};

/// The transport that carries a reduction's data between ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// NCCL, which needs a GPU of its own for each rank.
    Nccl,
    /// Through host memory, summed in `f32` in rank order. Slow; meant for simulators and ranks that share a GPU.
    Host,
}

/// Makes [`Communicator`]s.
#[derive(Clone, Debug)]
#[must_use = "nothing is connected until `threads`, `lead` or `join`"]
pub struct Connector {
    limit: Duration,
    route: Option<Route>,
    library: Option<PathBuf>,
    secret: Option<Secret>,
    job: String,
}

impl Default for Connector {
    fn default() -> Self {
        Self::new()
    }
}

impl Connector {
    /// The maximum number of ranks in a group.
    pub const MAX_RANKS: usize = 1024;

    /// A connector with a time limit of two minutes. It uses NCCL where it can, loaded from the file that
    /// `TILEWRIGHT_NCCL` names, or else from `libnccl.so.2`.
    pub fn new() -> Self {
        let library = std::env::var_os("TILEWRIGHT_NCCL").filter(|path| !path.is_empty()).map(PathBuf::from);
        let text = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
        let secret = text("TILEWRIGHT_SECRET").map(Secret);
        let job = text("TILEWRIGHT_JOB").or_else(|| text("SLURM_JOB_ID")).unwrap_or_default();
        Self { limit: Duration::from_secs(120), route: None, library, secret, job }
    }

    /// Sets the timeout, at most a day, of each wait for other ranks: connecting, each call, each queued reduction.
    ///
    /// A reduction's time counts from when its stream reaches it. A replay of a graph that holds reductions counts as one.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { limit: limit.clamp(Duration::from_millis(1), Duration::from_secs(24 * 60 * 60)), ..self }
    }

    /// Forces this route. Connecting fails if the route is unavailable.
    pub fn route(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    /// Loads NCCL from this file.
    pub fn library(self, path: impl Into<PathBuf>) -> Self {
        Self { library: Some(path.into()), ..self }
    }

    /// Sets the secret that a process needs to [`join`](Self::join). It is never sent. The default is
    /// `TILEWRIGHT_SECRET`, or else the text of `~/.config/tilewright/secret`, which is generated at its first use.
    pub fn secret(self, secret: impl Into<String>) -> Self {
        Self { secret: Some(Secret(secret.into())), ..self }
    }

    /// Tells apart jobs that share a secret: a rank [joins](Self::join) only a rank 0 with the same name. By default it is
    /// `TILEWRIGHT_JOB`, or else `SLURM_JOB_ID`, or else empty.
    pub fn job(self, name: impl Into<String>) -> Self {
        Self { job: name.into(), ..self }
    }

    /// Connects one rank per entry of `devices`, all in this process. Run each on its own thread. Devices may repeat.
    pub fn threads(&self, devices: &[Device]) -> Result<Vec<Communicator>> {
        check_rank(0, devices.len())?;
        let is_shared = (1..devices.len()).any(|rank| devices[..rank].contains(&devices[rank]));
        let library = self.load(0, devices, is_shared)?;
        std::thread::scope(|scope| {
            let channels = threads::channels(devices.len(), self.limit).into_iter().zip(devices).enumerate();
            let start = |(rank, (channel, device))| {
                scope.spawn(move || self.start(device, [rank, devices.len()], Box::new(channel), library))
            };
            let started: Vec<_> = channels.map(start).collect();
            started
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    /// Connects this process as one of `size` ranks, on any machines. Rank 0 listens at `address` for the others.
    ///
    /// If the host is a machine's name that resolves to loopback on rank 0's machine, rank 0 listens on every interface. An IP
    /// address, or `localhost`, is taken as it is.
    ///
    /// Only processes with the same [`secret`](Self::secret) and [`job`](Self::job) are let in. Traffic is not encrypted.
    pub fn join(&self, device: &Device, rank: usize, size: usize, address: impl Address) -> Result<Communicator> {
        check_rank(rank, size)?;
        let failure = |reason| Error::Collective { rank, reason };
        let addresses: Vec<_> = address
            .to_socket_addrs()
            .map_err(|cause| failure(format!("rank 0's address is not a HOST:PORT that resolves: {cause}")))?
            .collect();
        if rank == 0 {
            let addresses = address::listening(address.host(), &addresses);
            let listener = TcpListener::bind(&addresses[..])
                .map_err(|cause| failure(format!("it cannot listen at {addresses:?}: {cause}")))?;
            return self.lead(device, size, listener);
        }
        let library = self.load(rank, std::slice::from_ref(device), false)?;
        let leader = self.key().and_then(|key| admission::apply(&addresses, &key, [rank, size], self.limit));
        let channel = sockets::Member { leader: leader.map_err(failure)?, size, limit: self.limit };
        self.start(device, [rank, size], Box::new(channel), library)
    }

    /// As [`join`](Self::join) for rank 0, on a listener that you have bound, for example to port 0 for a free port.
    pub fn lead(&self, device: &Device, size: usize, listener: TcpListener) -> Result<Communicator> {
        check_rank(0, size)?;
        let library = self.load(0, std::slice::from_ref(device), false)?;
        let members = match size {
            1 => Ok(Vec::new()),
            _ => self.key().and_then(|key| admission::admit(&listener, &key, size, self.limit)),
        };
        drop(listener);
        let members = members.map_err(|reason| Error::Collective { rank: 0, reason })?;
        self.start(device, [0, size], Box::new(sockets::Leader { members, limit: self.limit }), library)
    }

    fn key(&self) -> Result<Key, String> {
        Key::new(&self.secret.clone().map_or_else(Secret::of_user, Ok)?, &self.job)
    }

    /// Loads NCCL, or returns `None` if the route is through the host.
    fn load(&self, rank: usize, devices: &[Device], is_shared: bool) -> Result<Option<Library>> {
        let is_possible = !is_shared && devices.iter().all(|device| !device.description().is_simulated);
        if self.route == Some(Route::Host) || (self.route.is_none() && !is_possible) {
            return Ok(None);
        }
        let library = Library::load(self.library.as_deref())?;
        let reason = "NCCL needs a GPU of its own for each rank; use `Route::Host` instead".to_owned();
        if is_possible { Ok(Some(library)) } else { Err(Error::Collective { rank, reason }) }
    }

    fn start(
        &self,
        device: &Device,
        [rank, size]: [usize; 2],
        mut channel: Box<dyn Channel>,
        library: Option<Library>,
    ) -> Result<Communicator> {
        let (route, id) = match library {
            Some(library) => ("NCCL\n", if rank == 0 { library.new_id()?.0 } else { [0; ID_BYTES] }),
            None => ("the route through the host\n", [0; ID_BYTES]),
        };
        let all = agree(&mut *channel, [route.as_bytes(), &id].concat())
            .map_err(|reason| Error::Collective { rank, reason })?;
        let id = Id(*all[0].last_chunk().expect("all messages have one length"));
        let nccl = library.map(|library| Watched::start(library, device, id, [rank, size], self.limit)).transpose()?;
        Ok(Communicator(Arc::new(Rank {
            rank,
            size,
            device: device.clone(),
            nccl,
            channel: Mutex::new(Ok(channel)),
            counts: Mutex::default(),
            side_stream: device.new_stream()?,
        })))
    }
}

fn check_rank(rank: usize, size: usize) -> Result<()> {
    let reason = format!("a group has 1 to {} ranks, numbered from 0, and this one has {size}", Connector::MAX_RANKS);
    if rank < size && size <= Connector::MAX_RANKS { Ok(()) } else { Err(Error::Collective { rank, reason }) }
}
