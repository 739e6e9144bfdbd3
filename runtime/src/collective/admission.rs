//! The handshake in which rank 0 and a connecting process prove to each other that they belong to the same job.
//!
//! | From | Message |
//! |---|---|
//! | Rank 0 | The challenge: [`GREETING`] and a nonce |
//! | The caller | The claim: [`GREETING`], its rank, the group's size, a nonce, and a proof of the challenge and those |
//! | Rank 0 | The verdict, in a frame: a proof of all so far, then why the caller is turned away, if it is |

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::key::{Key, NONCE_BYTES, PROOF_BYTES, nonce};
use super::sockets::{GRACE, Timed, announce, blame};

/// The magic bytes that open the handshake. The digit is the protocol's version.
const GREETING: [u8; 8] = *b"tilewrt2";
const CHALLENGE_BYTES: usize = GREETING.len() + NONCE_BYTES;
const CLAIM_BYTES: usize = GREETING.len() + 2 * size_of::<u64>() + NONCE_BYTES + PROOF_BYTES;
/// A verdict is a proof and one sentence.
const MAX_VERDICT_BYTES: u64 = 1024;
/// The limit on connections that have not yet sent a claim. Beyond it the oldest is closed, so that stray connections
/// cannot use up the process's file descriptors. A real rank whose connection is closed connects again.
const MAX_CALLERS: usize = 64;
const PAUSE: Duration = Duration::from_millis(10);

/// A connection that has been sent a challenge. Its socket is non-blocking, so it cannot stall rank 0.
struct Caller {
    socket: TcpStream,
    challenge: Vec<u8>,
    /// The bytes of the claim that have arrived so far.
    claim: Vec<u8>,
}

impl Caller {
    fn challenge(mut socket: TcpStream) -> io::Result<Self> {
        let challenge = [&GREETING[..], &nonce()?].concat();
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        socket.write_all(&challenge)?;
        Ok(Self { socket, challenge, claim: Vec::new() })
    }

    /// Reads the bytes that have arrived. Returns whether the claim is complete or the connection has ended.
    fn has_finished(&mut self) -> bool {
        let missing = (CLAIM_BYTES - self.claim.len()) as u64;
        let outcome = (&self.socket).take(missing).read_to_end(&mut self.claim);
        !outcome.is_err_and(|cause| cause.kind() == ErrorKind::WouldBlock)
    }

    /// The claimed rank and group size, or `None` if the claim's proof is wrong.
    fn rank_and_size(&self, key: &Key) -> Option<[usize; 2]> {
        let (stated, proof) = self.claim.split_at(CLAIM_BYTES - PROOF_BYTES);
        let words = stated.as_chunks().0;
        let is_proven = key.verifies(&[b"claim", &self.challenge, stated], proof);
        is_proven.then(|| [words[1], words[2]].map(|word| u64::from_le_bytes(word) as usize))
    }

    fn answer(self, proof: [u8; PROOF_BYTES], refusal: &str) -> io::Result<TcpStream> {
        self.socket.set_nonblocking(false)?;
        Timed(&self.socket, Instant::now() + GRACE).send([&[&proof, refusal.as_bytes()].concat()[..]])?;
        Ok(self.socket)
    }
}

/// Rank 0's side: accepts every other rank's connection, in rank order. Strays neither end nor delay the wait.
pub(super) fn admit(listener: &TcpListener, key: &Key, size: usize, limit: Duration) -> Result<Vec<TcpStream>, String> {
    let deadline = Instant::now() + limit;
    let mut members: Vec<Option<TcpStream>> = (1..size).map(|_| None).collect();
    let mut callers = VecDeque::new();
    let mut last_refusal = String::new();
    listener.set_nonblocking(true).map_err(|cause| format!("its socket failed: {cause}"))?;
    while let Some(missing) = members.iter().position(Option::is_none) {
        if Instant::now() > deadline {
            let failure = format!("rank {} did not join within {limit:?}{last_refusal}", missing + 1);
            return Err(announce(members.iter().flatten(), failure));
        }
        match listener.accept() {
            Ok((socket, _)) => callers.extend(Caller::challenge(socket)),
            Err(_) => sleep(PAUSE),
        }
        for mut caller in std::mem::take(&mut callers) {
            if !caller.has_finished() {
                callers.push_back(caller);
            } else if caller.claim.len() == CLAIM_BYTES
                && caller.claim.starts_with(&GREETING)
                && let Some(refusal) = seat(caller, key, &mut members)
            {
                last_refusal = format!("; a process was turned away, as {refusal}");
            }
        }
        if callers.len() > MAX_CALLERS {
            callers.pop_front();
        }
    }
    Ok(members.into_iter().flatten().collect())
}

