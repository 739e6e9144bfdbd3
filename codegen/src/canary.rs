//! Checks an untested rustc for a known miscompilation: a barrier between two branches on the same condition is
//! duplicated into each arm, so the threads of a block wait at different barriers.

use std::fs;
use std::path::Path;

use tilewright_dsl::descriptor::Arch;

use crate::error::{Doing, Error, Result};
use crate::source::{Mode, Source};
use crate::toolchain::Toolchain;

const KERNELS: &str = include_str!("../canary/barriers.rs");

/// Each canary kernel, and the collective instruction that its PTX must contain exactly once.
const COLLECTIVES: [(&str, &str); 4] =
    [("bare", "bar.sync"), ("block", "bar.sync"), ("warp", "stmatrix"), ("warpgroup", "wgmma.wait_group")];

pub(crate) fn check(toolchain: &Toolchain, tested: &[&str]) -> Result<()> {
    let (scratch, root) = (toolchain.cache.scratch()?, Path::new("barriers.rs"));
    fs::write(scratch.path().join(root), KERNELS).doing("write to", scratch.path())?;
    let source = Source::read(toolchain, scratch.path(), root, Arch::Sm90a, Default::default())?;
    for (name, collective) in COLLECTIVES {
        let entry = source.entries.iter().find(|entry| entry.name == name).expect("the canary declares it");
        let copies = source.compile(entry, Arch::Sm90a, Mode::Plain)?.matches(collective).count();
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
