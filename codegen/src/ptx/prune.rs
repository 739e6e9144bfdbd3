//! Removes the registers and variables that only notes used, so that moving source lines changes only the line table.

use std::collections::HashSet;

use super::lines::Line;

pub(super) fn remove_unused(lines: &mut Vec<Line<'_>>) {
    loop {
        let unused = find_unused(lines);
        if !unused.contains(&true) {
            return;
        }
        let mut unused = unused.into_iter();
        lines.retain(|_| unused.next() == Some(false));
    }
}

/// The register or variable that a line defines, if that is all it does.
fn defined<'a>(line: &Line<'a>) -> Option<&'a str> {
    let anchor = (line.opcode() == "activemask.b32").then(|| line.words().nth(1)).flatten();
    line.copy().map(|(to, _)| to).or(line.variable().map(|(name, _)| name)).or(anchor)
}

fn find_unused(lines: &[Line<'_>]) -> Vec<bool> {
    // A register belongs to its function, and a variable to the module.
    let scoped = |function: usize, word| (if str::starts_with(word, '%') { function } else { usize::MAX }, word);
    let functions = || lines.split_inclusive(|line| line.text == "}").enumerate();
    let numbered = || functions().flat_map(|(function, lines)| lines.iter().map(move |line| (function, line)));
    let mut uses = HashSet::new();
    for (function, line) in numbered() {
        let own = defined(line);
        uses.extend(line.words().filter(|word| Some(*word) != own).map(|word| scoped(function, word)));
    }
    numbered()
        .map(|(function, line)| defined(line).is_some_and(|name| !uses.contains(&scoped(function, name))))
        .collect()
}
