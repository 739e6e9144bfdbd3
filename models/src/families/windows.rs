//! Which of a decoder's layers have sliding or chunked attention.

use anyhow::Result;

use super::Source;
use crate::keys::Keys;
use crate::window::Window;

const SLIDING: &str = "sliding_attention";
const CHUNKED: &str = "chunked_attention";
const KINDS: [&str; 4] = ["full_attention", "linear_attention", SLIDING, CHUNKED];

/// Each layer's window: as `layer_types` lists them, or else by the family's rule.
pub fn read(source: &Source<'_>, layers: usize) -> Result<Vec<Window>> {
    let (keys, family) = (&source.keys, source.family.strip_suffix("_text").unwrap_or(source.family));
    let window = |kind: &str| match kind {
        SLIDING => sliding(keys, family),
        CHUNKED => sized(keys, "attention_chunk_size", Some(8192), Window::Chunked),
        _ => Ok(Window::Full),
    };
    let is_local = |kind: &&str| [SLIDING, CHUNKED].contains(kind);
    match keys.texts("layer_types")? {
        Some(kinds) if !kinds.iter().any(is_local) => Ok(vec![Window::Full; layers]),
        Some(_) => {
            keys.per_layer("layer_types", layers, &KINDS)?.into_iter().flatten().take(layers).map(window).collect()
        }
        None => {
            let kind = if family == "llama4" { CHUNKED } else { SLIDING };
            let each = |index| if is_local_by_rule(keys, family, index)? { window(kind) } else { Ok(Window::Full) };
            (0..layers).map(each).collect()
        }
    }
}

/// The window of a family's sliding layers.
pub fn sliding(keys: &Keys<'_>, family: &str) -> Result<Window> {
    if family.starts_with("qwen") && keys.flag("use_sliding_window")? != Some(true) {
        return Ok(Window::Full);
    }
    let default = match family {
        "gpt_oss" => Some(128),
        "gemma4" => Some(512),
        "mistral" | "ministral" | "gemma2" | "gemma3" | "cohere2" | "olmo3" | "exaone4" => Some(4096),
        _ => family.starts_with("qwen").then_some(4096),
    };
    sized(keys, "sliding_window", default, Window::Sliding)
}

/// A size that is null or 0 turns the window off.
fn sized(keys: &Keys<'_>, key: &str, default: Option<usize>, window: fn(usize) -> Window) -> Result<Window> {
    let assumed = || default.filter(|_| !keys.is_null(key)).map(|size| keys.assume(key, size));
    Ok(keys.count(key)?.or_else(assumed).filter(|&size| size > 0).map_or(Window::Full, window))
}

fn is_local_by_rule(keys: &Keys<'_>, family: &str, index: usize) -> Result<bool> {
    const PATTERN: &str = "sliding_window_pattern|_sliding_window_pattern";
    let all_but_every = |period: usize| !(index + 1).is_multiple_of(period);
    let max_window_layers = |default| keys.count("max_window_layers").map(|count| count.unwrap_or(default));
    // Despite its name, `no_rope_layers` holds 1 for a layer that has rotary positions.
    let is_rotary = || -> Result<bool> {
        match keys.indices("no_rope_layers")?.and_then(|flags| flags.get(index).copied()) {
            Some(flag) => Ok(flag != 0),
            None => Ok(all_but_every(keys.optional("no_rope_layer_interval")?.unwrap_or(4))),
        }
    };
    Ok(match family {
        "mistral" | "ministral" | "ministral3" | "mixtral" | "starcoder2" | "qwen3_moe" => true,
        "phi3" | "phi3_v" | "phi4mm" | "phimoe" => true,
        "gemma2" | "gpt_oss" => all_but_every(2),
        "olmo3" => all_but_every(4),
        "gemma3" => all_but_every(keys.optional(PATTERN)?.unwrap_or(6)),
        "cohere2" | "exaone4" => match keys.text(PATTERN) {
            // As in `LLLG`, for local and global layers.
            Ok(Some(letters)) => letters.bytes().cycle().nth(index) == Some(b'L'),
            _ => all_but_every(keys.count(PATTERN)?.unwrap_or(4).max(1)),
        },
        "qwen2" | "qwen3" => index >= max_window_layers(28)?,
        "qwen2_vl" | "qwen2_5_vl" => index >= max_window_layers(80)?,
        "qwen2_moe" => all_but_every(2) && index < max_window_layers(28)?,
        "smollm3" => keys.flag("use_sliding_window")? == Some(true) && !is_rotary()?,
        "llama4" => is_rotary()?,
        _ => false,
    })
}

/// The window of each GPT-Neo layer. Global and local layers alternate, unless the config says otherwise.
pub fn of_gpt_neo(keys: &Keys<'_>, layers: usize) -> Result<Vec<Window>> {
    let listed = match keys.per_layer("attention_layers", layers, &["global", "local"])? {
        Some(kinds) => Some(kinds),
        None => keys.repeated_texts("attention_types")?,
    };
    let is_local = |index: usize| listed.as_ref().map_or(index % 2 == 1, |kinds| kinds.get(index) == Some(&"local"));
    let local = sized(keys, "window_size", Some(256), Window::Sliding)?;
    Ok((0..layers).map(|index| if is_local(index) { local } else { Window::Full }).collect())
}
