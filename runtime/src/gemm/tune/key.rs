//! What a timing is filed under. These spellings are part of the file's format.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::backend::lock;
use crate::gemm::select::{Problem, Reach};
use crate::{Accumulation, Compiled, DeviceDescription};

/// A device and a problem.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::gemm) struct Key {
    pub device: String,
    pub problem: String,
}

impl Key {
    pub fn new(device: &DeviceDescription, family: &str, problem: &Problem) -> Self {
        let (major, minor) = device.compute_capability;
        let device = format!("{}, sm_{major}{minor}, {} SMs", device.name, device.sm_count);
        Self { device, problem: format!("{family} {}", spell(problem)) }
    }
}

fn spell(problem: &Problem) -> String {
    // Every field is named, so that a new one cannot be forgotten. It must add nothing at its default value, or the
    // timings in users' files would no longer be found.
    let Problem {
        shape: [m, n, k],
        planes,
        fuses,
        inputs: (a, b),
        output,
        accumulation,
        reach,
        swap,
        split,
        portable,
        groups,
        // The family's name says it.
        is_plain: _,
    } = *problem;
    let [of_a, of_b, of_d] = reach.map(|Reach { row_major, col_major }| match (row_major, col_major) {
        (true, true) => "both",
        (true, false) => "row",
        (false, true) => "col",
        (false, false) => "strided",
    });
    let mut words = vec![format!("{m}x{n}x{k} a={a}:{of_a} b={b}:{of_b} d={output}:{of_d}")];
    words.extend((accumulation != Accumulation::Promoted).then(|| format!("{accumulation:?}").to_lowercase()));
    words.extend((planes != [1; 3]).then(|| format!("planes={},{},{}", planes[0], planes[1], planes[2])));
    words.extend(groups.map(|axis| format!("groups={axis:?}")));
    words.extend(fuses.then(|| "fused".to_owned()));
    words.extend(portable.then(|| "portable".to_owned()));
    words.extend(swap.map(|swap| format!("swap={swap}")));
    words.extend(split.map(|split| format!("split={split}")));
    words.join(" ")
}

/// A digest of a kernel's code.
pub(super) fn identity(compiled: &'static Compiled) -> String {
    static KNOWN: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());
    lock(&KNOWN).entry(std::ptr::from_ref(compiled).addr()).or_insert_with(|| digest(&crate::ptx(compiled))).clone()
}

/// 64-bit FNV-1a, of all but the source markers: moving a line of Rust makes no other kernel.
pub(super) fn digest(ptx: &str) -> String {
    let code =
        ptx.split_inclusive('\n').filter(|line| !matches!(line.split_whitespace().next(), Some(".loc" | ".file")));
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    format!("{:016x}", code.flat_map(str::bytes).fold(0xCBF2_9CE4_8422_2325, mix))
}
