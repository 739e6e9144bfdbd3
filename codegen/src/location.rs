//! Positions in source files, and whose file each is.

/// What the paths of the DSL's files begin with, in PTX and in rustc's messages.
pub(crate) const DSL_PREFIX: &str = "tilewright-dsl";

/// What the paths of `core`'s files begin with.
pub(crate) const CORE_PREFIX: &str = "/rustc/";

/// What the paths of crates from a registry or from git begin with.
pub(crate) const FETCHED_PREFIX: &str = "/cargo/";

/// What the paths of the kernel crate's files begin with in PTX that lists inlined calls. Those lists omit each
/// crate's folder, so one crate's `src/lib.rs` would look like another's.
pub(crate) const KERNEL_CRATE_PREFIX: &str = "/kernel-crate/";

/// A position in a source file. As in rustc, lines and columns count from 1, and columns count characters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Location {
    pub file: String,
    pub line: usize,
    pub column: usize,
}

/// Whether `file` belongs to `core` or to a crate that cargo fetched.
pub(crate) fn is_third_party(file: &str) -> bool {
    file.starts_with(CORE_PREFIX) || file.starts_with(FETCHED_PREFIX)
}

/// The folder of the fetched crate that holds `file`, such as `libm-0.2.16`.
pub(crate) fn fetched_crate(file: &str) -> Option<&str> {
    // A crate lies in a folder for its registry, and a git checkout in a folder for its repository.
    let mut folders = file.strip_prefix(FETCHED_PREFIX)?.split(['/', '\\']);
    let (source, name) = (folders.next()?, folders.next()?);
    Some(if name.contains('.') { name } else { source })
}

/// Whether `file` is one that a kernel's author edits.
pub(crate) fn is_authors(file: &str) -> bool {
    !is_third_party(file) && !file.starts_with(DSL_PREFIX)
}
