//! `tilewright variants`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tilewright::{
    Accumulation, Arch, Compiled, DType, GemmVariant, GroupAxis, Order, TileSpec, WeightFormat, WgradVariant,
};

use crate::{Global, Verdict, console};

#[derive(clap::Args)]
pub struct Arguments {
    /// List only the kernels whose names contain this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
}

/// A variant of any operation.
struct Listed {
    name: &'static str,
    /// What the variant computes: `gemm`, `conv`, or some passes of `grouped`.
    uses: &'static [&'static str],
    inputs: (DType, DType),
    layouts: [String; 2],
    accumulation: Accumulation,
    tile: TileSpec,
    compiled: Option<&'static Compiled>,
}

impl From<&GemmVariant> for Listed {
    fn from(&GemmVariant { name, inputs, layouts, accumulation, groups, tile, compiled, .. }: &GemmVariant) -> Self {
        let uses: &[_] = match groups {
            None => &["gemm"],
            Some(_) if tile.weights.is_some() => &["forward"],
            Some(GroupAxis::M) => &["forward", "dgrad"],
            Some(_) => &["wgrad"],
        };
        let layouts = [layouts.0, layouts.1].map(|order| if order == Order::RowMajor { "row" } else { "col" }.into());
        Self { name, uses, inputs, layouts, accumulation, tile, compiled }
    }
}

impl From<&WgradVariant> for Listed {
    fn from(&WgradVariant { name, inputs, layout, accumulation, tile, compiled, .. }: &WgradVariant) -> Self {
        let layouts = [layout; 2].map(|it| it.to_string());
        Self { name, uses: &["conv"], inputs, layouts, accumulation, tile, compiled }
    }
}

pub fn run(Arguments { filter }: &Arguments, global: &Global) -> Result<Verdict> {
    let mut families: [Vec<Listed>; 6] = [
        tilewright::gemm_variants().iter().map(Listed::from).collect(),
        tilewright::grouped_variants().iter().map(Listed::from).collect(),
        tilewright::block_scaled_variants().iter().map(Listed::from).collect(),
        tilewright::quantized_variants().iter().map(Listed::from).collect(),
        tilewright::wgrad_variants().iter().map(Listed::from).collect(),
        tilewright::native_variants().iter().map(Listed::from).collect(),
    ];
    families.iter_mut().for_each(|family| family.retain(|variant| variant.name.contains(filter)));
    let mut others = tilewright::kernels();
    others.retain(|kernel| kernel.name.contains(filter) && families.iter().flatten().all(|it| it.name != kernel.name));
    let count = families.iter().flatten().count() + others.len();
    ensure!(count > 0, "no kernel's name contains `{filter}`; leave it out to list them all");

    if global.json {
        let [dense, grouped, scaled, quantized, wgrad, native] =
            families.map(|list| list.iter().map(variant_json).collect::<Value>());
        let others: Vec<_> = others.into_iter().map(kernel_json).collect();
        console::print_json(&json!({
            "variants": dense, "grouped_variants": grouped, "block_scaled_variants": scaled,
            "quantized_variants": quantized, "wgrad_variants": wgrad, "native_variants": native,
            "other_kernels": others,
        }))?;
        return Ok(Verdict::Passed);
    }
    let header =
        ["name", "for", "inputs", "layouts", "accum", "tile", "stages", "cluster", "threads", "shared bytes", "arch"];
    let mut rows = vec![header.map(String::from)];
    rows.extend(families.iter().flatten().map(variant_row));
    rows.extend(others.into_iter().map(|kernel| row(kernel.name, ["-"; 7].map(String::from), Some(kernel))));
    console::print_table(&rows)?;
    Ok(Verdict::Passed)
}

impl Listed {
    fn input_names(&self) -> [&'static str; 2] {
        let [a, b] = [self.inputs.0, self.inputs.1]
            .map(|dtype| if dtype == DType::U8 && self.tile.is_microscaled() { "e2m1" } else { dtype.name() });
        [a, self.tile.weights.map_or(b, WeightFormat::name)]
    }
}

fn sums(variant: &Listed) -> &'static str {
    match variant.accumulation {
        Accumulation::Fast => "fast",
        _ if variant.tile.scales.is_some() => "scaled",
        _ if variant.inputs.0.is_fp8() && !matches!(variant.tile.arch, Arch::Sm100a | Arch::Sm120a) => "promoted",
        _ => "f32",
    }
}

fn variant_row(variant: &Listed) -> [String; 11] {
    let Listed { uses, layouts, tile, .. } = variant;
    let product = [
        uses.join(","),
        variant.input_names().join(","),
        layouts.join(","),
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

fn variant_json(variant: &Listed) -> Value {
    let Listed { uses, layouts, tile, .. } = variant;
    let mut object = variant.compiled.map_or_else(|| json!({}), kernel_json);
    object["name"] = json!(variant.name);
    object["for"] = json!(uses);
    object["inputs"] = json!(variant.input_names());
    object["layouts"] = json!(layouts);
    object["sums"] = json!(sums(variant));
    object["tile"] = json!([tile.rows, tile.cols]);
    object["stages"] = json!(tile.stages);
    object["consumers"] = json!(tile.consumers);
    object["cluster"] = json!(tile.cluster);
    object
}
