//! The PTX version that a module declares: the lowest that has all its instructions, so that the most drivers load it.

use tilewright_dsl::descriptor::Arch;

use super::lines::Line;

/// Instructions of later versions, latest first, each as the parts of its opcode.
const LATER: [(&str, &[&str]); 17] = [
    ("8.3", &["tensormap", "replace"]),
    ("8.3", &["tensormap", "cp_fenceproxy"]),
    ("8.3", &["fence", "tensormap::generic"]),
    ("8.3", &["b128"]),
    ("8.3", &["param::entry"]),
    ("8.2", &["mmio"]),
    ("8.2", &["wgmma", "sp"]),
    ("8.2", &["lop3", "or"]),
    ("8.2", &["lop3", "and"]),
    ("8.1", &["multimem"]),
    ("8.1", &["st", "async"]),
    ("8.1", &["red", "async"]),
    ("8.1", &["cvt", "satfinite", "f32", "f16|f16x2|bf16|bf16x2|tf32"]),
    ("8.1", &["atom", "v2|v4|v8"]),
    ("8.1", &["red", "v2|v4|v8"]),
    ("8.1", &["sured", "u64|s64", "min|max"]),
    ("8.1", &["%aggr_smem_size"]),
];

pub(super) fn lowest(lines: &[Line<'_>]) -> &'static str {
    // Inline assembly may put several instructions on a line, and need not indent them.
    let words = lines.iter().filter(|line| !line.text.trim_start().starts_with(['.', '/']) || line.text.contains('{'));
    let words = words.flat_map(|line| line.text.split(|it: char| it.is_whitespace() || ",;{}".contains(it)));
    let words: std::collections::HashSet<_> =
        words.filter(|word| word.contains('.') || word.starts_with("%a")).collect();
    let has = |word: &str, choices: &str| word.split('.').any(|part| choices.split('|').any(|it| it == part));
    let is_used = |form: &[&str]| words.iter().any(|word| form.iter().all(|choices| has(word, choices)));
    LATER.iter().find(|(_, form)| is_used(form)).map_or(Arch::Sm80.ptx_version(), |(version, _)| version)
}
