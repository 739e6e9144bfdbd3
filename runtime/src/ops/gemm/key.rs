//! The key under which a GEMM's timings are stored. These spellings are part of the file's format.

use super::candidates::{Choice, Problem, Reach};
use crate::Accumulation;
use crate::select::timings::{Label, Timed};

impl Timed for Choice {
    fn label(&self) -> Label {
        let Self { variant, transposed: swapped, split } = *self;
        Label { variant: variant.name, compiled: variant.compiled, swapped, split, cut: String::new() }
    }
}

pub(super) fn spell(problem: &Problem) -> String {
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
        blocks,
        weights,
        gather,
        // The family's name already implies this field.
        is_plain: _,
        is_chosen: _,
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
    words.extend(blocks.map(|[a, b]| format!("blocks={a:?},{b:?}").to_lowercase()));
    words.extend(weights.map(|format| format!("weights={format}")));
    words.extend(gather.map(|side| format!("gather={side:?}")));
    words.extend(fuses.then(|| "fused".to_owned()));
    words.extend(portable.then(|| "portable".to_owned()));
    words.extend(swap.map(|swap| format!("swap={swap}")));
    words.extend(split.map(|split| format!("split={split}")));
    words.join(" ")
}
