//! Reads the DSL's notes: PTX comments such as `// tilewright.shared %r7`, whose registers hold constants.

use std::collections::HashMap;

use tilewright_dsl::misuse;

use super::Diagnostic;
use super::lines::Line;
use crate::location::{KERNEL_CRATE_PREFIX, Location, fetched_crate, is_authors, is_third_party};

/// What a launch has to provide.
#[derive(Clone, Copy, Default)]
pub(super) struct Resources {
    pub threads: Option<u32>,
    pub cluster_blocks: u32,
    pub shared_bytes: u32,
    pub max_registers: Option<u32>,
    /// The largest block of a kernel whose launches choose their own.
    pub max_threads: Option<u32>,
    pub accumulators: Option<u32>,
    /// Whether the builder is to place the kernel's PDL waits.
    pub waits_lazily: bool,
}

/// The constants and symbols that one function's registers hold.
#[derive(Default)]
struct Constants<'a>(HashMap<&'a str, Vec<Option<&'a str>>>);

impl<'a> Constants<'a> {
    fn of(function: &[Line<'a>]) -> Self {
        let mut constants = Self::default();
        for line in function.iter().filter(|line| line.is_instruction()) {
            if let Some(written) = line.words().nth(1) {
                constants.0.entry(written).or_default().push(line.copy().map(|(_, from)| from));
            }
        }
        constants
    }

    /// What `register` holds, if every path gives it the same value.
    fn value(&self, register: &'a str) -> Option<&'a str> {
        let (mut pending, mut seen, mut value) = (vec![register], Vec::new(), None);
        while let Some(next) = pending.pop() {
            if !next.starts_with('%') {
                (*value.get_or_insert(next) == next).then_some(())?;
            } else if !seen.contains(&next) {
                seen.push(next);
                pending.extend(self.0.get(next)?.iter().copied().collect::<Option<Vec<_>>>()?);
            }
        }
        value
    }
}

/// The module's `core::panic::Location`s: a pointer to a file's name, its length, and the line and column.
fn locations<'a>(lines: &[Line<'a>]) -> HashMap<&'a str, Location> {
    let variables: HashMap<_, Vec<_>> =
        lines.iter().filter_map(Line::variable).map(|(name, values)| (name, values.collect())).collect();
    let location = |values: &[&str]| {
        let [file, _, position] = values else { return None };
        let bytes = variables.get(file)?.iter().map(|byte| byte.parse().ok()).collect::<Option<Vec<u8>>>()?;
        let (file, position) = (String::from_utf8(bytes).ok()?, position.parse::<u64>().ok()?);
        let (line, column) = (position as u32 as usize, (position >> 32) as usize);
        Some(Location { file: file.trim_end_matches('\0').to_owned(), line, column })
    };
    variables.iter().filter_map(|(name, values)| Some((*name, location(values)?))).collect()
}

/// The files of rustc's own line table, by number.
fn files<'a>(lines: &[Line<'a>]) -> HashMap<&'a str, &'a str> {
    let files = lines.iter().filter(|line| line.opcode() == ".file");
    let named = files.filter_map(|line| Some((line.words().nth(1)?, line.text.rsplit('"').nth(1)?)));
    named.map(|(number, file)| (number, file.strip_prefix(KERNEL_CRATE_PREFIX).unwrap_or(file))).collect()
}

/// The kernel crate's innermost call in the comment of a `.loc`, which reads `FILE:LINE:COLUMN @[ FILE:LINE:COLUMN ]`.
fn inlined_at(directive: &str) -> Option<Location> {
    let call = directive.split_once(KERNEL_CRATE_PREFIX)?.1.split(" @[ ").next()?.trim_end_matches([' ', ']']);
    let [column, line, file] = call.rsplitn(3, ':').collect::<Vec<_>>()[..] else { return None };
    Some(Location {
        file: file.to_owned(),
        line: line.parse().ok().filter(|line| *line > 0)?,
        column: column.parse().ok()?,
    })
}

/// LLVM lists inlined calls only in its verbose form, which also puts remarks after labels and declarations.
fn without_remark(line: &str) -> &str {
    match line.split_once("//") {
        Some((code, _)) if !code.trim().is_empty() && !code.starts_with("\t.loc\t") && !code.contains('"') => {
            code.trim_end()
        }
        _ => line,
    }
}

