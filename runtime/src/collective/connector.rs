//! How ranks find each other.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::address::{self, Address};
use super::key::{Key, Secret};
use super::nccl::{ID_BYTES, Id, Library};
use super::watchdog::Watched;
use super::{Communicator, Meeting, Rank, admission, agree, sockets, threads};
use crate::device::Device;
use crate::error::{Error, Result};

/// The way that values travel between ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// NCCL, which needs a GPU of its own for each rank.
    Nccl,
    /// Through the hosts' memory, summed in `f32` in the ranks' order. It is slow, and serves simulators and ranks that share a GPU.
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
    /// The most ranks of a group.
    pub const MOST_RANKS: usize = 1024;

    /// With a time limit of two minutes. It takes NCCL where it can, and loads what `TILEWRIGHT_NCCL` names, or `libnccl.so.2`.
    pub fn new() -> Self {
        let library = std::env::var_os("TILEWRIGHT_NCCL").filter(|path| !path.is_empty()).map(PathBuf::from);
        let text = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
        let secret = text("TILEWRIGHT_SECRET").map(Secret);
        let job = text("TILEWRIGHT_JOB").or_else(|| text("SLURM_JOB_ID")).unwrap_or_default();
        Self { limit: Duration::from_secs(120), route: None, library, secret, job }
    }

    /// How long a rank waits for the others: at the start, at each call, and in each queued reduction. At most a day.
    ///
    /// A reduction's time counts from when its stream reaches it. A replay of a graph that holds reductions counts as one.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { limit: limit.clamp(Duration::from_millis(1), Duration::from_secs(24 * 60 * 60)), ..self }
    }

    /// Takes this route, or fails.
    pub fn route(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    /// Loads NCCL from this file.
    pub fn library(self, path: impl Into<PathBuf>) -> Self {
        Self { library: Some(path.into()), ..self }
    }

    /// What a process must know to [`join`](Self::join). It is never sent. By default it is `TILEWRIGHT_SECRET`, or else the
    /// text of `~/.config/tilewright/secret`, which is filled with random digits at its first use.
    pub fn secret(self, secret: impl Into<String>) -> Self {
        Self { secret: Some(Secret(secret.into())), ..self }
    }

    /// Tells apart jobs that share a secret: a rank [joins](Self::join) only a rank 0 with the same name. By default it is
    /// `TILEWRIGHT_JOB`, or else `SLURM_JOB_ID`, or else empty.
    pub fn job(self, name: impl Into<String>) -> Self {
        Self { job: name.into(), ..self }
    }

    /// A rank for each device, in one process. Give each to a thread of its own. A device may come several times.
    pub fn threads(&self, devices: &[Device]) -> Result<Vec<Communicator>> {
        check_rank(0, devices.len())?;
        let is_shared = (1..devices.len()).any(|rank| devices[..rank].contains(&devices[rank]));
        let library = self.load(0, devices, is_shared)?;
        std::thread::scope(|scope| {
            let meetings = threads::meetings(devices.len(), self.limit).into_iter().zip(devices).enumerate();
            let start = |(rank, (meeting, device))| {
                scope.spawn(move || self.start(device, [rank, devices.len()], Box::new(meeting), library))
            };
            let started: Vec<_> = meetings.map(start).collect();
            started
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }

    /// One of `size` ranks that are processes, on any machines. Rank 0 listens at `address`, and the others connect to it.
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
            .map_err(|cause| failure(format!("rank 0's address is no HOST:PORT that can be found: {cause}")))?
            .collect();
        if rank == 0 {
            let addresses = address::listening(address.host(), &addresses);
            let listener = TcpListener::bind(&addresses[..])
                .map_err(|cause| failure(format!("it cannot listen at {addresses:?}: {cause}")))?;
            return self.lead(device, size, listener);
        }
        let library = self.load(rank, std::slice::from_ref(device), false)?;
        let leader = self.key().and_then(|key| admission::apply(&addresses, &key, [rank, size], self.limit));
        let meeting = sockets::Member { leader: leader.map_err(failure)?, size, limit: self.limit };
        self.start(device, [rank, size], Box::new(meeting), library)
    }

    /// Rank 0 of [`join`](Self::join), on a socket that you have bound: to port 0, say, for a free one.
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

    /// NCCL, if that is the route.
    fn load(&self, rank: usize, devices: &[Device], is_shared: bool) -> Result<Option<Library>> {
        let is_possible = !is_shared && devices.iter().all(|device| !device.description().is_simulated);
        if self.route == Some(Route::Host) || (self.route.is_none() && !is_possible) {
            return Ok(None);
        }
        let library = Library::load(self.library.as_deref())?;
        let reason = "NCCL needs a GPU of its own for each rank; take the route through the host".to_owned();
        if is_possible { Ok(Some(library)) } else { Err(Error::Collective { rank, reason }) }
    }

    fn start(
        &self,
        device: &Device,
        [rank, size]: [usize; 2],
        mut meeting: Box<dyn Meeting>,
        library: Option<Library>,
    ) -> Result<Communicator> {
        let (route, id) = match library {
            Some(library) => ("NCCL\n", if rank == 0 { library.new_id()?.0 } else { [0; ID_BYTES] }),
            None => ("the route through the host\n", [0; ID_BYTES]),
        };
        let all = agree(&mut *meeting, [route.as_bytes(), &id].concat())
            .map_err(|reason| Error::Collective { rank, reason })?;
        let id = Id(*all[0].last_chunk().expect("all messages have one length"));
        let nccl = library.map(|library| Watched::start(library, device, id, [rank, size], self.limit)).transpose()?;
        Ok(Communicator(Arc::new(Rank {
            rank,
            size,
            device: device.clone(),
            nccl,
            meeting: Mutex::new(Ok(meeting)),
            counts: Mutex::default(),
            side_stream: device.new_stream()?,
        })))
    }
}

fn check_rank(rank: usize, size: usize) -> Result<()> {
    let reason = format!("a group has 1 to {} ranks, numbered from 0, and this one has {size}", Connector::MOST_RANKS);
    if rank < size && size <= Connector::MOST_RANKS { Ok(()) } else { Err(Error::Collective { rank, reason }) }
}
