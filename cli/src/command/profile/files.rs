//! The files that a profile is saved in.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::subject::Subject;
use super::timings::Timings;
use super::{chart, csv, json};
use crate::report_file::{ReportFile, check_chart_name, make_folder};

#[derive(clap::Args)]
pub struct FileFlags {
    /// Write a row for each GEMM and precision to this file
    #[arg(long, value_name = "FILE.csv")]
    csv: Option<PathBuf>,
    /// Draw the time of a step in each precision in this file
    #[arg(long, value_name = "FILE.svg")]
    chart: Option<PathBuf>,
    /// Write profile.json, profile.csv and profile.svg to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Json,
    Csv,
    Chart,
}

pub struct Files(Vec<(Format, ReportFile)>);

impl FileFlags {
    /// Checks that every requested file can be written, before anything is timed.
    pub fn open(&self, has_times: bool) -> Result<Files> {
        check_chart_name(self.chart.as_deref())?;
        let mut wanted = vec![(Format::Csv, self.csv.clone()), (Format::Chart, self.chart.clone())];
        if let Some(folder) = &self.out {
            make_folder(folder)?;
            let path = |extension| Some(folder.join("profile").with_extension(extension));
            wanted.extend([(Format::Json, path("json")), (Format::Csv, path("csv"))]);
            wanted.push((Format::Chart, path("svg").filter(|_| has_times)));
        }
        let open = |(format, path): (Format, Option<PathBuf>)| Some(ReportFile::new(path?).map(|file| (format, file)));
        wanted.into_iter().filter_map(open).collect::<Result<_>>().map(Files)
    }
}

impl Files {
    pub fn write(&self, subject: &Subject, timings: Option<&Timings>) -> Result<()> {
        for (format, file) in &self.0 {
            let text = match format {
                Format::Json => format!("{:#}\n", json::report(subject, timings)),
                Format::Csv => csv::text(&subject.step, timings),
                Format::Chart => chart::svg(subject, timings.context("a chart needs times")?)?,
            };
            file.write(&text)?;
        }
        Ok(())
    }
}