/// Returns the module's lines without notes, comments and line table, each with its location in the author's source.
///
/// rustc's line table names the innermost inlined function. That is right for the author's own code. For library code,
/// the latest `tilewright.line` note names the caller. Code of `core` and of fetched crates has no notes, and takes its
/// caller from the list of inlined calls, if the module has those.
pub(super) fn resolve<'a>(
    raw: &'a str,
    kernel: &str,
    shared_limit: u32,
) -> Result<(Vec<Line<'a>>, Resources), Diagnostic> {
    let lists_calls = raw.contains(KERNEL_CRATE_PREFIX);
    let lines: Vec<_> =
        raw.lines().map(|line| Line::new(if lists_calls { without_remark(line) } else { line })).collect();
    let (locations, files) = (locations(&lines), files(&lines));
    let mut kept = Vec::new();
    let mut resources = Resources { cluster_blocks: 1, ..Resources::default() };
    for function in lines.split_inclusive(|line| line.text == "}") {
        let constants = Constants::of(function);
        let (mut current, mut noted, mut dependency) = (None, None, None);
        // Each register's latest constant in this basic block. LLVM may later reuse such a register as a counter.
        let mut latest: HashMap<&str, Option<u32>> = HashMap::new();
        for line in function {
            let words: Vec<_> = line.words().take(4).collect();
            if line.text.starts_with("$L__BB") {
                latest.clear();
            } else if let (true, Some(written)) = (line.is_instruction(), words.get(1)) {
                latest.insert(written, line.copy().and_then(|(_, from)| from.parse().ok()));
            }
            let everywhere = |register| constants.value(register).and_then(|text| text.parse::<u32>().ok());
            let number = |register| latest.get(register).copied().flatten().or_else(|| everywhere(register));
            match words[..] {
                ["tilewright.line", register] => {
                    // A caller in `core`, such as an iterator adapter, would mean nothing to the author.
                    let caller = constants.value(register).and_then(|symbol| locations.get(symbol));
                    noted = caller.filter(|location| !is_third_party(&location.file)).cloned();
                    current = noted.clone().or(current);
                }
                ["tilewright.shared", register] => {
                    let end = check_shared(number(register), shared_limit, kernel, current.as_ref())?;
                    resources.shared_bytes = resources.shared_bytes.max(end);
                }
                ["tilewright.bounds", threads, blocks] => {
                    (resources.threads, resources.cluster_blocks) = (number(threads), number(blocks).unwrap_or(1));
                }
                ["tilewright.accumulators", count] => {
                    let count = count.parse().ok();
                    if resources.accumulators.is_some_and(|other| Some(other) != count) {
                        let message = format!("`{kernel}` finishes its tasks with different numbers of accumulators");
                        let help = "pass every `finish` as many, because a tile's split-K partial sums must match";
                        return Err(Diagnostic::new(current.as_ref(), message, help));
                    }
                    resources.accumulators = count;
                }
                ["tilewright.misuse", code] => {
                    let [wrong, help] = misuse::describe(code.parse().expect("the DSL writes a number"));
                    return Err(Diagnostic::new(current.as_ref(), format!("`{kernel}` {wrong}"), help));
                }
                ["tilewright.pdl"] => resources.waits_lazily = true,
                ["tilewright.threads", count] => resources.max_threads = count.parse().ok(),
                ["tilewright.registers", count] => {
                    resources.max_registers = count.parse().ok().into_iter().chain(resources.max_registers).min();
                }
                [".loc", file, row, column] => {
                    let file = files.get(file).copied();
                    let own = file.filter(|file| is_authors(file)).zip(row.parse().ok().filter(|row| *row > 0));
                    let column = column.parse().unwrap_or(0);
                    let own = own.map(|(file, line)| Location { file: file.to_owned(), line, column });
                    let caller = || file.filter(|file| is_third_party(file)).and_then(|_| inlined_at(line.text));
                    current = own.or_else(caller).or(noted.clone()).or(current);
                    dependency = file.and_then(fetched_crate);
                }
                [] if line.text.trim().is_empty() => {}
                [".file" | ".section", ..] => {}
                [label] if label.starts_with("$L__tmp") || label.starts_with("$L__func_") => {}
                _ if line.text.trim_start().starts_with("//") => {}
                _ => {
                    if line.text.starts_with("$L__") {
                        noted = None;
                    }
                    kept.push(Line { text: line.text, location: current.clone(), dependency });
                }
            }
        }
    }
    Ok((kept, resources))
}

fn check_shared(end: Option<u32>, limit: u32, kernel: &str, location: Option<&Location>) -> Result<u32, Diagnostic> {
    match end {
        Some(end) if end <= limit => Ok(end),
        Some(end) => Err(Diagnostic::new(
            location,
            format!(
                "with this allocation, `{kernel}` needs {end} bytes of shared memory, and its architecture has {limit}"
            ),
            format!("take {} bytes less", end - limit),
        )),
        None => Err(Diagnostic::new(
            location,
            format!("the shared memory of `{kernel}` must be known at compile time"),
            "allocate a constant size, outside any loop or branch",
        )),
    }
}
