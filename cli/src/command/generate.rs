//! `tilewright generate`.

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tilewright::tensor_file::{has_extension, npy};
use tilewright_nn::decoder::{DecoderOptions, Message, ModelFiles, Sampling, Text, TextStream};

use crate::decoder_flags::DecoderFlags;
use crate::model_flags::positive;
use crate::tensor_file::{WholeFile, read_text};
use crate::{Global, Verdict, console};

/// `--logits` holds this many values in memory at most.
const MAX_LOGITS: usize = 1 << 30;

#[derive(clap::Args)]
pub struct Arguments {
    /// A GGUF file, any shard of a split one, or a Hugging Face model's folder
    model: PathBuf,
    #[command(flatten)]
    prompt: Prompt,
    /// Put the prompt in the model's chat template, as the user's message
    #[arg(long, conflicts_with = "prompt_ids")]
    chat: bool,
    /// With --chat, the system message
    #[arg(long, value_name = "TEXT", requires = "chat")]
    system: Option<String>,
    /// Generate at most this many tokens
    #[arg(long, value_name = "N", default_value = "128", value_parser = positive)]
    tokens: usize,
    /// Go on after a token that ends the reply
    #[arg(long)]
    ignore_eos: bool,
    /// 0 takes the likeliest token, and other values draw from softmax(logits / T)
    #[arg(long, value_name = "T", default_value = "0", value_parser = temperature)]
    temperature: f32,
    /// The seed of the draws
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// The tokens that the KV cache holds [default: the prompt's and --tokens]
    #[arg(long, value_name = "N", value_parser = positive)]
    context: Option<usize>,
    /// Save the logits after each token that the model has read, the prompt's included
    #[arg(long, value_name = "FILE.npy")]
    logits: Option<PathBuf>,
    #[command(flatten)]
    placement: DecoderFlags,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Prompt {
    /// The text to continue
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// A UTF-8 file with that text
    #[arg(long, value_name = "FILE")]
    prompt_file: Option<PathBuf>,
    /// The prompt as token ids, which needs no tokenizer
    #[arg(long, value_name = "ID,ID,..", value_delimiter = ',')]
    prompt_ids: Vec<u32>,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|number| (0.0..=1e6).contains(number)).ok_or("give a number from 0 to 1000000")
}

