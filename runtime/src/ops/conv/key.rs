//! The key under which a weight gradient's timings are stored. These spellings are part of the file's format.

use super::candidates::Choice;
use super::images::Access;
use super::problem::{Problem, Shape};
use crate::Accumulation;
use crate::select::timings::{Label, Timed};

impl Timed for Choice {
    fn label(&self) -> Label {
        let Self { variant, parts: split, .. } = *self;
        Label { variant: variant.name, compiled: variant.compiled, swapped: false, split, cut: self.to_string() }
    }
}

pub(super) fn spell(problem: &Problem) -> String {
    // Every field is named, so that a new one cannot be forgotten. It must add nothing at its default value, or the
    // timings in users' files would no longer be found.
    let Problem { shape, inputs: (x, dy), output: dw, accumulation, access, split, portable } = *problem;
    let Shape { images, input, output, channels: [c, k], groups, filter, stride, dilation, padding } = shape;
    let [input, output, filter, stride, dilation, padding] =
        [input, output, filter, stride, dilation, padding].map(|[across, down]| format!("{down}x{across}"));
    let spell = |access| match access {
        Access::InPlace => "direct".to_owned(),
        Access::Unaligned => "unaligned".to_owned(),
        Access::Gathered { gap_bytes } => format!("gap{gap_bytes}"),
    };
    let [of_x, of_dy] = access.map(|as_each| as_each.map(spell).join(","));
    let mut words = vec![
        format!("x={images}x{input}x{c}:{x}:{of_x} dy={images}x{output}x{k}:{dy}:{of_dy} dw={filter}:{dw}"),
        format!("stride={stride} dilation={dilation} padding={padding} groups={groups}"),
    ];
    words.extend((accumulation != Accumulation::Promoted).then(|| format!("{accumulation:?}").to_lowercase()));
    words.extend(portable.then(|| "portable".to_owned()));
    words.extend(split.map(|split| format!("split={split}")));
    words.join(" ")
}
