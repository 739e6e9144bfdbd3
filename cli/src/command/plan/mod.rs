//! `tilewright plan`.

mod machine;
mod weights;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use serde_json::{Value, json};
use tilewright::WeightFormat;
use tilewright_models::planner::{Machine, Prediction, Request, Runner, Setting, Split};

use self::machine::MachineFlags;
use crate::choice::one_of;
use crate::model_flags::{ModelFlags, count, positive};
use crate::precision::AnySpelling;
use crate::{Global, Verdict, console};

const GIB: f64 = (1 << 30) as f64;
/// Two times whose ratio is below this are within the model's error.
const CLOSE: f64 = 1.15;

#[derive(clap::Args)]
pub struct Arguments {
    /// The type of the weights [default: a GGUF file's own, or else q4_0]
    #[arg(long, ignore_case = true, visible_alias = "dtype")]
    #[arg(value_parser = AnySpelling(PossibleValuesParser::new(WeightFormat::ALL.map(WeightFormat::name).into_iter().chain(["f16", "bf16"]))))]
    weights: Option<String>,
    /// The tokens in the KV cache when the request ends [default: prompt + generate]
    #[arg(long, value_name = "N", value_parser = positive)]
    context: Option<usize>,
    /// The new tokens of a request's prompt [default: 512, or what the context has room for]
    #[arg(long, value_name = "N", value_parser = count)]
    prompt: Option<usize>,
    /// The tokens that a request generates [default: 128, or what the context has room for]
    #[arg(long, value_name = "N", value_parser = count, visible_alias = "generated")]
    generate: Option<usize>,
    /// Only the splits that your inference server supports
    #[arg(long, value_delimiter = ',', default_value = "layer,row,tensor", value_parser = split_names())]
    splits: Vec<Split>,
    #[command(flatten)]
    machine: MachineFlags,
    #[command(flatten)]
    model: ModelFlags,
}

fn split_names() -> impl TypedValueParser<Value = Split> {
    let named = |split: Split, help: &'static str| {
        (PossibleValue::new(split.name()).aliases((split == Split::Tensor).then_some("graph")).help(help), split)
    };
    one_of([
        named(Split::Layer, "Each GPU has consecutive whole layers, and works while the others wait"),
        named(Split::Row, "Each dense matrix is split by its outputs, which the first GPU gathers after every GEMM"),
        named(Split::Tensor, "Heads and MLP features are sharded, with two all-reduces a layer"),
    ])
}

impl Arguments {
    fn request(&self) -> Result<Request> {
        let room = self.context.unwrap_or(usize::MAX);
        let generated =
            self.generate.unwrap_or(128.min(room.div_ceil(5)).min(room.saturating_sub(self.prompt.unwrap_or(0))));
        let prompt = self.prompt.unwrap_or(512.min(room.saturating_sub(generated)));
        ensure!(prompt + generated > 0, "a request with no tokens takes no time; give --prompt or --generate some");
        ensure!(
            prompt + generated <= room,
            "{prompt} tokens of prompt and {generated} generated do not fit a context of {room}"
        );
        Ok(Request { context: self.context.unwrap_or(prompt + generated), prompt, generated })
    }
}

struct Plan {
    machine: Machine,
    splits: Vec<(Split, Result<Prediction, String>)>,
}

impl Plan {
    fn fits(&self, prediction: &Prediction) -> bool {
        prediction.memory_bytes <= self.machine.memory_bytes
    }

    /// The splits that fit, with their costs, the cheapest first.
    fn ranked(&self, cost: fn(&Prediction) -> f64) -> Vec<(&'static str, f64)> {
        let fitting = self
            .splits
            .iter()
            .filter_map(|(split, it)| Some((split.name(), cost(it.as_ref().ok().filter(|it| self.fits(it))?))));
        let mut ranked: Vec<_> = fitting.collect();
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        ranked
    }

    /// The fastest split for the whole request, for prompt processing and for generation.
    fn winners(&self) -> [Option<&'static str>; 3] {
        let costs: [fn(&Prediction) -> f64; 3] =
            [|it| it.request_seconds, |it| -it.prompt_rate, |it| -it.generation_rate];
        costs.map(|cost| self.ranked(cost).first().map(|best| best.0))
    }

    fn advice(&self) -> String {
        match (&self.ranked(|it| it.request_seconds)[..], self.winners()) {
            ([], _) => "no split fits; use more GPUs, narrower weights or a shorter context".to_owned(),
            _ if self.machine.gpus == 1 => "it fits, and one GPU needs no split".to_owned(),
            ([(only, _)], _) => format!("{only}, the only one that fits"),
            ([(best, least), (next, more), ..], [_, prompts, generation]) => format!(
                "{best}, {:.2}x as fast as {next} on this request{}; prompts are fastest with {}, and generation with {}",
                more / least,
                if more / least < CLOSE { ", which is within the model's error" } else { "" },
                prompts.unwrap_or(best),
                generation.unwrap_or(best),
            ),
        }
    }