/// Answers a complete claim, and stores an accepted connection in `members`. Returns the reason for a refusal.
fn seat(caller: Caller, key: &Key, members: &mut [Option<TcpStream>]) -> Option<String> {
    let Some([rank, claimed]) = caller.rank_and_size(key) else {
        // An unauthenticated caller is sent nothing that was derived from the key.
        _ = caller.answer([0; PROOF_BYTES], "");
        return Some("it belongs to another job, or has another secret".to_owned());
    };
    let (size, proof) = (members.len() + 1, key.prove(&[b"verdict", &caller.challenge, &caller.claim]));
    let refusal = match members.get_mut(rank.wrapping_sub(1)) {
        Some(free @ None) if claimed == size => {
            *free = caller.answer(proof, "").ok();
            return None;
        }
        Some(Some(_)) if claimed == size => format!("two processes say that they are rank {rank}"),
        _ => format!("rank 0 is one of {size}, but rank {rank} one of {claimed}"),
    };
    _ = caller.answer(proof, &refusal);
    Some(refusal)
}

/// The side of every other rank: connects to rank 0, retrying until it listens or `limit` has passed.
pub(super) fn apply(
    addresses: &[SocketAddr],
    key: &Key,
    rank_and_size: [usize; 2],
    limit: Duration,
) -> Result<TcpStream, String> {
    let deadline = Instant::now() + limit;
    let mut cause = io::Error::from(ErrorKind::AddrNotAvailable);
    for address in addresses.iter().cycle().take_while(|_| Instant::now() < deadline) {
        cause = match TcpStream::connect_timeout(address, limit.min(GRACE)) {
            Ok(leader) => match claim(Timed(&leader, deadline), key, rank_and_size) {
                Ok(None) => return Ok(leader),
                Ok(Some(refusal)) => return Err(refusal),
                Err(cause) if matches!(cause.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock) => {
                    return Err(blame(0, limit, &cause));
                }
                Err(cause) => cause,
            },
            Err(cause) => cause,
        };
        sleep(PAUSE);
    }
    Err(format!("rank 0 did not answer at {addresses:?} within {limit:?} ({cause})"))
}

/// Answers rank 0's challenge. Returns the reason if this rank is refused.
fn claim(mut leader: Timed<'_>, key: &Key, rank_and_size: [usize; 2]) -> io::Result<Option<String>> {
    let mut challenge = [0; CHALLENGE_BYTES];
    leader.0.set_nodelay(true)?;
    leader.read_exact(&mut challenge)?;
    if !challenge.starts_with(&GREETING) {
        return Err(io::Error::other("another program, or another release, listens there"));
    }
    let [rank, size] = rank_and_size.map(|number| (number as u64).to_le_bytes());
    let mut claim = [&GREETING[..], &rank, &size, &nonce()?].concat();
    claim.extend(key.prove(&[b"claim", &challenge, &claim]));
    leader.write_all(&claim)?;
    let verdict = leader.receive_up_to(MAX_VERDICT_BYTES)?;
    Ok(match verdict.split_at_checked(PROOF_BYTES) {
        Some((proof, refusal)) if key.verifies(&[b"verdict", &challenge, &claim], proof) => {
            (!refusal.is_empty()).then(|| String::from_utf8_lossy(refusal).into_owned())
        }
        _ => Some(Key::mismatch()),
    })
}
