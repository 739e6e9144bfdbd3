//! From the PTX that rustc writes to a module that a driver can load.
//!
//! rustc cannot express launch bounds, shared memory, a parameter aligned for tensor maps, or the line of an inlined
//! function's caller. The DSL leaves notes on these as comments; this turns them into directives.

mod lines;
mod notes;
mod prune;
mod version;

use std::fmt::Write;

use self::lines::Line;
use crate::error::Place;
use crate::source::Entry;
use crate::{Arch, Kernel};

/// The functions that every driver provides.
const SYSTEM_CALLS: [&str; 2] = ["vprintf", "__assertfail"];

/// Something that a kernel's author has to change.
#[derive(Debug)]
pub(crate) struct Mistake {
    /// `None` stands for the kernel's declaration.
    pub place: Option<Place>,
    pub message: String,
    pub way_out: String,
}

impl Mistake {
    fn new(place: Option<&Place>, message: String, way_out: impl Into<String>) -> Self {
        Self { place: place.cloned(), message, way_out: way_out.into() }
    }
}

pub(crate) fn finish(raw: &str, entry: &Entry, arch: Arch) -> Result<Kernel, Mistake> {
    let raw = raw.replace(&format!("{}_param_0", entry.name), "tilewright_parameters");
    let (mut lines, resources) = notes::resolve(&raw, &entry.name, shared_limit(arch))?;
    prune::remove_unused(&mut lines);
    refuse_missing_functions(&lines, &entry.name)?;
    if entry.unrolls {
        refuse_local_memory(&lines, &entry.name)?;
    }
    let notes::Resources { threads, cluster_blocks, shared_bytes, accumulators, .. } = resources;
    Ok(Kernel {
        name: entry.name.clone(),
        declared_at: format!("{}:{}", entry.place.file, entry.place.line),
        arch,
        threads,
        cluster_blocks,
        shared_bytes,
        accumulators: accumulators.unwrap_or(1),
        ptx: write(&lines, &resources),
    })
}

/// Whether an `atom` states no ordering, which makes it relaxed whatever the source asked for.
pub(crate) fn has_unordered_atomic(ptx: &str) -> bool {
    let is_ordered = |word: &str| word.split('.').any(|part| matches!(part, "acquire" | "release" | "acq_rel"));
    ptx.split_whitespace().any(|word| word.starts_with("atom.") && !is_ordered(word))
}

/// `sm_80` code also runs on the smaller GPUs that came after it.
fn shared_limit(arch: Arch) -> u32 {
    if arch == Arch::Sm90a { 232_448 } else { 101_376 }
}

fn refuse_missing_functions(lines: &[Line<'_>], kernel: &str) -> Result<(), Mistake> {
    let declared = lines.iter().filter(|line| line.text.starts_with(".extern .func"));
    let mut names = declared.filter_map(|line| line.text.split_whitespace().last());
    let Some(missing) = names.find(|name| !SYSTEM_CALLS.contains(name)) else { return Ok(()) };
    let call = lines.iter().find(|line| line.opcode().starts_with("call") && line.words().any(|word| word == missing));
    Err(Mistake::new(
        call.and_then(|line| line.place.as_ref()),
        format!("`{kernel}` calls `{missing}`, which does not exist on the GPU"),
        "avoid foreign functions: `math` has what there is",
    ))
}

fn refuse_local_memory(lines: &[Line<'_>], kernel: &str) -> Result<(), Mistake> {
    let entry = lines.iter().skip_while(|line| !line.text.contains(".entry ")).take_while(|line| line.text != "}");
    let entry: Vec<_> = entry.collect();
    if !entry.iter().any(|line| line.opcode() == ".local") {
        return Ok(());
    }
    let first = |opcode: &str| entry.iter().find(|line| line.opcode().starts_with(opcode));
    let (culprit, way_out) = match (first("ld.local"), first("call")) {
        (None, Some(call)) => (Some(call), "this call or formatted panic needs a stack: remove it"),
        (load, _) => (load.or(first("st.local")), "index arrays by constants only, or in loops of a fixed length"),
    };
    Err(Mistake::new(
        culprit.and_then(|line| line.place.as_ref()),
        format!("`{kernel}` keeps values in local memory, which makes a tensor-core kernel several times slower"),
        way_out,
    ))
}

fn write(lines: &[Line<'_>], resources: &notes::Resources) -> String {
    let (mut ptx, mut files) = (String::new(), Vec::<&str>::new());
    let (mut in_entry_head, mut current) = (false, None);
    for line in lines {
        if let Some(place) = line.place.as_ref().filter(|place| line.is_instruction() && current != Some(*place)) {
            if !files.contains(&place.file.as_str()) {
                files.push(&place.file);
            }
            let number = files.iter().position(|file| *file == place.file).map_or(0, |index| index + 1);
            let _ = writeln!(ptx, "\t.loc {number} {} {}", place.line, place.column);
            current = Some(place);
        }
        in_entry_head |= line.text.contains(".entry ");
        ptx += &match line.text {
            text if text.starts_with(".version ") => format!(".version {}", version::lowest(lines)),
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
            } else if let Some(count) = resources.most_registers {
                let _ = writeln!(ptx, ".maxnreg {count}");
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