impl Arguments {
    fn prompt(&self, text: Option<&Text>) -> Result<Vec<u32>> {
        let content = match &self.prompt {
            Prompt { prompt: Some(content), .. } => content.clone(),
            Prompt { prompt_file: Some(path), .. } => {
                read_text(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            Prompt { prompt_ids, .. } => return Ok(prompt_ids.clone()),
        };
        let text = text.with_context(|| {
            format!("{} has no tokenizer, so give the prompt as --prompt-ids", self.model.display())
        })?;
        let system = self.system.as_deref().map(|content| Message { role: "system", content });
        let messages: Vec<_> = system.into_iter().chain([Message { role: "user", content: &content }]).collect();
        let ids = if self.chat { text.encode_chat(&messages) } else { text.encode(&content) }?;
        ensure!(!ids.is_empty(), "the prompt is empty, and this model has no token to begin a sequence with");
        Ok(ids)
    }

    /// The length of the KV cache. The last new token is never read, and so takes no room.
    fn context(&self, files: &ModelFiles, prompt: &[u32]) -> Result<usize> {
        let (needed, vocabulary) = (prompt.len() + self.tokens - 1, files.vocabulary());
        let (limit, whose) = self.context.map_or((files.max_context(), "the model's context"), |it| (it, "--context"));
        ensure!(
            needed <= limit,
            "{} tokens of prompt and {} new ones do not fit {whose}, of {limit}",
            prompt.len(),
            self.tokens
        );
        let largest = prompt.iter().copied().max().unwrap_or(0);
        ensure!(
            (largest as usize) < vocabulary,
            "the prompt has the token {largest}, and the vocabulary only {vocabulary}"
        );
        ensure!(
            self.logits.is_none() || needed * vocabulary <= MAX_LOGITS,
            "--logits would have {needed} rows of {vocabulary}; the limit is {MAX_LOGITS} values"
        );
        Ok(self.context.unwrap_or(needed))
    }
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let files = ModelFiles::open(&arguments.model)?;
    // Token ids also serve a model whose tokenizer cannot be read.
    let text = if arguments.prompt.prompt_ids.is_empty() {
        files.text()?
    } else {
        files.text().unwrap_or_else(|error| {
            console::tell(format_args!("note: tokens are shown as ids, as its tokenizer is unusable: {error}"));
            None
        })
    };
    let prompt = arguments.prompt(text.as_ref())?;
    let options = DecoderOptions::new(arguments.context(&files, &prompt)?);
    ensure!(
        arguments.logits.iter().all(|path| has_extension(path, "npy")),
        "--logits writes a .npy file, so end its name so"
    );
    let destination = arguments.logits.as_deref().map(WholeFile::new).transpose()?;
    let device = global.open_device()?;
    let mut decoder = arguments.placement.load(&files, &device, options, global)?;

    let (sampling, mut stream) =
        (Sampling::new(arguments.temperature, arguments.seed), text.as_ref().map(|it| it.stream(&prompt)));
    let (mut tokens, mut reply, mut logits, mut times) = (Vec::new(), String::new(), Vec::new(), [Duration::ZERO; 2]);
    let is_stop = |token: &u32| !arguments.ignore_eos && text.as_ref().is_some_and(|text| text.is_stop(*token));
    while tokens.len() < arguments.tokens && !tokens.last().is_some_and(is_stop) && !console::is_closed() {
        let (input, started) = (tokens.last().map_or(&prompt[..], std::slice::from_ref), Instant::now());
        let (token, rows) = match destination {
            Some(_) => decoder.feed_with_logits(input, sampling)?,
            None => (decoder.feed(input, sampling)?, Vec::new()),
        };
        times[usize::from(!tokens.is_empty())] += started.elapsed();
        logits.extend(rows);
        tokens.push(token);
        let piece = stream.as_mut().map_or_else(|| Ok(format!("{token} ")), |stream| stream.push(token))?;
        if !global.json {
            console::print_now(&piece)?;
        }
        reply += &piece;
    }
    let rest = stream.map(TextStream::finish).transpose()?.unwrap_or_default();
    if let Some(destination) = &destination {
        WholeFile::write_all([(destination, &logits)], |writer, logits| {
            writer.write_all(&npy::header("<f4", &[decoder.len(), files.vocabulary()])?)?;
            Ok(logits.iter().try_for_each(|logit| writer.write_all(&logit.to_le_bytes()))?)
        })?;
    }

    let rate = |count: usize, time: Duration| (count > 0).then(|| count as f64 / time.as_secs_f64());
    let (of_prompt, of_generation) = (rate(prompt.len(), times[0]), rate(tokens.len() - 1, times[1]));
    let description = device.description();
    if global.json {
        return console::print_json(&json!({
            "device": description.name, "simulated": description.is_simulated, "gpus": arguments.placement.ranks(),
            "prompt_tokens": prompt, "tokens": tokens, "text": text.is_some().then_some(reply + &rest),
            "stopped": tokens.last().is_some_and(is_stop),
            "prompt_tokens_per_s": of_prompt, "generated_tokens_per_s": of_generation,
        }))
        .map(|()| Verdict::Passed);
    }
    console::print(rest)?;
    let speed = |rate: Option<f64>| rate.map_or(String::new(), |rate| format!(" at {rate:.1} a second"));
    console::tell(format_args!(
        "{} tokens of prompt{}, and {} generated{}, on the {}",
        prompt.len(),
        speed(of_prompt),
        tokens.len(),
        speed(of_generation),
        description.name
    ));
    Ok(Verdict::Passed)
}
