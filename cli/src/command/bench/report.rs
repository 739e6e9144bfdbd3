//! A run's results, as a table, as JSON and as files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tilewright::Device;
use tilewright::bench::{Summary, Torch};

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_host_us: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Row>,
}

#[derive(Deserialize)]
pub struct Report {
    pub device: String,
    pub peer_version: Option<String>,
    pub torch_version: Option<String>,
    pub cases: Vec<Row>,
}

/// Each column's heading, and its width: positive for numbers, and negative for text.
const COLUMNS: [(&str, isize); 10] = [
    ("case", -22),
    ("dtype", -9),
    ("us", 10),
    ("TFLOP/s", 8),
    ("peer us", 10),
    ("speed", 6),
    ("peer", -15),
    ("host us", 8),
    ("peer's", 7),
    ("variant", -1),
];
/// Those that only a wide table has.
const WIDE_ONLY: std::ops::Range<usize> = 6..9;
const WIDE_NAME_WIDTH: isize = -34;

fn shown<T>(all: [T; COLUMNS.len()], is_wide: bool) -> Vec<T> {
    all.into_iter().enumerate().filter(|(at, _)| is_wide || !WIDE_ONLY.contains(at)).map(|(_, cell)| cell).collect()
}

pub fn headings(is_wide: bool) -> Vec<String> {
    shown(COLUMNS.map(|(heading, _)| heading.to_owned()), is_wide)
}

pub fn columns(cells: &[String]) -> String {
    let (is_wide, mut widths) = (cells.len() == COLUMNS.len(), COLUMNS.map(|(_, width)| width));
    widths[0] = if is_wide { WIDE_NAME_WIDTH } else { widths[0] };
    let (mut line, mut follows_number) = (String::new(), false);
    for (cell, width) in cells.iter().zip(shown(widths, is_wide)) {
        let (room, gap) = (width.unsigned_abs(), if follows_number { " " } else { "" });
        line += &if width > 0 { format!("{cell:>room$} ") } else { format!("{gap}{cell:<room$} ") };
        follows_number = width > 0;
    }
    line
}

impl Row {
    /// Its cells, and then those of the other variants.
    pub fn cells(&self, is_wide: bool) -> impl Iterator<Item = Vec<String>> {
        let number = |value: Option<f64>, digits: usize| value.map_or("-".into(), |value| format!("{value:.digits$}"));
        let named = [(self, self.name.as_str())].into_iter().chain(self.others.iter().map(|other| (other, "")));
        named.map(move |(row, name)| {
            let cells = [
                name.to_owned(),
                row.dtype.clone(),
                number(row.us, 2),
                number(row.tflops, 1),
                number(row.peer_us, 2),
                number(row.speed, 3),
                row.peer.clone().unwrap_or("-".to_owned()),
                number(row.host_us, 1),
                number(row.peer_host_us, 1),
                row.variant.clone().unwrap_or_default(),
            ];
            shown(cells, is_wide)
        })
    }
}

/// The rows of one type beside one peer.
pub struct Series<'a> {
    pub dtype: &'a str,
    pub peer: Option<&'a str>,
    pub rows: Vec<&'a Row>,
}

impl Series<'_> {
    pub fn summary(&self) -> Option<Summary> {
        Summary::of(self.rows.iter().filter_map(|row| Some((&*row.name, row.speed?))))
    }

    /// The peer, in words.
    pub fn rival(&self) -> &str {
        match self.peer {
            Some(fused::PEER) => "the plain product",
            Some("equal") => "equal groups",
            Some("cublas-batched") => "cuBLASLt's batch",
            Some(Torch::NAME) => "PyTorch",
            _ => "cuBLASLt",
        }
    }
}

impl Report {
    /// With no peers and no cases yet.
    pub fn on(device: &Device) -> Self {
        Self { device: device.description().name.clone(), peer_version: None, torch_version: None, cases: Vec::new() }
    }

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

    /// In the order in which they first appear. A row with no peer joins its type's first.
    pub fn series(&self) -> Vec<Series<'_>> {
        let mut all: Vec<Series<'_>> = Vec::new();
        for row in &self.cases {
            let (dtype, peer) = (row.dtype.as_str(), row.peer.as_deref());
            let fits =
                |series: &&mut Series<'_>| series.dtype == dtype && series.peer.zip(peer).is_none_or(|(a, b)| a == b);
            match all.iter_mut().find(fits) {
                Some(series) => {
                    series.peer = series.peer.or(peer);
                    series.rows.push(row);
                }
                None => all.push(Series { dtype, peer, rows: vec![row] }),
            }
        }
        all
    }

    fn summaries(&self) -> impl Iterator<Item = (Summary, Series<'_>)> {
        self.series().into_iter().filter_map(|series| Some((series.summary()?, series)))
    }

    pub fn title(&self) -> String {
        let peers = [("cuBLASLt", &self.peer_version), ("PyTorch", &self.torch_version)];
        let peers: Vec<_> =
            peers.iter().filter_map(|(name, version)| Some(format!("{name} {}", version.as_ref()?))).collect();
        match &peers[..] {
            [] => self.device.clone(),
            [peer] => format!("{}, beside {peer}; speed is its time over ours", self.device),
            _ => format!("{}, beside {}", self.device, peers.join(" and ")),
        }
    }

    pub fn summary_lines(&self) -> impl Iterator<Item = String> {
        self.summaries().map(move |(Summary { cases, geometric_mean, worst, worst_case, .. }, series)| {
            let mean = format!("geometric mean {geometric_mean:.3}x {} over {cases} cases", series.rival());
            format!("{:<9} {mean}, worst {worst:.3}x ({worst_case}), on {}", series.dtype, self.device)
        })
    }

    pub fn json(&self) -> Value {
        let summaries = self.summaries().map(|(Summary { cases, geometric_mean, worst, worst_case, .. }, series)| {
            json!({
                "dtype": series.dtype, "peer": series.peer, "cases": cases, "geometric_mean": geometric_mean,
                "worst": worst, "worst_case": worst_case,
            })
        });
        json!({
            "device": self.device, "peer_version": self.peer_version, "torch_version": self.torch_version,
            "cases": self.cases, "summary": summaries.collect::<Value>(),
        })
    }

    fn markdown(&self) -> String {
        let is_wide = self.cases.iter().any(|row| row.host_us.is_some());
        let mut lines = vec![self.title(), String::new(), format!("| {} |", headings(is_wide).join(" | "))];
        let rules = COLUMNS.map(|(_, width)| if width > 0 { "--:" } else { "---" });
        lines.push(format!("|{}|", shown(rules, is_wide).join("|")));
        lines.extend(
            self.cases.iter().flat_map(|row| row.cells(is_wide)).map(|cells| format!("| {} |", cells.join(" | "))),
        );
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
