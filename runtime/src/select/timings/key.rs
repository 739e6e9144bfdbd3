//! The keys of the tuning file. Their spellings are part of the file's format.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::Compiled;
use crate::device::{DeviceDescription, ptx};
use crate::sync::lock;

/// A device and a problem.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub device: String,
    pub problem: String,
}

impl Key {
    pub fn new(device: &DeviceDescription, family: &str, problem: &str) -> Self {
        let (major, minor) = device.compute_capability;
        let device = format!("{}, sm_{major}{minor}, {} SMs", device.name, device.sm_count);
        Self { device, problem: format!("{family} {problem}") }
    }
}

/// What tells one candidate of a problem from the others.
pub struct Label {
    pub variant: &'static str,
    pub compiled: Option<&'static Compiled>,
    pub swapped: bool,
    pub split: u32,
    pub cut: String,
}

/// A candidate that may have a timing.
pub trait Timed: Copy {
    fn label(&self) -> Label;
}

/// A digest of a kernel's code.
pub(crate) fn identity(compiled: &'static Compiled) -> String {
    static KNOWN: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());
    lock(&KNOWN).entry(std::ptr::from_ref(compiled).addr()).or_insert_with(|| digest(&ptx(compiled))).clone()
}

/// The 64-bit FNV-1a hash of `ptx` without `.loc` and `.file` lines, so that moving Rust code keeps timings valid.
pub(crate) fn digest(ptx: &str) -> String {
    let code =
        ptx.split_inclusive('\n').filter(|line| !matches!(line.split_whitespace().next(), Some(".loc" | ".file")));
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    format!("{:016x}", code.flat_map(str::bytes).fold(0xCBF2_9CE4_8422_2325, mix))
}
