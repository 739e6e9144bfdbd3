//! The channel between ranks that are processes. Each sends rank 0 its message over TCP, and receives all messages.
//!
//! A frame is an 8-byte little-endian length, followed by that many bytes. Rank 0 answers either with one frame that
//! holds an error message, or with an empty frame and then a frame for each rank.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Channel;

/// How much longer the other ranks wait than rank 0, so that rank 0 can tell them which rank is late.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// A connection whose reads and writes time out at a deadline.
pub(super) struct Timed<'a>(pub &'a TcpStream, pub Instant);

impl Timed<'_> {
    fn left(&self) -> io::Result<Duration> {
        Some(self.1.saturating_duration_since(Instant::now()))
            .filter(|left| !left.is_zero())
            .ok_or(ErrorKind::TimedOut.into())
    }

    pub fn send<'a>(&mut self, frames: impl IntoIterator<Item = &'a [u8]>) -> io::Result<()> {
        let mut bytes = Vec::new();
        for frame in frames {
            bytes.extend((frame.len() as u64).to_le_bytes());
            bytes.extend(frame);
        }
        self.write_all(&bytes)
    }

    fn receive(&mut self) -> io::Result<Vec<u8>> {
        self.receive_up_to(u64::MAX)
    }

    /// Reads a frame of at most `most_bytes`. Memory is allocated as bytes arrive, not for the claimed length.
    pub fn receive_up_to(&mut self, most_bytes: u64) -> io::Result<Vec<u8>> {
        let (mut len, mut frame) = ([0; 8], Vec::new());
        self.read_exact(&mut len)?;
        let len = u64::from_le_bytes(len);
        if self.take(len.min(most_bytes)).read_to_end(&mut frame)? as u64 == len {
            Ok(frame)
        } else {
            Err(ErrorKind::UnexpectedEof.into())
        }
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.set_read_timeout(Some(self.left()?))?;
        self.0.read(bytes)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.set_write_timeout(Some(self.left()?))?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn blame(rank: usize, limit: Duration, cause: &io::Error) -> String {
    match cause.kind() {
        ErrorKind::TimedOut | ErrorKind::WouldBlock => format!("rank {rank} did not come within {limit:?}"),
        _ => format!("rank {rank} has left ({cause})"),
    }
}

/// Rank 0's end of the channel.
pub(super) struct Leader {
    /// The connections to ranks 1 and up, in order.
    pub members: Vec<TcpStream>,
    pub limit: Duration,
}

/// Sends `failure` to every member that is still connected, and returns it.
pub(super) fn announce<'a>(members: impl IntoIterator<Item = &'a TcpStream>, failure: String) -> String {
    let deadline = Instant::now() + GRACE / 2;
    members.into_iter().for_each(|member| _ = Timed(member, deadline).send([failure.as_bytes()]));
    failure
}

impl Channel for Leader {
    fn exchange(&mut self, message: Vec<u8>) -> Result<Arc<[Vec<u8>]>, String> {
        let (deadline, mut all) = (Instant::now() + self.limit, vec![message]);
        let lost = |rank, cause| announce(&self.members, blame(rank, self.limit, &cause));
        for (member, rank) in self.members.iter().zip(1..) {
            all.push(Timed(member, deadline).receive().map_err(|cause| lost(rank, cause))?);
        }
        let deadline = Instant::now() + self.limit;
        for (member, rank) in self.members.iter().zip(1..) {
            let frames = [&[][..]].into_iter().chain(all.iter().map(Vec::as_slice));
            Timed(member, deadline).send(frames).map_err(|cause| lost(rank, cause))?;
        }
        Ok(all.into())
    }
}

/// The end of the channel at any rank other than 0.
pub(super) struct Member {
    pub leader: TcpStream,
    pub size: usize,
    pub limit: Duration,
}

impl Channel for Member {
    fn exchange(&mut self, message: Vec<u8>) -> Result<Arc<[Vec<u8>]>, String> {
        let mut leader = Timed(&self.leader, Instant::now() + self.limit + GRACE);
        let lost = |cause: io::Error| blame(0, self.limit, &cause);
        // Receive even if the send fails: rank 0 may have sent an error message before it closed the connection.
        let (sent, failure) = (leader.send([&message[..]]), leader.receive().map_err(lost)?);
        if !failure.is_empty() {
            return Err(String::from_utf8_lossy(&failure).into_owned());
        }
        sent.and_then(|()| (0..self.size).map(|_| leader.receive()).collect()).map_err(lost)
    }
}
