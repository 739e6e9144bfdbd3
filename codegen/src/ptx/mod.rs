//! From the PTX that rustc writes to a module that a driver can load.
//!
//! rustc cannot express launch bounds, shared memory, a parameter aligned for tensor maps, or the line of an inlined
//! function's caller. The DSL records these in *notes*, which are PTX comments that this module turns into directives.

mod frame;
mod lines;
mod notes;
mod pdl;
mod prune;
mod version;

use std::fmt::Write;

use tilewright_dsl::descriptor::Arch;

use self::lines::Line;
use crate::kernel::Kernel;
use crate::location::{CORE_PREFIX, FETCHED_PREFIX, Location};
use crate::source::Entry;

/// The functions that every driver provides.
const SYSTEM_CALLS: [&str; 2] = ["vprintf", "__assertfail"];

/// The registers of one SM, which a block must fit.
const SM_REGISTERS: u32 = 65_536;

/// Something that a kernel's author has to change.
#[derive(Debug)]
pub(crate) struct Diagnostic {
    /// `None` stands for the kernel's declaration.
    pub location: Option<Location>,
    pub message: String,
    pub help: String,
}

impl Diagnostic {
    fn new(location: Option<&Location>, message: String, help: impl Into<String>) -> Self {
        Self { location: location.cloned(), message, help: help.into() }
    }
}

pub(crate) fn finish(raw: &str, entry: &Entry, arch: Arch) -> Result<Kernel, Diagnostic> {
    let raw = raw.replace(&format!("{}_param_0", entry.name), "tilewright_parameters");
    let (mut lines, resources) = notes::resolve(&raw, &entry.name, shared_limit(arch))?;
    if entry.unrolls {
        frame::remove_unread(&mut lines);
    }
    prune::remove_unused(&mut lines);
    if resources.waits_lazily {
        pdl::place_waits(&mut lines);
    }
    refuse_missing_functions(&lines, &entry.name)?;
    if entry.unrolls && !entry.may_have_stack {
        refuse_local_memory(&lines, &entry.name)?;
    }
    let notes::Resources { threads, cluster_blocks, shared_bytes, accumulators, .. } = resources;
    Ok(Kernel {
        name: entry.name.clone(),
        declared_at: format!("{}:{}", entry.location.file, entry.location.line),
        arch,
        threads,
        cluster_blocks,
        shared_bytes,
        accumulators: accumulators.unwrap_or(1),
        ptx: write(&lines, &resources, arch),
    })
}

/// Whether the kernel's own function has a stack frame, in PTX as rustc writes it.
pub(crate) fn has_frame(raw: &str) -> bool {
    let entry = raw.split_once(".entry ").and_then(|(_, rest)| rest.split("\n}").next());
    entry.is_some_and(|function| function.contains("\t.local "))
}

/// Whether PTX as rustc writes it has code from `core`'s atomics or a fetched crate. Such code may be what a report
/// points at, and no note names its caller.
pub(crate) fn lacks_callers(raw: &str) -> bool {
    let mut files = raw.lines().filter_map(|line| line.strip_prefix("\t.file")?.split('"').nth(1));
    files.any(|file| file.starts_with(FETCHED_PREFIX) || file.starts_with(CORE_PREFIX) && file.ends_with("atomic.rs"))
}

/// Whether an `atom` states no ordering, which makes it relaxed whatever the source asked for.
pub(crate) fn has_unordered_atomic(ptx: &str) -> bool {
    let is_ordered = |word: &str| word.split('.').any(|part| matches!(part, "acquire" | "release" | "acq_rel"));
    ptx.split_whitespace().any(|word| word.starts_with("atom.") && !is_ordered(word))
}

/// The most shared memory that a block may use. `sm_80` code must also fit the consumer GPUs that came after the A100.
fn shared_limit(arch: Arch) -> u32 {
    if matches!(arch, Arch::Sm90a | Arch::Sm100a) { 227 << 10 } else { 99 << 10 }
}

