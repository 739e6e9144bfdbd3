//! Removes a stack frame whose contents are never used.
//!
//! libm raises floating-point exceptions by reading a result back from the stack with a volatile load, which LLVM must
//! keep. A GPU has no such exceptions, and no other thread can see the stack.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::lines::Line;

/// The lines of the kernel's own function.
pub(super) fn entry(lines: &[Line<'_>]) -> Range<usize> {
    let start = lines.iter().position(|line| line.text.contains(".entry ")).unwrap_or(lines.len());
    start..start + lines[start..].iter().take_while(|line| line.text != "}").count()
}

pub(super) fn remove_unread(lines: &mut Vec<Line<'_>>) {
    let range = entry(lines);
    let function = &lines[range.clone()];
    let declaration = function.iter().find(|line| line.opcode() == ".local");
    let Some(frame) = declaration.and_then(|line| line.words().find(|word| word.starts_with("__local_depot"))) else {
        return;
    };
    let mut mentions = HashMap::<_, usize>::new();
    function.iter().flat_map(Line::words).for_each(|word| *mentions.entry(word).or_default() += 1);
    let is_unused_load = |line: &Line<'_>| {
        let is_scalar = line.opcode().starts_with("ld.local") && !line.text.contains('{');
        is_scalar && line.words().nth(1).is_some_and(|result| mentions[result] == 1)
    };

    // The frame's name, and the registers that hold a fixed address in the frame.
    let mut addresses = HashSet::from([frame]);
    for line in function {
        let derived = match line.words().collect::<Vec<_>>()[..] {
            ["mov.b64" | "cvta.local.u64", to, from] if addresses.contains(from) => to,
            ["add.u64", to, from, offset] if addresses.contains(from) && !offset.starts_with('%') => to,
            _ => continue,
        };
        addresses.insert(derived);
    }
    let (mut is_read, mut is_of_frame) = (false, Vec::new());
    let mut defined = HashSet::new();
    for line in function {
        let words: Vec<_> = line.words().collect();
        let is_address = |word: &&str| addresses.contains(word);
        is_of_frame.push(words.iter().any(is_address));
        is_read |= words.iter().any(is_address)
            && match words[..] {
                [".local" | ".reg", ..] => false,
                [store, _, ref values @ ..] if store.starts_with("st.") => values.iter().any(is_address),
                // A register with a second definition may also point elsewhere.
                ["mov.b64" | "cvta.local.u64" | "add.u64", to, ..] => !is_address(&to) || !defined.insert(to),
                _ => !is_unused_load(line),
            };
    }
    // Where the frame stays, its unused loads still go, so that a refusal points at a load that matters.
    let is_removed =
        function.iter().zip(is_of_frame).map(|(line, of_frame)| is_unused_load(line) || of_frame && !is_read);
    let mut is_removed = std::iter::repeat_n(false, range.start).chain(is_removed.collect::<Vec<_>>());
    lines.retain(|_| is_removed.next() != Some(true));
}
