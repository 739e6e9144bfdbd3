//! A run's results, as a table, as JSON and as files.

use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tilewright::Device;
use tilewright_benches::{CudnnPeer, RowsCase, Summary, Torch};

use crate::report_file::printable;
use crate::tensor_file::read_text;

/// The peer of the `fused` and `cookbook` suites: our own GEMM with no epilogue options.
pub const PLAIN_PEER: &str = "plain";
/// A peer of the `quantize` and `rows` suites: the driver's device-to-device copy.
pub const COPY_PEER: &str = RowsCase::COPY;
/// A peer of the `wgrad` suite, which shows whether fp8 is ever slower than our own f16.
pub const OWN_F16_PEER: &str = "own-f16";

/// One line of results. An implementation that failed its check has no time.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Row {
    pub name: String,
    pub dtype: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<String>,
    pub variant: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<u32>,
    pub us: Option<f64>,
    pub tflops: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gb_per_s: Option<f64>,
    pub peer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_variant: Option<String>,
    pub peer_us: Option<f64>,
    pub speed: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_host_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_peak_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Row>,
}

impl Row {
    pub fn new(name: String, dtype: impl ToString) -> Self {
        Self { name, dtype: dtype.to_string(), ..Self::default() }
    }

    pub fn timed(self, us: Option<f64>, flops: f64) -> Self {
        Self { us, tflops: us.map(|us| flops / us / 1e6), ..self }
    }

    /// Compares the row and its `others` with `peer`, if that has a time.
    pub fn beside(self, peer: &str, peer_us: Option<f64>) -> Self {
        let others = self.others.into_iter().map(|other| other.beside(peer, peer_us)).collect();
        let speed = peer_us.zip(self.us).map(|(peer_us, us)| peer_us / us);
        Self { peer: peer_us.map(|_| peer.to_owned()), peer_us, speed, others, ..self }
    }
}

#[derive(Default, Deserialize)]
pub struct Report {
    pub device: String,
    pub peer_version: Option<String>,
    pub torch_version: Option<String>,
    pub cudnn_version: Option<String>,
    pub cases: Vec<Row>,
}

/// The rows that share a type, a layout and a peer.
pub struct Series<'a> {
    pub dtype: &'a str,
    pub layout: Option<&'a str>,
    pub peer: Option<&'a str>,
    pub rows: Vec<&'a Row>,
}

impl Series<'_> {
    pub fn summary(&self) -> Option<Summary> {
        Summary::of(self.rows.iter().filter_map(|row| Some((&*row.name, row.speed?))))
    }

    /// The type, and any layout.
    pub fn label(&self) -> String {
        printable(&self.layout.map_or(self.dtype.to_owned(), |layout| format!("{} {layout}", self.dtype)))
    }

    /// The peer's name as summaries and charts print it.
    pub fn rival(&self) -> &str {
        match self.peer {
            Some(PLAIN_PEER) => "the unfused GEMM",
            Some(COPY_PEER) => "a copy",
            Some("equal") => "equal groups",
            Some("cublas-batched") => "cuBLASLt's batched GEMM",
            Some(Torch::NAME) => "PyTorch",
            Some(Torch::DEEPGEMM) => "DeepGEMM",
            Some(CudnnPeer::F16) => "cuDNN's f16",
            Some(CudnnPeer::FP8) => "cuDNN's fp8",
            Some(OWN_F16_PEER) => "our own f16",
            _ => "cuBLASLt",
        }
    }
}

impl Report {
    /// An empty report for `device`.
    pub fn on(device: &Device) -> Self {
        Self { device: device.description().name.clone(), ..Self::default() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut report: Self = serde_json::from_str(&text)
            .with_context(|| format!("{} is not the JSON of `tilewright bench`", path.display()))?;
        for row in &mut report.cases {
            let speed = row.speed.or(row.peer_us.zip(row.us).map(|(peer_us, us)| peer_us / us));
            row.speed = speed.filter(|speed| speed.is_normal() && *speed > 0.0);
        }
        Ok(report)
    }

    /// Groups the rows into series, in order of appearance. A row with no peer joins the first series of its type.
    pub fn series(&self) -> Vec<Series<'_>> {
        let mut all: Vec<Series<'_>> = Vec::new();
        for row in &self.cases {
            let (dtype, layout, peer) = (row.dtype.as_str(), row.layout.as_deref(), row.peer.as_deref());
            let fits = |series: &&mut Series<'_>| {
                (series.dtype, series.layout) == (dtype, layout) && series.peer.zip(peer).is_none_or(|(a, b)| a == b)
            };
            match all.iter_mut().find(fits) {
                Some(series) => {
                    series.peer = series.peer.or(peer);
                    series.rows.push(row);
                }
                None => all.push(Series { dtype, layout, peer, rows: vec![row] }),
            }
        }
        all
    }

    fn summaries(&self) -> impl Iterator<Item = (Summary, Series<'_>)> {
        self.series().into_iter().filter_map(|series| Some((series.summary()?, series)))
    }

    pub fn title(&self) -> String {
        let peers =
            [("cuBLASLt", &self.peer_version), ("PyTorch", &self.torch_version), ("cuDNN", &self.cudnn_version)];
        let peers: Vec<_> =
            peers.iter().filter_map(|(name, version)| Some(format!("{name} {}", version.as_ref()?))).collect();
        printable(&match &peers[..] {
            [] => self.device.clone(),
            [peer] => format!("{}, beside {peer}; speed is its time over ours", self.device),
            _ => format!("{}, beside {}", self.device, peers.join(" and ")),
        })
    }

    pub fn summary_lines(&self) -> impl Iterator<Item = String> {
        self.summaries().map(move |(Summary { cases, geometric_mean, worst, worst_case, .. }, series)| {
            let mean = format!("geometric mean {geometric_mean:.3}x {} over {cases} cases", series.rival());
            let width = if series.layout.is_some() { 14 } else { 9 };
            printable(&format!(
                "{:<width$} {mean}, worst {worst:.3}x ({worst_case}), on {}",
                series.label(),
                self.device
            ))
        })
    }

    pub fn json(&self) -> Value {
        let summaries = self.summaries().map(|(Summary { cases, geometric_mean, worst, worst_case, .. }, series)| {
            json!({
                "dtype": series.dtype, "layout": series.layout, "peer": series.peer, "cases": cases,
                "geometric_mean": geometric_mean, "worst": worst, "worst_case": worst_case,
            })
        });
        json!({
            "device": self.device, "peer_version": self.peer_version, "torch_version": self.torch_version,
            "cudnn_version": self.cudnn_version, "cases": self.cases, "summary": summaries.collect::<Value>(),
        })
    }
}
