//! The report of a simulated launch, as a table or as JSON.

use std::cmp::Reverse;

use anyhow::Result;
use serde_json::{Value, json};
use tilewright::inspection::Counts;
use tilewright_sim::{Finding, Inexactness, LineCounters, SourceLocation, Summary, Traffic};

use super::comparison::Outcome;
use crate::{console, memory_cost};

/// The table names this many lines with bank conflicts, and as many uncoalesced ones. `--json` has all of them.
const WORST_LINES: usize = 5;

fn place(location: Option<&SourceLocation>, ptx_line: u32) -> String {
    location.map_or_else(|| format!("PTX line {ptx_line}"), |location| format!("{location} (PTX line {ptx_line})"))
}

fn reason(reason: Inexactness) -> &'static str {
    match reason {
        Inexactness::Approximation => "approximation",
        Inexactness::Fusable => "fusable",
        Inexactness::UnorderedSum => "unordered sum",
        _ => "other",
    }
}

/// The lines that touched more sectors than the ideal, worst first.
fn uncoalesced(summary: &Summary) -> Vec<&LineCounters> {
    let mut lines: Vec<_> = summary.lines.iter().filter(|line| line.sectors > line.ideal_sectors).collect();
    lines.sort_by_key(|line| Reverse(line.sectors - line.ideal_sectors));
    lines
}

fn print_kernel_output(text: &str) -> Result<()> {
    if text.is_empty() { Ok(()) } else { console::print(text.strip_suffix('\n').unwrap_or(text)) }
}

fn details(finding: &Finding) -> Value {
    let other = finding.other().map(|site| {
        let location = site.location.as_ref().map(ToString::to_string);
        json!({ "block": site.block, "warp": site.warp, "ptx_line": site.ptx_line, "location": location })
    });
    json!({
        "kind": finding.kind().to_string(),
        "message": finding.message(),
        "block": finding.block(),
        "warp": finding.warp(),
        "ptx_line": finding.ptx_line(),
        "location": finding.location().map(ToString::to_string),
        "other": other,
        "seed": finding.seed(),
    })
}

pub fn finding(finding: &Finding, as_json: bool) -> Result<()> {
    if as_json {
        console::print_json(&json!({
            "passed": false,
            "finding": details(finding),
            "findings": finding.all().map(details).collect::<Value>(),
            "printed": finding.printed(),
        }))?;
    } else {
        print_kernel_output(finding.printed())?;
    }
    console::tell(finding);
    Ok(())
}

pub fn json(summary: &Summary, buffers: &[Outcome], passed: bool) -> Result<()> {
    let traffic =
        |traffic: Traffic| json!({ "read_bytes": traffic.read_bytes, "written_bytes": traffic.written_bytes });
    let conflicts = summary.bank_conflicts.iter().map(|line| {
        json!({
            "ptx_line": line.ptx_line,
            "location": line.location.as_ref().map(ToString::to_string),
            "ideal_passes": line.ideal_passes,
            "extra_passes": line.extra_passes,
        })
    });
    let uncoalesced = uncoalesced(summary).into_iter().map(|line| {
        json!({
            "ptx_line": line.ptx_line,
            "location": line.location.as_ref().map(ToString::to_string),
            "sectors": line.sectors,
            "ideal_sectors": line.ideal_sectors,
        })
    });
    let total = Counts::of(&summary.lines);
    let inexact = summary.inexact.iter().map(|instruction| {
        json!({
            "ptx_line": instruction.ptx_line,
            "location": instruction.location.as_ref().map(ToString::to_string),
            "opcode": instruction.opcode,
            "reason": reason(instruction.reason),
        })
    });
    console::print_json(&json!({
        "passed": passed,
        "finding": null,
        "findings": [],
        "printed": summary.printed,
        "buffers": buffers,
        "steps": summary.steps,
        "global": traffic(summary.global),
        "shared": traffic(summary.shared),
        "tensor_core_instructions": summary.tensor_core_instructions,
        "sectors": total.sectors,
        "ideal_sectors": total.ideal_sectors,
        "uncoalesced": uncoalesced.collect::<Value>(),
        "bank_conflicts": conflicts.collect::<Value>(),
        "inexact": inexact.collect::<Value>(),
    }))
}

pub fn table(summary: &Summary, buffers: &[Outcome]) -> Result<()> {
    print_kernel_output(&summary.printed)?;
    let traffic = |traffic: Traffic| format!("{} bytes read, {} written", traffic.read_bytes, traffic.written_bytes);
    let total = Counts::of(&summary.lines);
    let mut rows = vec![
        ["warp instructions".to_owned(), summary.steps.to_string()],
        ["tensor-core instructions".to_owned(), summary.tensor_core_instructions.to_string()],
        ["global memory".to_owned(), traffic(summary.global)],
        ["global accesses".to_owned(), memory_cost::sectors(total.sectors, total.ideal_sectors)],
        ["shared memory".to_owned(), traffic(summary.shared)],
    ];
    for line in uncoalesced(summary).into_iter().take(WORST_LINES) {
        let place = place(line.location.as_ref(), line.ptx_line);
        rows.push([
            "uncoalesced".to_owned(),
            format!("{} sectors, not {}, at {place}", line.sectors, line.ideal_sectors),
        ]);
    }
    for line in summary.bank_conflicts.iter().take(WORST_LINES) {
        let (passes, place) = (line.ideal_passes + line.extra_passes, place(line.location.as_ref(), line.ptx_line));
        rows.push(["bank conflicts".to_owned(), format!("{passes} passes, not {}, at {place}", line.ideal_passes)]);
    }
    // An unrolled loop has many copies of one instruction, so each opcode gets one row.
    let mut listed = Vec::new();
    for first in &summary.inexact {
        if !listed.contains(&&first.opcode) {
            listed.push(&first.opcode);
            let copies = summary.inexact.iter().filter(|other| other.opcode == first.opcode).count();
            let more = if copies > 1 { format!(" and {} more", copies - 1) } else { String::new() };
            let (why, place) = (reason(first.reason), place(first.location.as_ref(), first.ptx_line));
            rows.push(["inexact".to_owned(), format!("{} ({why}), at {place}{more}", first.opcode)]);
        }
    }
    rows.extend(buffers.iter().map(|buffer| [buffer.name.clone(), buffer.to_string()]));
    console::print_table(&rows)
}
