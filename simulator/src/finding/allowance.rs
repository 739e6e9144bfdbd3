//! Allowances: findings that a user has judged harmless, named by kind and line.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::{FindingKind, SourceLocation};

/// A kind of finding that is not reported at one line. It is written `KIND@FILE:LINE`, or `KIND@LINE` for a line of the PTX.
///
/// The line may be either of a finding's two. `FILE` may leave out leading folders.
///
/// ```
/// # use tilewright_sim::Allowance;
/// assert!("race@kernel.py:12".parse::<Allowance>().is_ok());
/// assert!("read-before-copy@340".parse::<Allowance>().is_ok());
/// assert!("deadlock@340".parse::<Allowance>().is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    kind: FindingKind,
    file: Option<PathBuf>,
    line: u32,
}

/// Text that is not an [`Allowance`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot allow `{text}`: {reason}")]
pub struct AllowanceError {
    text: String,
    reason: String,
}

impl Allowance {
    pub(crate) fn covers(&self, kind: FindingKind, ptx_line: u32, locations: &[SourceLocation]) -> bool {
        let is_here = |file| locations.iter().any(|at| at.line == self.line && Path::new(&at.file).ends_with(file));
        kind == self.kind && self.file.as_ref().map_or(ptx_line == self.line, is_here)
    }
}

fn letters(name: &str) -> String {
    name.to_lowercase().replace([' ', '-', '_'], "")
}

impl FromStr for Allowance {
    type Err = AllowanceError;

    fn from_str(text: &str) -> Result<Self, AllowanceError> {
        let refusal = |reason| AllowanceError { text: text.to_owned(), reason };
        let malformed =
            || refusal("write KIND@FILE:LINE, as in race@kernel.py:12, or KIND@LINE for the PTX".to_owned());
        let (name, place) = text.split_once('@').ok_or_else(malformed)?;
        let (file, line) = place.rsplit_once(':').map_or((None, place), |(file, line)| (Some(file.into()), line));
        let is_named =
            |kind: &FindingKind| [kind.to_string(), format!("{kind:?}")].iter().any(|it| letters(it) == letters(name));
        let Some(kind) = FindingKind::ALLOWABLE.into_iter().find(is_named) else {
            let names = FindingKind::ALLOWABLE.map(|kind| kind.to_string().replace(' ', "-"));
            return Err(refusal(format!("a launch can go on only after these kinds: {}", names.join(", "))));
        };
        Ok(Self { kind, file, line: line.parse().map_err(|_| malformed())? })
    }
}
