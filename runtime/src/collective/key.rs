//! The shared secret, and the HMAC key that authenticates a job's ranks.

use std::fmt;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use hmac::{Hmac, Mac};
use sha2::Sha256;

pub(super) const PROOF_BYTES: usize = 32;
pub(super) const NONCE_BYTES: usize = 32;
/// The default secret's path, relative to the home folder.
const SECRET_FILE: &str = ".config/tilewright/secret";

/// Text that [`Debug`] does not show.
#[derive(Clone)]
pub(super) struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl Secret {
    /// Reads the user's secret file, creating it at first use.
    pub fn of_user() -> Result<Self, String> {
        let remedy = "or give every rank the same TILEWRIGHT_SECRET";
        let home = std::env::home_dir().ok_or(format!("there is no home folder for a secret; set HOME, {remedy}"))?;
        let path = home.join(SECRET_FILE);
        Self::in_file(&path)
            .map_err(|cause| format!("cannot read or create {} ({cause}); fix that, {remedy}", path.display()))
    }

    fn in_file(path: &Path) -> io::Result<Self> {
        if let Some(folder) = path.parent().filter(|_| !path.exists()) {
            fs::create_dir_all(folder)?;
            // Only its owner can read a temporary file. Of ranks that start together, the first to put one in place wins.
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            writeln!(file, "{}", nonce()?.map(|byte| format!("{byte:02x}")).concat())?;
            file.as_file().sync_all()?;
            match file.persist_noclobber(path) {
                Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => return Err(failure.error),
                _ => {}
            }
        }
        fs::read_to_string(path).map(Self)
    }
}

pub(super) fn nonce() -> io::Result<[u8; NONCE_BYTES]> {
    let mut bytes = [0; NONCE_BYTES];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(io::Error::other)
}

/// HMAC-SHA-256 under a secret and a job's name.
pub(super) struct Key(Hmac<Sha256>);

impl Key {
    pub fn new(secret: &Secret, job: &str) -> Result<Self, String> {
        let secret = secret.0.trim();
        if secret.is_empty() {
            return Err(format!(
                "the secret is empty, which would let anyone in; give another, or delete ~/{SECRET_FILE}"
            ));
        }
        let mut mac = Hmac::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length");
        Mac::update(&mut mac, &[&(job.len() as u64).to_le_bytes(), job.as_bytes()].concat());
        Ok(Self(mac))
    }

    pub fn prove(&self, parts: &[&[u8]]) -> [u8; PROOF_BYTES] {
        self.0.clone().chain_update(parts.concat()).finalize().into_bytes().into()
    }

    /// Checks `proof` against the HMAC of `parts`, in constant time.
    pub fn verifies(&self, parts: &[&[u8]], proof: &[u8]) -> bool {
        self.0.clone().chain_update(parts.concat()).verify_slice(proof).is_ok()
    }

    pub fn mismatch() -> String {
        format!(
            "rank 0 at this address belongs to another job, or has another secret; give all ranks the same TILEWRIGHT_JOB, \
             and the same TILEWRIGHT_SECRET or ~/{SECRET_FILE}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_that_start_together_make_one_private_random_secret() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(SECRET_FILE);
        let secrets = std::thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(|| Secret::in_file(&path).unwrap().0)).map(|rank| rank.join().unwrap())
        });
        assert!(secrets.iter().all(|secret| *secret == secrets[0] && secret.trim().len() == 64));
        assert_ne!(Secret::in_file(&folder.path().join("other")).unwrap().0, secrets[0]);
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0);
    }
}