fn refuse_missing_functions(lines: &[Line<'_>], kernel: &str) -> Result<(), Diagnostic> {
    let declared = lines.iter().filter(|line| line.text.starts_with(".extern .func"));
    let mut names = declared.filter_map(|line| line.text.split_whitespace().last());
    let Some(missing) = names.find(|name| !SYSTEM_CALLS.contains(name)) else { return Ok(()) };
    let call = lines.iter().find(|line| line.opcode().starts_with("call") && line.words().any(|word| word == missing));
    Err(Diagnostic::new(
        call.and_then(|line| line.location.as_ref()),
        format!("`{kernel}` calls `{missing}`, which does not exist on the GPU"),
        "avoid foreign functions: `math` has the functions that exist on the GPU",
    ))
}

fn refuse_local_memory(lines: &[Line<'_>], kernel: &str) -> Result<(), Diagnostic> {
    let entry = &lines[frame::entry(lines)];
    if !entry.iter().any(|line| line.opcode() == ".local") {
        return Ok(());
    }
    let first = |opcode: &str| entry.iter().find(|line| line.opcode().starts_with(opcode));
    let (culprit, help) = match (first("ld.local"), first("call")) {
        (None, Some(call)) => (Some(call), "this call or formatted panic needs a stack: remove it"),
        (load, _) => (
            load.or(first("st.local")),
            "index arrays by constants only, or in loops of a fixed length, and keep no references in them",
        ),
    };
    let help = match culprit.and_then(|line| line.dependency) {
        Some(name) => format!("{name} keeps an array on the stack here: use `math`, or call it in a per-thread kernel"),
        None => help.to_owned(),
    };
    Err(Diagnostic::new(
        culprit.and_then(|line| line.location.as_ref()),
        format!("`{kernel}` keeps values in local memory, which makes a tensor-core kernel several times slower"),
        help,
    ))
}

fn write(lines: &[Line<'_>], resources: &notes::Resources, arch: Arch) -> String {
    let (mut ptx, mut files) = (String::new(), Vec::<&str>::new());
    let (mut in_entry_head, mut current) = (false, None);
    for line in lines {
        if let Some(location) =
            line.location.as_ref().filter(|location| line.is_instruction() && current != Some(*location))
        {
            if !files.contains(&location.file.as_str()) {
                files.push(&location.file);
            }
            let number = files.iter().position(|file| *file == location.file).map_or(0, |index| index + 1);
            let _ = writeln!(ptx, "\t.loc {number} {} {}", location.line, location.column);
            current = Some(location);
        }
        in_entry_head |= line.text.contains(".entry ");
        ptx += &match line.text {
            text if text.starts_with(".version ") => {
                format!(".version {}", version::lowest(lines).max(arch.ptx_version()))
            }
            text if in_entry_head => text.replace(".align 16", ".align 64"),
            text => text.to_owned(),
        };
        ptx.push('\n');
        if line.text.starts_with(".address_size") {
            ptx += ".extern .shared .align 1024 .b8 tilewright_shared[];\n";
        } else if in_entry_head && line.text == ")" {
            in_entry_head = false;
            if let Some(threads) = resources.threads {
                let _ = writeln!(ptx, ".maxntid {threads}, 1, 1\n.minnctapersm 1");
            } else if let Some(count) = resources.max_registers {
                let _ = writeln!(ptx, ".maxnreg {}", count.min(SM_REGISTERS / resources.max_threads.unwrap_or(1)));
            } else if let Some(threads) = resources.max_threads {
                let _ = writeln!(ptx, ".maxntid {threads}, 1, 1");
            }
            if resources.cluster_blocks > 1 {
                let _ = writeln!(ptx, ".explicitcluster\n.reqnctapercluster {}, 1, 1", resources.cluster_blocks);
            }
        } else if line.text == "}" {
            current = None;
        }
    }
    for (index, file) in files.iter().enumerate() {
        // ptxas takes ASCII only.
        let file = file.replace('\\', "/").replace(|letter: char| !letter.is_ascii() || letter == '"', "?");
        let _ = writeln!(ptx, ".file {} \"{file}\"", index + 1);
    }
    ptx
}
