//! `tilewright explain`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::builder::TypedValueParser;
use serde_json::{Value, json};
use tilewright::DeviceDescription;

use crate::choice::one_of;
use crate::gemm_flags::{GemmFlags, Product};
use crate::ranking::{Ranked, Ranking};
use crate::{Global, Verdict, console};

/// The number of candidates listed without `--all`.
const LISTED: usize = 10;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    product: GemmFlags,
    /// Explain for this card, which need not be present, and not for the device
    #[arg(long, ignore_case = true, value_parser = cards())]
    gpu: Option<Card>,
    /// List every candidate, and every excluded variant by name
    #[arg(long)]
    all: bool,
}

/// Describes a card that need not be present.
pub type Card = fn() -> DeviceDescription;

pub fn cards() -> impl TypedValueParser<Value = Card> {
    one_of([
        ("h100", DeviceDescription::h100 as Card),
        ("h200", DeviceDescription::h200),
        ("a100", DeviceDescription::a100),
        ("b200", DeviceDescription::b200),
        ("rtx3090", DeviceDescription::rtx3090),
        ("rtx4090", DeviceDescription::rtx4090),
        ("rtx5090", DeviceDescription::rtx5090),
    ])
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let Arguments { product, gpu, all } = arguments;
    let product = Product::new(product, global)?;
    let device = match gpu {
        Some(card) => card(),
        None => global.open_device()?.description().clone(),
    };
    let ranking = product.explain(&device)?;
    if global.json {
        console::print_json(&to_json(&device, &ranking))?;
        return Ok(Verdict::Passed);
    }
    print_choice(&product, &device, &ranking)?;
    let (candidates, excluded) = (&ranking.candidates, &ranking.excluded);
    let listed = if *all { candidates.len() } else { LISTED.min(candidates.len()) };
    print_candidates(&candidates[..listed])?;
    if listed < candidates.len() {
        console::print(format_args!("and {} more, which --all lists", candidates.len() - listed))?;
    }

    let mut rows = vec![["excluded".to_owned(), "why".to_owned()]];
    if *all {
        rows.extend(excluded.iter().map(|(variant, reason)| [(*variant).to_owned(), reason.clone()]));
    } else {
        let mut counts = BTreeMap::<&str, usize>::new();
        excluded.iter().for_each(|(_, reason)| *counts.entry(reason).or_default() += 1);
        rows.extend(counts.into_iter().map(|(reason, count)| [count.to_string(), reason.to_owned()]));
    }
    if !excluded.is_empty() {
        console::print("")?;
        console::print_table(&rows)?;
    }
    Ok(Verdict::Passed)
}

pub fn print_choice(product: &Product<'_>, device: &DeviceDescription, ranking: &Ranking) -> Result<()> {
    let basis = if ranking.is_tuned { "the fastest when it was tuned" } else { "by the cost model" };
    let stands_for = if device.is_simulated { ", modelled as an H100" } else { "" };
    let mut rows = vec![
        ("problem", product.to_string()),
        ("device", format!("{}{stands_for}", device.name)),
        ("choice", format!("{} ({basis})", ranking.candidates[0].label)),
    ];
    rows.extend(ranking.notes.iter().map(|note| ("note", note.clone())));
    console::print_table(&rows.into_iter().map(|(label, text)| [label.to_owned(), text]).collect::<Vec<_>>())
}

/// Prints each candidate's time relative to the first one's: measured if both were timed, and otherwise modelled.
pub fn print_candidates(candidates: &[Ranked]) -> Result<()> {
    let mut rows = vec![["candidate", "model us", "measured", "time", "why"].map(str::to_owned)];
    rows.extend(candidates.iter().map(|it| {
        let measured = it.measured_us.zip(candidates[0].measured_us);
        let (us, first_us) = measured.unwrap_or((it.modelled_us, candidates[0].modelled_us));
        [
            it.label.clone(),
            format!("{:8.1}", it.modelled_us),
            format!("{:>8}", it.measured_us.map_or("-".to_owned(), |us| format!("{us:.1}"))),
            format!("{:.2}x", us / first_us),
            it.reason.clone(),
        ]
    }));
    console::print("")?;
    console::print_table(&rows)
}

pub fn to_json(device: &DeviceDescription, ranking: &Ranking) -> Value {
    let excluded = ranking.excluded.iter().map(|(variant, reason)| json!({ "variant": variant, "reason": reason }));
    json!({
        "device": device.name,
        "tuned": ranking.is_tuned,
        "notes": ranking.notes,
        "candidates": ranking.candidates.iter().map(|it| it.json.clone()).collect::<Value>(),
        "excluded": excluded.collect::<Value>(),
    })
}
