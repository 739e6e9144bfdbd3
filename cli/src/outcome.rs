//! The report that `gemm`, `grouped` and `wgrad` print after a run.

use anyhow::Result;
use serde_json::{Value, json};
use tilewright::recipe::Recipe;
use tilewright::reference::Report;
use tilewright::{GemmPlan, Tensor, WgradPlan};

use crate::precision::Precision;
use crate::tensor_file::Destination;
use crate::{Global, Verdict, console, recipe};

/// The reported fields of a GEMM's or a weight gradient's plan.
pub struct Planned {
    variant: &'static str,
    tile: tilewright::TileSpec,
    workspace_bytes: usize,
    notes: Vec<String>,
}

impl From<GemmPlan> for Planned {
    fn from(plan: GemmPlan) -> Self {
        Self {
            variant: plan.variant().name,
            tile: plan.variant().tile,
            workspace_bytes: plan.workspace_bytes(),
            notes: plan.notes(),
        }
    }
}

impl From<WgradPlan> for Planned {
    fn from(plan: WgradPlan) -> Self {
        Self {
            variant: plan.variant().name,
            tile: plan.variant().tile,
            workspace_bytes: plan.workspace_bytes(),
            notes: plan.notes(),
        }
    }
}

/// Writes the outputs unless the check failed, and says whether they were written.
pub fn save(outputs: &[(&Destination, &Tensor)], report: Option<&Report>) -> Result<bool> {
    if report.is_none_or(|report| report.passed) {
        return Destination::write_all(outputs).map(|()| true);
    }
    for (destination, _) in outputs {
        console::tell(format_args!("note: {destination} is not written, as the check failed"));
    }
    Ok(false)
}

pub struct Outcome<'a> {
    pub equation: String,
    pub precision: Precision,
    pub plan: Planned,
    /// The result's name and tensor.
    pub result: (&'a str, &'a Tensor),
    /// Where the result was written, if it was.
    pub destination: Option<&'a Destination>,
    pub report: Option<Report>,
    /// The command's own entries of the JSON object.
    pub entries: Value,
    /// The command's own rows of the table.
    pub rows: Vec<(&'static str, String)>,
}

impl Outcome<'_> {
    pub fn print(self, global: &Global) -> Result<Verdict> {
        if global.json {
            console::print_json(&self.to_json())?;
        } else {
            console::print_table(&self.to_table()?)?;
        }
        Ok(if self.report.is_none_or(|report| report.passed) { Verdict::Passed } else { Verdict::CheckFailed })
    }

    fn is_emulated(&self) -> bool {
        self.precision.recipe.is_some_and(Recipe::is_emulated) && !self.plan.tile.is_microscaled()
    }

    fn to_json(&self) -> Value {
        let (mut object, [a_type, b_type, d_type]) = (self.entries.clone(), self.precision.names());
        object["device"] = json!(self.result.1.device().description().name);
        object["dtype"] = json!(a_type);
        object["dtype_b"] = json!(b_type);
        object["out_dtype"] = json!(d_type);
        object["fast"] = json!(self.precision.is_fast());
        object["recipe"] = json!(self.precision.recipe.map(Recipe::name));
        object["emulated"] = json!(self.is_emulated());
        object["variant"] = json!(self.plan.variant);
        object["workspace_bytes"] = json!(self.plan.workspace_bytes);
        object["notes"] = json!(self.plan.notes);
        object["check"] = json!(self.report.as_ref().map(report_json));
        object["output"] = json!(self.destination.map(Destination::to_string));
        object
    }

    fn to_table(&self) -> Result<Vec<[String; 2]>> {
        let ((name, result), mut rows) = (self.result, Vec::new());
        let mut say = |label: &str, value: String| rows.push([label.to_owned(), value]);
        say("problem", self.equation.clone());
        say("device", result.device().description().name.clone());
        self.precision
            .recipe
            .iter()
            .for_each(|&it| say("recipe", recipe::describe(it, self.is_emulated(), self.report.is_some())));
        say("variant", self.plan.variant.to_owned());
        self.plan.notes.iter().for_each(|note| say("note", note.clone()));
        match self.destination {
            Some(destination) => say("wrote", destination.to_string()),
            None => {
                for (row, line) in corner(result)?.into_iter().enumerate() {
                    say(if row == 0 { name } else { "" }, line);
                }
            }
        }
        self.rows.iter().for_each(|(label, value)| say(label, value.clone()));
        self.report.iter().for_each(|report| say("check", report.to_string()));
        Ok(rows)
    }
}

/// The first rows and columns of a matrix, or of the first in a batch, as lines of text. A filter is one row.
fn corner(matrix: &Tensor) -> Result<Vec<String>> {
    let matrix = match *matrix.shape() {
        [0, _, _] => return Ok(Vec::new()),
        [_, m, n] => &matrix.narrow(0, ..1)?.reshape([m, n])?,
        [0, _, _, _] => return Ok(Vec::new()),
        [filters, _, _, _] => &matrix.reshape([filters, matrix.len() / filters])?,
        _ => matrix,
    };
    let (m, n) = (matrix.shape()[0], matrix.shape()[1]);
    let (rows, cols) = (m.min(4), n.min(6));
    let values = matrix.narrow(0, ..rows)?.narrow(1, ..cols)?.to_f64()?;
    let cell = |value: &f64| match value.abs() {
        0.0 | 1e-2..1e6 => format!("{value:>12.4} "),
        _ => format!("{value:>12.4e} "),
    };
    let line = |row: &[f64]| row.iter().map(cell).chain((cols < n).then(|| " ...".to_owned())).collect();
    let more = (rows < m && cols > 0).then(|| format!("{:>12}", "..."));
    Ok(values.chunks(cols.max(1)).map(line).chain(more).collect())
}

fn report_json(report: &Report) -> Value {
    json!({
        "passed": report.passed,
        "checked": report.checked,
        "total": report.total,
        "failed": report.failed,
        "rms_relative_error": report.rms_relative_error,
        "rms_limit": report.rms_limit,
        "amax_passed": report.amax_passed,
        "worst": report.worst.map(|worst| json!({
            "batch": worst.batch, "row": worst.row, "col": worst.col, "found": worst.found, "expected": worst.expected,
            "error": worst.error, "bound": worst.bound,
        })),
    })
}
