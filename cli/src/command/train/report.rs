//! The runs side by side, as text and as JSON.

use anyhow::Result;
use serde_json::{Value, json};
use tilewright::DeviceDescription;

use super::run::Outcome;
use super::settings::Settings;
use super::task::PROMPT_LEN;
use crate::console::{print, print_table};

const SHOWN_AMAXES: usize = 5;
const SHOWN_TOKENS: usize = 14;
const CURVE_COLUMNS: usize = 30;
const CURVE_LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

fn joined<T>(items: impl IntoIterator<Item = T>, text: impl Fn(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(" ")
}

/// The least and the largest loss that a logarithmic axis shows.
pub fn loss_range(outcomes: &[Outcome]) -> [f64; 2] {
    let losses = outcomes.iter().flat_map(|outcome| &outcome.losses).map(|&loss| f64::from(loss).max(1e-6));
    [losses.clone().fold(f64::MAX, f64::min) / 1.2, losses.fold(0.0, f64::max) * 1.2]
}

fn curve(losses: &[f32], [least, most]: [f64; 2]) -> String {
    let level = |some: &[f32]| {
        let mean = f64::from(some.iter().sum::<f32>()) / some.len() as f64;
        CURVE_LEVELS[(((mean / least).ln() / (most / least).ln() * 8.0) as usize).min(7)]
    };
    losses.chunks(losses.len().div_ceil(CURVE_COLUMNS)).map(level).collect()
}

pub fn print_all(outcomes: &[Outcome]) -> Result<()> {
    for outcome in outcomes.iter().filter(|outcome| !outcome.scales.is_empty()) {
        let mut rows =
            vec![[format!("{} tensor", outcome.precision.name()), "scale".into(), "amax history, newest first".into()]];
        rows.extend(outcome.scales.iter().map(|it| {
            let newest = it.amax_history.iter().rev().take(SHOWN_AMAXES);
            [it.name.clone(), format!("{:.3e}", it.scale), joined(newest, |amax| format!("{amax:8.2e}"))]
        }));
        print_table(&rows)?;
        print("")?;
    }

    let tokens = |all: &[u32]| joined(all.iter().take(SHOWN_TOKENS), |token| format!("{token:3}"));
    let (prompt, expected) = outcomes[0].sample[0].split_at(PROMPT_LEN);
    let mut rows = vec![["prompt".into(), tokens(prompt)], ["right continuation".into(), tokens(expected)]];
    rows.extend(outcomes.iter().map(|outcome| [outcome.precision.label(), tokens(&outcome.sample[1])]));
    print_table(&rows)?;
    print("")?;

    let header = ["run", "first loss", "last loss", "step ms", "peak MB", "generated right", "log of the loss"];
    let mut rows = vec![header.map(String::from)];
    rows.extend(outcomes.iter().map(|Outcome { precision, losses, cost, accuracy, .. }| {
        [
            precision.label(),
            format!("{:.4}", losses[0]),
            format!("{:.4}", losses[losses.len() - 1]),
            cost.map_or("-".into(), |(ms, _)| format!("{ms:.2}")),
            cost.map_or("-".into(), |(_, bytes)| format!("{:.2}", bytes as f64 / 1e6)),
            format!("{:.1}%", 100.0 * accuracy),
            curve(losses, loss_range(outcomes)),
        ]
    }));
    print_table(&rows)
}

pub fn json(device: &DeviceDescription, path: &str, settings: &Settings, outcomes: &[Outcome]) -> Value {
    let run = |Outcome { precision, losses, cost, scales, accuracy, .. }: &Outcome| {
        json!({
            "recipe": precision.name(), "emulated": precision.is_emulated(), "first_loss": losses.first(), "last_loss": losses.last(),
            "step_ms": cost.map(|(ms, _)| ms), "peak_bytes": cost.map(|(_, bytes)| bytes), "generated_accuracy": accuracy,
            "losses": losses, "scales": scales,
        })
    };
    let runs: Vec<Value> = outcomes.iter().map(run).collect();
    json!({ "device": device.name, "simulated": device.is_simulated, "path": path, "settings": settings, "runs": runs })
}
