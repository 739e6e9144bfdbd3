//! A trial of an untested compiler on the case that rustc is known to get wrong: a barrier between two branches on
//! the same condition comes out as one barrier in each arm.

use std::fs;
use std::path::Path;

use crate::Arch;
use crate::error::{Doing, Error, Result};
use crate::source::Source;
use crate::toolchain::Toolchain;

const KERNELS: &str = include_str!("../canary/barriers.rs");

/// Each kernel of the trial, and the collective that it has exactly once.
const COLLECTIVES: [(&str, &str); 4] =
    [("bare", "bar.sync"), ("block", "bar.sync"), ("warp", "stmatrix"), ("warpgroup", "wgmma.wait_group")];

pub(crate) fn check(toolchain: &Toolchain, tested: &[&str]) -> Result<()> {
    let (scratch, root) = (toolchain.cache.scratch()?, Path::new("barriers.rs"));
    fs::write(scratch.path().join(root), KERNELS).doing("write to", scratch.path())?;
    let source = Source::read(toolchain, scratch.path(), root, Arch::Sm90a, Default::default())?;
    for (name, collective) in COLLECTIVES {
        let entry = source.entries.iter().find(|entry| entry.name == name).expect("the trial declares it");
        let copies = source.compile(entry, Arch::Sm90a)?.matches(collective).count();
        if copies != 1 {
            return Err(Error::new(format!(
                "rustc {} turns one `{collective}` into {copies}, which would corrupt kernels: set TILEWRIGHT_RUSTC \
                 to the rustc of release {}",
                toolchain.rustc.release(),
                tested.join(" or "),
            )));
        }
    }
    Ok(())
}
