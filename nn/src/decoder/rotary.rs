//! The frequencies of a model's rotary positions (RoPE), under its scaling for long contexts.

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::keys::get;

/// Positions are 32-bit on the device, with room for rounding up.
const MAX_POSITIONS: usize = 1 << 28;

#[derive(Clone, Debug)]
pub struct Rotary {
    /// Radians per position, for each pair of a head.
    pub frequencies: Vec<f64>,
    /// A factor on the sines and cosines.
    pub magnitude: f64,
    /// The longest context that the model is made for.
    pub positions: usize,
    pub is_interleaved: bool,
}

impl Rotary {
    pub fn parse(json: &Value, head_size: usize, usual_positions: usize) -> Result<Self> {
        let own: Value = get(json, "rope_scaling")?.or(get(json, "rope_parameters")?).unwrap_or_default();
        let number = |key: &str| -> Result<Option<f64>> {
            let number = get::<f64>(&own, key)?.or(get(json, key)?);
            ensure!(number.is_none_or(|number| number > 0.0), "its `{key}` is not positive");
            Ok(number)
        };
        let needed = |key: &str| number(key)?.with_context(|| format!("its rotary scaling has no `{key}`"));
        let share = number("partial_rotary_factor")?.unwrap_or(1.0);
        ensure!(share == 1.0, "it rotates {share} of each head, and only whole heads are rotated");
        let (base, pairs) = (number("rope_theta")?.unwrap_or(1e4), head_size / 2);
        let mut positions = number("max_position_embeddings")?.unwrap_or(usual_positions as f64);
        let original = number("original_max_position_embeddings")?.unwrap_or(positions);
        let plain = |pair: usize| base.powf(-(pair as f64) / pairs as f64);

        // Each scaling slows a pair down by its factor, wholly (1), in part, or not at all (0).
        let (mut factor, mut magnitude, mut slowed) = (1.0, 1.0, vec![0.0; pairs]);
        match get::<String>(&own, "rope_type")?.or(get(&own, "type")?).as_deref() {
            // Dynamic scaling begins only beyond the longest context.
            None | Some("default" | "none" | "dynamic") => {}
            Some("linear") => {
                (factor, slowed) = (needed("factor")?, vec![1.0; pairs]);
                positions = positions.max(original * factor);
            }
            Some("llama3") => {
                let (low, high) = (needed("low_freq_factor")?, needed("high_freq_factor")?);
                let share = |pair| 1.0 - ((original * plain(pair) / TAU - low) / (high - low)).clamp(0.0, 1.0);
                (factor, slowed) = (needed("factor")?, (0..pairs).map(share).collect());
            }
            Some("yarn") if own.get("mscale").is_none_or(Value::is_null) => {
                factor = number("factor")?.unwrap_or(positions / original);
                let pair_with = |turns: f64| pairs as f64 * (original / (turns * TAU)).ln() / base.ln();
                let [low, high] =
                    [number("beta_fast")?.unwrap_or(32.0), number("beta_slow")?.unwrap_or(1.0)].map(pair_with);
                let [low, high] =
                    if get(&own, "truncate")? == Some(false) { [low, high] } else { [low.floor(), high.ceil()] };
                let (low, high) = (low.max(0.0), high.min(head_size as f64 - 1.0));
                slowed =
                    (0..pairs).map(|pair| ((pair as f64 - low) / (high - low).max(0.001)).clamp(0.0, 1.0)).collect();
                magnitude = number("attention_factor")?.unwrap_or(0.1 * factor.max(1.0).ln() + 1.0);
                positions = positions.max(original * factor);
            }
            Some(other) => bail!("its rotary scaling is {other:?}, and only linear, llama3 and plain yarn are run"),
        }
        let frequencies = slowed.iter().enumerate().map(|(pair, share)| plain(pair) * (1.0 - share + share / factor));
        let positions = (positions as usize).min(MAX_POSITIONS);
        Ok(Self { frequencies: frequencies.collect(), magnitude, positions, is_interleaved: false })
    }

    /// The frequencies in 2^-64 revolutions per position.
    pub fn rates(&self) -> Vec<u64> {
        self.frequencies.iter().map(|frequency| ((frequency / TAU).fract() * 2f64.powi(64)) as u64).collect()
    }
}
