//! The report of inspected kernels, as text or as JSON.

use anyhow::Result;
use serde_json::{Value, json};
use tilewright::inspection::{Counts, Line, Profile, Record};

use super::assembler::{Assembly, NO_PTXAS};
use crate::report_file::printable;
use crate::{console, memory_cost};

pub struct Inspected {
    pub record: Record,
    /// `None` if there is no ptxas.
    pub assembly: Option<Assembly>,
}

/// Which code the report includes.
#[derive(Clone, Copy)]
pub struct Code {
    pub ptx: bool,
    pub sass: bool,
}

impl Inspected {
    pub fn sass(&self) -> Option<&str> {
        self.assembly.as_ref()?.sass.as_deref()
    }
}

pub fn json(kernels: &[Inspected], code: Code, passed: bool) -> Result<()> {
    if kernels.iter().any(|kernel| kernel.assembly.is_none()) {
        console::tell(format_args!("tilewright: registers, spills and local memory are unknown: {NO_PTXAS}"));
    }
    let describe = |kernel @ Inspected { record, assembly }: &Inspected| {
        let resource = |field: fn(&Assembly) -> u32| assembly.as_ref().map(field);
        json!({
            "name": record.name,
            "arch": record.arch,
            "declared_at": record.declared_at,
            "registers": resource(|it| it.registers),
            "spill_store_bytes": resource(|it| it.spill_store_bytes),
            "spill_load_bytes": resource(|it| it.spill_load_bytes),
            "local_bytes": resource(|it| it.local_bytes),
            "shared_bytes": record.shared_bytes,
            "launch": record.launch,
            "ptx": code.ptx.then_some(&record.ptx),
            "sass": kernel.sass().filter(|_| code.sass),
        })
    };
    console::print_json(&json!({ "passed": passed, "kernels": kernels.iter().map(describe).collect::<Value>() }))
}

pub fn text(kernels: &[Inspected], code: Code) -> Result<()> {
    for (index, kernel) in kernels.iter().enumerate() {
        let Record { name, arch, declared_at, ptx, launch, .. } = &kernel.record;
        let gap = if index == 0 { "" } else { "\n" };
        console::print(format_args!("{gap}{name} ({arch}), declared at {declared_at}"))?;
        let rows = resources(kernel).into_iter().chain(totals(launch.as_ref()));
        console::print_table(&rows.map(|(label, value)| [format!("  {label}"), value]).collect::<Vec<_>>())?;
        if let Some(launch) = launch {
            source_lines(launch)?;
        }
        for text in [code.ptx.then_some(ptx.as_str()), kernel.sass().filter(|_| code.sass)].into_iter().flatten() {
            console::print(format_args!("\n{}", text.trim_end()))?;
        }
    }
    Ok(())
}

fn resources(Inspected { record, assembly }: &Inspected) -> Vec<(&'static str, String)> {
    let mut rows = match assembly {
        Some(Assembly { registers, spill_store_bytes, spill_load_bytes, local_bytes, .. }) => vec![
            ("registers", format!("{registers} a thread")),
            ("spills", format!("{spill_store_bytes} bytes stored, {spill_load_bytes} loaded")),
            ("local memory", format!("{local_bytes} bytes a thread")),
        ],
        None => vec![("registers, spills", format!("unknown: {NO_PTXAS}"))],
    };
    rows.push(("shared memory", format!("{} bytes a block", record.shared_bytes)));
    rows
}

fn totals(launch: Option<&Profile>) -> Vec<(&'static str, String)> {
    let Some(Profile { grid, block, tensor_core_instructions, total, lines }) = launch else {
        let advice = "none: other kernels are chosen at this shape; change `--shape`, or give a command after `--`";
        return vec![("launch", advice.to_owned())];
    };
    let worst = |excess: fn(&Counts) -> u64| {
        let line = lines.iter().filter(|line| excess(&line.counts) > 0).max_by_key(|line| excess(&line.counts));
        line.map_or(String::new(), |line| format!("; the worst line is {}:{}", line.file, line.line))
    };
    let sectors = memory_cost::sectors(total.sectors, total.ideal_sectors);
    let passes = memory_cost::passes(total.ideal_passes + total.extra_passes, total.ideal_passes);
    vec![
        ("launch", format!("{} blocks of {} threads", extent(grid), extent(block))),
        ("warp instructions", total.instructions.to_string()),
        ("tensor-core instructions", tensor_core_instructions.to_string()),
        ("global accesses", sectors + &worst(|counts| counts.sectors - counts.ideal_sectors)),
        ("shared accesses", passes + &worst(|counts| counts.extra_passes)),
    ]
}

/// Spells a grid or a block without its trailing axes of 1.
fn extent(sizes: &[u32; 3]) -> String {
    let axes = sizes.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1);
    sizes[..axes].iter().map(u32::to_string).collect::<Vec<_>>().join("x")
}

fn source_lines(launch: &Profile) -> Result<()> {
    let row = |[line, instructions, sectors, ideal, passes, conflicts]: [&str; 6], source: &str| {
        let row = format!("{line:>6} {instructions:>13} {sectors:>9} {ideal:>9} {passes:>9} {conflicts:>10}  {source}");
        console::print(row.trim_end())
    };
    for lines in launch.lines.chunk_by(|a, b| a.file == b.file) {
        console::print("")?;
        row(["line", "instructions", "sectors", "ideal", "passes", "conflicts"], &lines[0].file)?;
        let indent = lines.iter().filter_map(|line| line.source.as_deref()).map(indentation).min().unwrap_or(0);
        for Line { line, source, counts, .. } in lines {
            let Counts { instructions, sectors, ideal_sectors, ideal_passes, extra_passes } = *counts;
            let figures =
                [(*line).into(), instructions, sectors, ideal_sectors, ideal_passes + extra_passes, extra_passes];
            let cells = figures.map(|figure| if figure == 0 { String::new() } else { figure.to_string() });
            let source = source.as_ref().map_or(String::new(), |source| printable(&source[indent..]));
            row(cells.each_ref().map(String::as_str), &source)?;
        }
    }
    Ok(())
}

/// The bytes of spaces and tabs that start a line.
fn indentation(line: &str) -> usize {
    line.len() - line.trim_start_matches([' ', '\t']).len()
}
