//! `tilewright inspect`.

mod assembler;
mod operations;
mod program;
mod report;
mod stock;
mod variant;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tilewright::inspection::Record;

use self::assembler::Assembler;
use self::program::Program;
use self::report::{Code, Inspected};
use crate::report_file::make_folder;
use crate::tensor_file::WholeFile;
use crate::{Global, Verdict, console, shape};

#[derive(clap::Args)]
pub struct Arguments {
    /// Report the kernels whose names contain this. Without --crate or a command, it names a stock kernel
    #[arg(required_unless_present_any = ["package", "command"])]
    name: Option<String>,
    /// Run this crate's `cargo test` on the simulator, and report the kernels that it launches
    #[arg(long = "crate", value_name = "DIR")]
    package: Option<PathBuf>,
    /// The rows and columns for a stock kernel, or for a crate's `KernelTest`
    #[arg(long, value_name = "RxC", value_parser = shape::parse_matrix)]
    shape: Option<[usize; 2]>,
    /// Print each kernel's PTX after its report
    #[arg(long)]
    ptx: bool,
    /// Print each kernel's SASS after its report. It needs ptxas and nvdisasm
    #[arg(long)]
    sass: bool,
    /// Write each kernel's PTX to this folder, and its SASS if ptxas and nvdisasm are found
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run this command in place of `cargo test`
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let Arguments { name, package, shape, out, command, .. } = arguments;
    let name = name.as_deref().unwrap_or_default();
    let assembler = Assembler::find();
    if arguments.sass {
        assembler.require_sass()?;
    }
    out.as_deref().map(make_folder).transpose()?;

    let (records, verdict) = if package.is_none() && command.is_empty() {
        (stock::inspect(name, *shape, global.portable)?, Verdict::Passed)
    } else {
        Program { package: package.as_deref(), command, shape: *shape }.inspect(name)?
    };
    let wants_sass = arguments.sass || out.is_some();
    let assemble = |record: Record| Ok(Inspected { assembly: assembler.assemble(&record, wants_sass)?, record });
    let kernels = records.into_iter().map(assemble).collect::<Result<Vec<_>>>()?;

    if let Some(folder) = out {
        write_code(&kernels, folder)?;
        if let Err(reason) = assembler.require_sass() {
            console::tell(format_args!("tilewright: only PTX was written: {reason}"));
        }
    }
    let code = Code { ptx: arguments.ptx, sass: arguments.sass };
    if global.json { report::json(&kernels, code, verdict == Verdict::Passed) } else { report::text(&kernels, code) }?;
    Ok(verdict)
}

fn write_code(kernels: &[Inspected], folder: &Path) -> Result<()> {
    for (index, kernel) in kernels.iter().enumerate() {
        let name = &kernel.record.name;
        // Two crates may each have a kernel of this name.
        let stem = match kernels[..index].iter().filter(|other| other.record.name == *name).count() {
            0 => name.clone(),
            earlier => format!("{name}-{}", earlier + 1),
        };
        for (extension, text) in [("ptx", Some(kernel.record.ptx.as_str())), ("sass", kernel.sass())] {
            let Some(text) = text else { continue };
            let path = folder.join(format!("{stem}.{extension}"));
            WholeFile::new(&path)?.write_text(text)?;
            console::tell(format_args!("wrote {}", path.display()));
        }
    }
    Ok(())
}
