//! The `llama` suite: a whole model's prompt processing and generation, as llama-bench defines them.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;
use tilewright_nn::decoder::{Decoder, DecoderOptions, ModelFiles, Sampling};

use crate::decoder_flags::DecoderFlags;
use crate::model_flags::{count, positive};
use crate::{Global, console};

#[derive(clap::Args)]
#[command(next_help_heading = "The llama suite")]
pub struct LlamaFlags {
    /// A GGUF file, or a Hugging Face model's folder
    #[arg(conflicts_with_all = ["shape", "case", "dtype", "variant", "all_variants", "torch", "plan_seconds", "seconds", "out", "from"])]
    model: Option<PathBuf>,
    /// The tokens of the prompt, or 0 to time none [default: 1024]
    #[arg(long, value_name = "N", value_parser = count, requires = "model")]
    prompt: Option<usize>,
    /// The tokens to generate, or 0 to time none [default: 128]
    #[arg(long, value_name = "N", value_parser = count, requires = "model")]
    generate: Option<usize>,
    /// The tokens that are already in the KV cache [default: 0, and 8192 if the model's context has room]
    #[arg(long, value_name = "N,..", value_parser = count, value_delimiter = ',', requires = "model")]
    depth: Vec<usize>,
    /// The timed runs of each case, after one to warm up [default: 5]
    #[arg(long, value_name = "N", value_parser = positive, requires = "model")]
    repeats: Option<usize>,
    #[command(flatten)]
    placement: DecoderFlags,
}

/// The seconds of each timed run. A run feeds `tokens` in pieces of `piece`, and waits for each piece's result.
fn time(decoder: &mut Decoder, tokens: &[u32], piece: usize, repeats: usize) -> Result<Vec<f64>> {
    let depth = decoder.len();
    let mut run = || {
        let started = Instant::now();
        tokens.chunks(piece).try_for_each(|piece| decoder.feed(piece, Sampling::GREEDY).map(drop))?;
        decoder.truncate(depth);
        Ok(started.elapsed().as_secs_f64())
    };
    run()?;
    (0..repeats).map(|_| run()).collect()
}

impl LlamaFlags {
    pub fn are_given(&self) -> bool {
        self.model.is_some() || self.placement.are_given()
    }

    pub fn run(&self, global: &Global) -> Result<()> {
        let files =
            ModelFiles::open(self.model.as_ref().context("give the llama suite a model: a GGUF file, or a folder")?)?;
        let (prompt, generated) = (self.prompt.unwrap_or(1024), self.generate.unwrap_or(128));
        let (longest, mut depths) = (prompt.max(generated), self.depth.clone());
        if depths.is_empty() {
            depths =
                [0, 8192].into_iter().filter(|&depth| depth == 0 || depth + longest <= files.max_context()).collect();
        }
        depths.sort_unstable();
        let (context, device) = (depths[depths.len() - 1] + longest, global.open_device()?);
        let mut decoder = self.placement.load(&files, &device, DecoderOptions::new(context), global)?;
        // Arbitrary tokens, as llama-bench feeds. They matter only to a mixture's routing.
        let tokens: Vec<_> = (0..context as u64)
            .map(|at| (at.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as u32 % files.vocabulary() as u32)
            .collect();

        let (mut cases, mut rows) =
            (Vec::new(), vec![["case", "weights", "ms", "tokens/s", "deviation"].map(String::from)]);
        for depth in depths {
            if depth > decoder.len() {
                decoder.feed(&tokens[decoder.len()..depth], Sampling::GREEDY)?;
            }
            for (kind, len, piece) in [("pp", prompt, prompt), ("tg", generated, 1)].into_iter().filter(|it| it.1 > 0) {
                let seconds = time(&mut decoder, &tokens[depth..][..len], piece, self.repeats.unwrap_or(5))?;
                let mean =
                    |of: &dyn Fn(f64) -> f64| seconds.iter().map(|&it| of(it)).sum::<f64>() / seconds.len() as f64;
                let (us, rate) = (mean(&|it| it * 1e6), mean(&|it| len as f64 / it));
                let deviation = mean(&|it| (len as f64 / it - rate).powi(2)).sqrt();
                let (name, dtype) = (format!("{kind}{len}@d{depth}"), files.weight_type());
                cases.push(json!({ "name": name, "dtype": dtype, "us": us, "peer": null, "peer_us": null, "tokens_per_s": rate, "deviation": deviation }));
                rows.push([
                    name,
                    dtype.to_owned(),
                    format!("{:.2}", us / 1e3),
                    format!("{rate:.1}"),
                    format!("{deviation:.1}"),
                ]);
            }
        }
        let name = &device.description().name;
        if global.json {
            return console::print_json(&json!({ "device": name, "gpus": self.placement.ranks(), "cases": cases }));
        }
        console::print(format_args!("{} x {name}", self.placement.ranks()))?;
        console::print_figures(&rows, 2)
    }
}
