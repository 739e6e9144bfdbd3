//! Finds a small operation that launches a stock kernel, and profiles that launch.

use anyhow::{Context, Result, ensure};
use tilewright::inspection::Record;
use tilewright::simulator_cost::SimulatorCost;
use tilewright::{Arch, Card, Compiled, Device, SimulatorOptions, Summary};

use super::operations::{self, Operation, Setting};
use super::variant;
use crate::{console, heartbeat};

/// Few enough that small problems get large tiles, and enough for split-K with a reduction kernel.
const SM_COUNT: u32 = 16;
/// About how many elementwise passes over its matrix an operation makes, for the simulator's time limit.
const PASSES: f64 = 16.0;

type Launches = Vec<(&'static str, Summary)>;

/// Profiles the stock kernels whose names contain `name`: those that the first operation to reach one launches.
pub fn inspect(name: &str, shape: Option<[usize; 2]>, portable: bool) -> Result<Vec<Record>> {
    let mut matches = tilewright::kernels();
    matches.retain(|kernel| kernel.name.contains(name));
    ensure!(
        !matches.is_empty(),
        "no stock kernel's name contains `{name}`; `tilewright variants` lists them, and `--crate .` inspects your own"
    );
    matches.retain(|kernel| !portable || kernel.arch == Arch::Sm80);
    ensure!(
        !matches.is_empty(),
        "the kernels whose names contain `{name}` are none of them portable; leave out `--portable`"
    );
    // The search is for `gelu` before `gelu_gradient`, and for both before `fused_gelu`.
    matches.sort_by_key(|kernel| (kernel.name != name, !kernel.name.starts_with(name)));
    let best = matches[0];
    let is_sought = |launched: &str| {
        let is_close = launched.starts_with(name) || !best.name.starts_with(name);
        is_close && matches.iter().any(|kernel| kernel.name == launched)
    };

    let device = simulator(best.arch);
    heartbeat::of_device(device.clone());
    if let Some(shape) = shape {
        device.admit_work(SimulatorCost::elementwise(&shape) * PASSES)?;
    }
    let needs_portable = matches.iter().all(|kernel| kernel.arch == Arch::Sm80 && kernel.name.ends_with("_sm80"));
    let setting = Setting::new(&device, portable || needs_portable)?;
    let launches = match variant::operation(best.name) {
        Some(operation) => launches(&operation, &setting, shape)?,
        None => search(&setting, shape, is_sought)?,
    };

    let profile = |kernel: &&Compiled| {
        let own = launches.iter().filter(|(launched, _)| *launched == kernel.name);
        own.max_by_key(|(_, summary)| summary.steps).map(|(_, summary)| Record::new(kernel, Some(summary)))
    };
    let mut records: Vec<_> = matches.iter().filter_map(profile).collect();
    if records.is_empty() {
        records.push(Record::new(best, None));
    }
    if records.len() < matches.len() {
        console::tell(format_args!(
            "tilewright: this reports {} of the {} kernels whose names contain `{name}`; `tilewright variants {name}` lists them",
            records.len(),
            matches.len()
        ));
    }
    Ok(records)
}

/// A simulator that runs `arch`: an H100 if that does.
fn simulator(arch: Arch) -> Device {
    let mut cards = [Card::H100].into_iter().chain(Card::ALL);
    let card = cards.find(|card| arch.runs_on(card.compute_capability())).unwrap_or(Card::H100);
    Device::simulator_with(SimulatorOptions::of(card).sm_count(SM_COUNT).checks(false).profile(true))
}

/// The launches of the first operation that launches a kernel that is sought, or none.
///
/// The search uses each operation's own small shape, and only the operation that it finds runs at `shape`.
fn search(setting: &Setting, shape: Option<[usize; 2]>, is_sought: impl Fn(&str) -> bool) -> Result<Launches> {
    for operation in operations::all() {
        let small = launches(&operation, setting, None)?;
        if small.iter().any(|(launched, _)| is_sought(launched)) {
            return if shape.is_some() { launches(&operation, setting, shape) } else { Ok(small) };
        }
    }
    Ok(Vec::new())
}

fn launches(operation: &Operation, setting: &Setting, shape: Option<[usize; 2]>) -> Result<Launches> {
    let [rows, cols] = shape.unwrap_or(operation.shape);
    (operation.run)(setting, [rows, cols])
        .with_context(|| format!("cannot run {} at a shape of {rows}x{cols}", operation.about))?;
    Ok(setting.device.take_summaries())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_stock_kernel_that_is_no_variant_has_an_instance_that_some_operation_launches() -> Result<()> {
        let setting = Setting::new(&simulator(Arch::Sm90a), false)?;
        let mut launched = BTreeSet::new();
        for operation in operations::all() {
            launched.extend(launches(&operation, &setting, None)?.into_iter().map(|(name, _)| name));
        }
        let mut kernels = tilewright::kernels();
        // Only `--portable` reaches a family's `sm_80` tile.
        kernels.retain(|kernel| variant::operation(kernel.name).is_none() && !kernel.name.ends_with("_sm80"));
        let reached: BTreeSet<_> =
            kernels.iter().filter(|kernel| launched.contains(kernel.name)).map(|kernel| kernel.declared_at).collect();
        kernels.retain(|kernel| !reached.contains(kernel.declared_at));
        let missed: Vec<_> = kernels.iter().map(|kernel| kernel.name).collect();
        assert!(missed.is_empty(), "add an operation that launches {missed:?}");
        Ok(())
    }

    #[test]
    fn every_kind_of_variant_is_launched_by_its_operation() -> Result<()> {
        let mut kinds = std::collections::HashSet::new();
        let gemms = variant::gemm_variants().filter(|it| kinds.insert((it.groups, it.tile.scales, it.tile.weights)));
        let layouts = [tilewright::ImageLayout::Nhwc, tilewright::ImageLayout::Chwn];
        let wgrads = layouts.map(|layout| tilewright::wgrad_variants().iter().find(|it| it.layout == layout).unwrap());
        for (name, arch) in gemms.map(|it| (it.name, it.tile.arch)).chain(wgrads.map(|it| (it.name, it.tile.arch))) {
            let setting = Setting::new(&simulator(arch), false)?;
            let launches = launches(&variant::operation(name).unwrap(), &setting, Some([16, 64]))?;
            assert!(launches.iter().any(|(launched, _)| *launched == name), "{name}");
        }
        Ok(())
    }
}