    fn to_json(&self, (split, outcome): &(Split, Result<Prediction, String>)) -> Value {
        let prediction = outcome.as_ref().ok();
        json!({
            "split": split.name(),
            "fits": prediction.is_some_and(|it| self.fits(it)),
            "obstacle": outcome.as_ref().err(),
            "memory_bytes_per_gpu": prediction.map(|it| it.memory_bytes as u64),
            "prompt_tokens_per_s": prediction.map(|it| it.prompt_rate),
            "generated_tokens_per_s": prediction.map(|it| it.generation_rate),
            "request_s": prediction.map(|it| it.request_seconds),
        })
    }

    fn row(&self, (split, outcome): &(Split, Result<Prediction, String>)) -> [String; 6] {
        let name = split.name().to_owned();
        match outcome {
            Ok(it) => [
                name,
                format!("{:.1}", it.memory_bytes / GIB),
                format!("{:.0}", it.prompt_rate),
                format!("{:.1}", it.generation_rate),
                format!("{:.2}", it.request_seconds),
                if self.fits(it) { String::new() } else { "does not fit".to_owned() },
            ],
            Err(obstacle) => [name, "-".into(), "-".into(), "-".into(), "-".into(), obstacle.clone()],
        }
    }
}

pub fn run(arguments: &Arguments, global: &Global) -> Result<Verdict> {
    let ((name, model), request, machine) =
        (arguments.model.load()?, arguments.request()?, arguments.machine.machine()?);
    let is_decoder = model.cached_values() > 0 && model.linears().all(|linear| !linear.reads_encoder);
    ensure!(is_decoder, "{name} is not a decoder-only model, which `plan` needs; `tilewright profile` times its GEMMs");
    let wanted = [Split::Layer, Split::Row, Split::Tensor].into_iter().filter(|split| arguments.splits.contains(split));
    let (weights, weight_bytes) = match (&arguments.weights, arguments.model.gguf()?) {
        (None, Some(file)) => weights::of_file(&file, machine.runner)?,
        (name, _) => weights::named(name.as_deref().unwrap_or("q4_0"), machine.runner),
    };
    let predict = |split| (split, Setting { model: &model, weight_bytes, machine: &machine, split }.predict(request));
    let plan = Plan { splits: wanted.map(predict).collect(), machine };

    let (Machine { gpu, gpus, link, memory_bytes, .. }, Request { context, prompt, generated }) =
        (&plan.machine, request);
    let [recommended, for_prompts, for_generation] = plan.winners();
    let runner = if plan.machine.runner == Runner::Tilewright { "tilewright" } else { "llama.cpp" };
    if global.json {
        console::print_json(&json!({
            "modelled": true, "runner": runner, "model": name, "weights": weights, "gpu": gpu, "gpus": gpus, "link": link,
            "context": context, "prompt_tokens": prompt, "generated_tokens": generated,
            "splits": plan.splits.iter().map(|split| plan.to_json(split)).collect::<Value>(),
            "recommended": recommended, "best_for_prompts": for_prompts, "best_for_generation": for_generation,
            "left_out": model.left_out, "assumed": model.assumed,
        }))?;
        return Ok(Verdict::Passed);
    }
    let mut facts = vec![
        ["model".to_owned(), format!("{name}: {:.1} billion weights in {weights}", model.parameters() as f64 / 1e9)],
        [
            "machine".to_owned(),
            format!("{gpus} x {gpu} of {:.0} GiB, over {link}, running {runner}", memory_bytes / GIB),
        ],
        [
            "request".to_owned(),
            format!("{prompt} tokens of prompt and {generated} generated, ending at a context of {context}"),
        ],
    ];
    facts.extend(model.left_out.iter().map(|part| ["left out".to_owned(), part.clone()]));
    facts.extend(model.assumed.iter().map(|fact| ["assumed".to_owned(), fact.clone()]));
    console::print_table(&facts)?;
    console::print("\nModelled, not measured, for one sequence at a time:")?;
    let header = ["split", "GiB a GPU", "prompt tokens/s", "generated tokens/s", "request s", ""].map(String::from);
    let rows = plan.splits.iter().map(|split| plan.row(split));
    console::print_table(&[header].into_iter().chain(rows).collect::<Vec<_>>())?;
    console::print(format_args!("\nrecommended: {}", plan.advice()))?;
    Ok(Verdict::Passed)
}
