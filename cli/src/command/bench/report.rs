//! A run's results, as a table, as JSON and as files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tilewright::bench::Summary;

use super::{chart, fused};

/// One line of results. A side that failed its check has no time.
#[derive(Default, Deserialize, Serialize)]
pub struct Row {
    pub name: String,
    pub dtype: String,
    pub variant: Option<String>,
    pub us: Option<f64>,
    pub tflops: Option<f64>,
    pub peer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_variant: Option<String>,
    pub peer_us: Option<f64>,
    pub speed: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Row>,
}

#[derive(Deserialize)]
pub struct Report {
    pub device: String,
    pub peer_version: Option<String>,
    pub cases: Vec<Row>,
}

pub const HEADINGS: [&str; 7] = ["case", "dtype", "us", "TFLOP/s", "peer us", "speed", "variant"];

pub fn columns<Cell: std::fmt::Display>([name, dtype, us, tflops, peer_us, speed, variant]: [Cell; 7]) -> String {
    format!("{name:<22} {dtype:<9} {us:>10} {tflops:>8} {peer_us:>10} {speed:>6}  {variant}")
}

impl Row {
    /// Its cells, and then those of the other variants.
    pub fn cells(&self) -> impl Iterator<Item = [String; 7]> {
        let cell = |value: Option<f64>, digits: usize| value.map_or("-".into(), |value| format!("{value:.digits$}"));
        let named = [(self, self.name.as_str())].into_iter().chain(self.others.iter().map(|other| (other, "")));
        named.map(move |(row, name)| {
            let [us, tflops, peer_us, speed] =
                [cell(row.us, 2), cell(row.tflops, 1), cell(row.peer_us, 2), cell(row.speed, 3)];
            [name.to_owned(), row.dtype.clone(), us, tflops, peer_us, speed, row.variant.clone().unwrap_or_default()]
        })
    }
}

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut report: Self = serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
            .with_context(|| format!("{} is not the JSON of `tilewright bench`", path.display()))?;
        for row in &mut report.cases {
            let speed = row.speed.or(row.peer_us.zip(row.us).map(|(peer_us, us)| peer_us / us));
            row.speed = speed.filter(|speed| speed.is_normal() && *speed > 0.0);
        }
        Ok(report)
    }

    /// In the order in which they first appear.
    pub fn dtypes(&self) -> Vec<&str> {
        let mut dtypes = Vec::new();
        for row in &self.cases {
            if !dtypes.contains(&row.dtype.as_str()) {
                dtypes.push(&row.dtype);
            }
        }
        dtypes
    }

    pub fn summary(&self, dtype: &str) -> Option<Summary> {
        Summary::of(self.cases.iter().filter(|row| row.dtype == dtype).filter_map(|row| Some((&*row.name, row.speed?))))
    }

    fn summaries(&self) -> impl Iterator<Item = (&str, Summary)> {
        self.dtypes().into_iter().filter_map(|dtype| Some((dtype, self.summary(dtype)?)))
    }

    pub fn title(&self) -> String {
        match &self.peer_version {
            Some(version) => format!("{}, beside cuBLASLt {version}; speed is its time over ours", self.device),
            None => self.device.clone(),
        }
    }

    pub fn summary_lines(&self) -> impl Iterator<Item = String> {
        let is_fused = self.cases.iter().any(|row| row.peer.as_deref() == Some(fused::PEER));
        let peer = if is_fused { "the plain product" } else { "cuBLASLt" };
        self.summaries().map(move |(dtype, Summary { cases, geometric_mean, worst, worst_case, .. })| {
            let mean = format!("geometric mean {geometric_mean:.3}x {peer} over {cases} cases");
            format!("{dtype:<9} {mean}, worst {worst:.3}x ({worst_case}), on {}", self.device)
        })
    }

    pub fn json(&self) -> Value {
        let summaries = self.summaries().map(|(dtype, Summary { cases, geometric_mean, worst, worst_case, .. })| {
            json!({
                "dtype": dtype, "cases": cases, "geometric_mean": geometric_mean, "worst": worst, "worst_case": worst_case,
            })
        });
        let summary: Value = summaries.collect();
        json!({ "device": self.device, "peer_version": self.peer_version, "cases": self.cases, "summary": summary })
    }

    fn markdown(&self) -> String {
        let mut lines = vec![self.title(), String::new(), format!("| {} |", HEADINGS.join(" | "))];
        lines.push("|---|---|--:|--:|--:|--:|---|".to_owned());
        lines.extend(self.cases.iter().flat_map(Row::cells).map(|cells| format!("| {} |", cells.join(" | "))));
        lines.push(String::new());
        lines.extend(self.summary_lines().map(|line| format!("- {line}")));
        lines.join("\n").trim_end().to_owned() + "\n"
    }

    /// Writes the table and the chart into `folder`.
    pub fn draw(&self, folder: &Path) -> Result<()> {
        replace(&folder.join("bench.md"), &self.markdown())?;
        replace(&folder.join("bench.svg"), &chart::svg(self)?)
    }

    /// Writes the JSON as well.
    pub fn save(&self, folder: &Path) -> Result<()> {
        replace(&folder.join("bench.json"), &format!("{:#}\n", self.json()))?;
        self.draw(folder)
    }
}

/// A run that is interrupted leaves whole files.
fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || -> std::io::Result<()> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let temporary = path.with_added_extension(format!("{}.new", std::process::id()));
        let written = fs::write(&temporary, text);
        written.and_then(|()| fs::rename(&temporary, path)).inspect_err(|_| drop(fs::remove_file(&temporary)))
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
