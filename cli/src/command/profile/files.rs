//! The files that a profile is saved in.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::subject::Subject;
use super::timings::Timings;
use super::{chart, csv, json};
use crate::console;
use crate::tensor_file::WholeFile;

#[derive(clap::Args)]
pub struct FileFlags {
    /// Write a row for each product and precision to this file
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

pub struct Files(Vec<(Format, PathBuf, WholeFile)>);

impl FileFlags {
    /// Finds a place that cannot be written before any time is spent.
    pub fn open(&self, has_times: bool) -> Result<Files> {
        let is_svg = |path: &Path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
        ensure!(
            self.chart.as_deref().is_none_or(is_svg),
            "the chart is an SVG; give `--chart` a name that ends in .svg"
        );
        let mut wanted = vec![(Format::Csv, self.csv.clone()), (Format::Chart, self.chart.clone())];
        if let Some(folder) = &self.out {
            fs::create_dir_all(folder).with_context(|| format!("cannot make the folder {}", folder.display()))?;
            let path = |extension| Some(folder.join("profile").with_extension(extension));
            wanted.extend([(Format::Json, path("json")), (Format::Csv, path("csv"))]);
            wanted.push((Format::Chart, path("svg").filter(|_| has_times)));
        }
        let open = |(format, path): (Format, PathBuf)| {
            let file = WholeFile::new(&path).with_context(|| format!("cannot write {}", path.display()))?;
            Ok((format, path, file))
        };
        wanted
            .into_iter()
            .filter_map(|(format, path)| Some((format, path?)))
            .map(open)
            .collect::<Result<_>>()
            .map(Files)
    }
}

impl Files {
    pub fn write(&self, subject: &Subject, timings: Option<&Timings>) -> Result<()> {
        for (format, path, file) in &self.0 {
            let text = match format {
                Format::Json => format!("{:#}\n", json::report(subject, timings)),
                Format::Csv => csv::text(&subject.step, timings),
                Format::Chart => chart::svg(subject, timings.context("a chart needs times")?)?,
            };
            file.replace(file.stage(|writer| Ok(writer.write_all(text.as_bytes())?))?)?;
            console::tell(format_args!("wrote {}", path.display()));
        }
        Ok(())
    }
}
