//! Places the wait of programmatic dependent launch (PDL) as late as each path allows, so that the index arithmetic
//! before it overlaps the end of the previous kernel.

use std::collections::HashMap;

use super::frame;
use super::lines::Line;

const WAIT: &str = "\tgriddepcontrol.wait; griddepcontrol.launch_dependents;";
const LABEL_PREFIX: &str = "$L__";

/// Whether the line may touch global memory, return, or branch in a way that [`place_waits`] cannot follow.
fn needs_wait(line: &Line<'_>) -> bool {
    let mut words = line.text.split(|letter: char| letter.is_whitespace() || ",;{}".contains(letter));
    words.any(|word| {
        let has = |space: &str| word.split(['.', ':']).any(|part| part == space);
        match word.split('.').next().unwrap_or_default() {
            "ld" | "ldu" | "st" | "atom" | "red" => !["param", "shared", "const", "local"].into_iter().any(has),
            "bra" => !line.text.contains(LABEL_PREFIX),
            "cp" | "multimem" | "wmma" | "tex" | "suld" | "sust" | "brx" | "call" | "ret" => true,
            _ => has("global") && !word.starts_with("cvta"),
        }
    })
}

/// Inserts a wait before each line of the kernel that needs one, unless every path to that line has waited.
pub(super) fn place_waits(lines: &mut Vec<Line<'_>>) {
    let kernel = frame::entry(lines);
    // For a label ahead, whether all branches to it so far have waited. For one behind, what was assumed of all paths.
    let (mut ahead, mut behind) = (HashMap::<&str, bool>::new(), HashMap::<&str, bool>::new());
    let (mut has_waited, mut places) = (false, Vec::new());
    for index in kernel {
        let line = &lines[index];
        if let Some(label) = line.text.strip_suffix(':').filter(|label| label.starts_with(LABEL_PREFIX)) {
            has_waited &= ahead.remove(label).unwrap_or(true);
            behind.insert(label, has_waited);
            continue;
        }
        let target = line.words().find(|word| word.starts_with(LABEL_PREFIX));
        if !has_waited && (needs_wait(line) || target.is_some_and(|label| behind.get(label) == Some(&true))) {
            places.push(index);
            has_waited = true;
        }
        if let Some(label) = target {
            *ahead.entry(label).or_insert(true) &= has_waited;
        }
    }
    for index in places.into_iter().rev() {
        lines.insert(index, Line { text: WAIT, ..lines[index].clone() });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body's lines, with `W` for each wait.
    fn placed(body: &str) -> String {
        let ptx = format!(".visible .entry k()\n{{\n{}\n}}", body.replace(" | ", "\n"));
        let mut lines: Vec<_> = ptx.lines().map(Line::new).collect();
        place_waits(&mut lines);
        let texts: Vec<_> =
            lines[2..lines.len() - 1].iter().map(|line| if line.text == WAIT { "W" } else { line.text }).collect();
        texts.join(" | ")
    }

    #[test]
    fn every_path_waits_before_its_first_global_access_or_its_end() {
        for expected in [
            "ld.param.b64 a; | st.shared::cta.b32 a; | W | { @p ld.global.b32 a; } | st.b32 a; | ret;",
            "@p bra $L__1; | W | ld.b32 a; | $L__1: | W | red.global.add.u32 a; | ret;",
            "@p bra $L__1; | W | ret; | $L__1: | W | ret;",
            "W | ld.b32 a; | $L__1: | ld.b32 a; | @p bra $L__1; | ret;",
            "@p bra $L__2; | W | ld.b32 a; | $L__1: | st.b32 a; | ret; | $L__2: | W | bra.uni $L__1;",
            "W | { @p bra SKIP; | ld.b32 a; | SKIP: } | ld.b32 a;",
        ] {
            assert_eq!(placed(&expected.replace("W | ", "")), expected);
        }
    }
}
