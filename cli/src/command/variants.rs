//! `tilewright variants`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tilewright::{Accumulation, Compiled, GemmVariant, GroupAxis, Order};

use crate::{Global, Verdict, console};

#[derive(clap::Args)]
pub struct Arguments {
    /// List only the kernels whose names contain this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
}

pub fn run(Arguments { filter }: &Arguments, global: &Global) -> Result<Verdict> {
    let families = [tilewright::gemm_variants(), tilewright::grouped_variants()];
    let [dense, grouped] = families.map(|all| all.iter().filter(|it| it.name.contains(filter)).collect::<Vec<_>>());
    let is_gemm = |kernel: &Compiled| {
        families.into_iter().flatten().filter_map(|variant| variant.compiled).any(|it| it.name == kernel.name)
    };
    let mut others = tilewright::kernels();
    others.retain(|kernel| !is_gemm(kernel) && kernel.name.contains(filter));
    let count = dense.len() + grouped.len() + others.len();
    ensure!(count > 0, "no kernel's name contains `{filter}`; leave it out to list them all");

    if global.json {
        let [dense, grouped] = [dense, grouped].map(|list| list.into_iter().map(variant_json).collect::<Value>());
        let others: Vec<_> = others.into_iter().map(kernel_json).collect();
        console::print_json(&json!({ "variants": dense, "grouped_variants": grouped, "other_kernels": others }))?;
        return Ok(Verdict::Passed);
    }
    let header =
        ["name", "for", "inputs", "layouts", "sums", "tile", "stages", "cluster", "threads", "shared bytes", "arch"];
    let mut rows = vec![header.map(String::from)];
    rows.extend(dense.into_iter().chain(grouped).map(variant_row));
    rows.extend(others.into_iter().map(|kernel| row(kernel.name, ["-"; 7].map(String::from), Some(kernel))));
    console::print_table(&rows)?;
    Ok(Verdict::Passed)
}

fn order(order: Order) -> &'static str {
    if order == Order::RowMajor { "row" } else { "col" }
}

/// `gemm`, or the passes of `grouped` that it runs.
fn uses(variant: &GemmVariant) -> &'static [&'static str] {
    match variant.groups {
        None => &["gemm"],
        Some(GroupAxis::M) => &["forward", "dgrad"],
        Some(_) => &["wgrad"],
    }
}

fn sums(variant: &GemmVariant) -> &'static str {
    match variant.accumulation {
        Accumulation::Fast => "fast",
        _ if variant.inputs.0.is_fp8() => "promoted",
        _ => "f32",
    }
}

fn variant_row(variant: &GemmVariant) -> [String; 11] {
    let GemmVariant { inputs, layouts, tile, .. } = variant;
    let product = [
        uses(variant).join(","),
        format!("{},{}", inputs.0, inputs.1),
        format!("{},{}", order(layouts.0), order(layouts.1)),
        sums(variant).to_owned(),
        format!("{}x{}", tile.rows, tile.cols),
        tile.stages.to_string(),
        format!("{}x{}", tile.cluster[0], tile.cluster[1]),
    ];
    row(variant.name, product, variant.compiled)
}

fn row(name: &str, product: [String; 7], kernel: Option<&Compiled>) -> [String; 11] {
    let [uses, inputs, layouts, sums, tile, stages, cluster] = product;
    let number = |value: Option<u32>| value.map_or("-".to_owned(), |value| value.to_string());
    let (threads, shared) = (number(kernel.and_then(|it| it.threads)), number(kernel.map(|it| it.shared_bytes)));
    let arch = kernel.map_or("not built", |kernel| kernel.arch.name()).to_owned();
    [name.to_owned(), uses, inputs, layouts, sums, tile, stages, cluster, threads, shared, arch]
}

fn kernel_json(kernel: &Compiled) -> Value {
    json!({
        "name": kernel.name,
        "arch": kernel.arch.name(),
        "threads": kernel.threads,
        "shared_bytes": kernel.shared_bytes,
        "declared_at": kernel.declared_at,
    })
}

fn variant_json(variant: &GemmVariant) -> Value {
    let GemmVariant { inputs, layouts, tile, .. } = variant;
    let mut object = variant.compiled.map_or_else(|| json!({}), kernel_json);
    object["name"] = json!(variant.name);
    object["for"] = json!(uses(variant));
    object["inputs"] = json!([inputs.0.name(), inputs.1.name()]);
    object["layouts"] = json!([order(layouts.0), order(layouts.1)]);
    object["sums"] = json!(sums(variant));
    object["tile"] = json!([tile.rows, tile.cols]);
    object["stages"] = json!(tile.stages);
    object["consumers"] = json!(tile.consumers);
    object["cluster"] = json!(tile.cluster);
    object
}
