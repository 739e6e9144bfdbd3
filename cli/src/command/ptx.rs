//! `tilewright ptx`.

use anyhow::{Result, bail};
use serde_json::json;

use crate::{Global, Verdict, console};

#[derive(clap::Args)]
pub struct Arguments {
    /// A name that `tilewright variants` lists
    name: String,
}

pub fn run(Arguments { name }: &Arguments, global: &Global) -> Result<Verdict> {
    let kernels = tilewright::kernels();
    let Some(kernel) = kernels.iter().find(|kernel| kernel.name == name) else {
        let near: Vec<_> = kernels.iter().map(|kernel| kernel.name).filter(|known| known.contains(name)).collect();
        match near.len() {
            1..=8 => bail!("no kernel is named `{name}`; did you mean {}?", near.join(" or ")),
            _ => bail!("no kernel is named `{name}`; `tilewright variants` lists them"),
        }
    };
    let ptx = tilewright::ptx(kernel);
    if global.json {
        console::print_json(&json!({ "name": name, "arch": kernel.arch.name(), "ptx": ptx }))?;
    } else {
        console::print(ptx.trim_end())?;
    }
    Ok(Verdict::Passed)
}
