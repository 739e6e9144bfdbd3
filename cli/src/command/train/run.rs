//! One model's training, from its first step or its checkpoint to its score.

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use serde::Serialize;
use serde_json::Value;
use tilewright::Device;
use tilewright::timing::median;
use tilewright_nn::{AdamW, Checkpoint, Context, Gpt, Module, Options, Tokens, cross_entropy};

use super::Precision;
use super::progress::Progress;
use super::settings::{MAX_GENERATED, Settings, TEST_SEQUENCES};
use super::task::{Draw, PROMPT_LEN, Task};

/// The keys of a checkpoint's metadata. Each value is JSON.
const SETTINGS: &str = "settings";
const LOSSES: &str = "losses";

pub struct Saving {
    pub path: PathBuf,
    pub every: usize,
}

pub struct TrainingRun {
    settings: Settings,
    precision: Precision,
    saving: Option<Saving>,
    checkpoint: Option<Checkpoint>,
    /// The loss of each step so far.
    losses: Vec<f32>,
}

pub struct Outcome {
    pub precision: Precision,
    pub losses: Vec<f32>,
    /// The median step time in milliseconds and the peak memory in bytes; `None` if no steps were left to run.
    pub cost: Option<(f64, u64)>,
    pub scales: Vec<Scale>,
    pub accuracy: f64,
    /// The first test sequence, and the model's continuation of its prompt.
    pub sample: [Vec<u32>; 2],
}

/// A delayed quantiser's state.
#[derive(Serialize)]
pub struct Scale {
    pub name: String,
    pub scale: f32,
    /// The recorded amaxes, oldest first.
    pub amax_history: Vec<f32>,
}

/// The settings that a resumed run must share with its checkpoint: all except `steps`.
fn lasting(settings: &Settings) -> Result<Value> {
    // A round trip through text keeps an `f32`'s short decimal form.
    let mut all: Value = serde_json::from_str(&serde_json::to_string(settings)?)?;
    all.as_object_mut().expect("it is a struct").remove("steps");
    Ok(all)
}

impl TrainingRun {
    /// Prepares a run, and reads its checkpoint if one exists.
    pub fn new(settings: Settings, precision: Precision, saving: Option<Saving>) -> Result<Self> {
        let mut run = Self { settings, precision, saving, checkpoint: None, losses: Vec::new() };
        let Some(path) = run.saving.as_ref().map(|saving| &saving.path).filter(|path| path.exists()) else {
            return Ok(run);
        };
        let (checkpoint, name) = (Checkpoint::open(path)?, path.display());
        let foreign = || format!("cannot resume from {name}: `tilewright train` did not write it");
        let note = |key| checkpoint.note(key).with_context(foreign);
        let then: Value = serde_json::from_str(note(SETTINGS)?).with_context(foreign)?;
        for (key, now) in lasting(&settings)?.as_object().expect("it is a struct") {
            let (then, flag) = (&then[key], key.replace('_', "-"));
            ensure!(
                then == now,
                "cannot resume from {name}: it has --{flag} {then}, and this run {now}; match it, or use a new folder"
            );
        }
        let losses: Vec<u32> = serde_json::from_str(note(LOSSES)?).with_context(foreign)?;
        let (done, steps) = (losses.len(), settings.steps);
        ensure!(
            done <= steps,
            "cannot resume from {name}: it has {done} steps, and this run {steps}; raise --steps, or give another folder"
        );
        (run.losses, run.checkpoint) = (losses.into_iter().map(f32::from_bits).collect(), Some(checkpoint));
        Ok(run)
    }

    /// Refuses the steps that are left if they would keep the simulator busy for too long.
    pub fn admit(&self, device: &Device, is_portable: bool) -> Result<()> {
        let steps = self.settings.steps - self.losses.len();
        let work = super::work::of_run(&self.settings, self.precision, is_portable, steps);
        device
            .admit_work(work)
            .with_context(|| format!("cannot run {steps} step(s) of this model in {}", self.precision.name()))
    }

    pub fn train(mut self, device: &Device, is_portable: bool, progress: &Progress) -> Result<Outcome> {
        let (settings, name, others_bytes) = (self.settings, self.precision.name(), device.held_bytes());
        let (context, task) = (Context::new(device)?.portable(is_portable).seed(settings.seed), Task::new(settings));
        let (model, mut optimizer) = (Gpt::new(&context, settings.shape(), Options::new())?, AdamW::new(0.0));
        model.set_recipe(&context, self.precision.recipe())?;
        if let Some(checkpoint) = self.checkpoint.take() {
            checkpoint.restore(&model, &mut optimizer)?;
            progress.resumed(name, self.losses.len());
        }
        device.take_peak_bytes();
        let mut times_ms = Vec::new();
        for step in self.losses.len()..settings.steps {
            let ([inputs, targets], start) = (task.batch(device, step)?, context.stream().event()?);
            let (logits, saved) = model.forward(&context, &inputs)?;
            let loss = cross_entropy(&context, &logits, &targets)?;
            model.backward(&context, saved, &loss.gradient)?;
            optimizer.learning_rate = settings.rate_at(step);
            optimizer.step(&context, &model)?;
            times_ms.push(context.stream().event()?.since(&start)?.as_secs_f64() * 1e3);
            let loss = loss.mean()? as f32;
            ensure!(
                loss.is_finite(),
                "the loss of the {name} run is {loss} in step {}; lower --learning-rate",
                step + 1
            );
            self.losses.push(loss);
            self.save(&model, &optimizer)?;
            progress.step(name, step + 1, settings.steps, loss);
        }
        let cost = (!times_ms.is_empty()).then(|| (median(&mut times_ms), device.take_peak_bytes() - others_bytes));
        let scales = scales(&model, settings.steps)?;
        let (accuracy, sample) = score(&context, &model, &task)?;
        let precision = self.precision.on(device.description(), is_portable);
        Ok(Outcome { precision, losses: self.losses, cost, scales, accuracy, sample })
    }

    fn save(&self, model: &Gpt, optimizer: &AdamW) -> Result<()> {
        let done = self.losses.len();
        let Some(saving) =
            self.saving.as_ref().filter(|it| done.is_multiple_of(it.every) || done == self.settings.steps)
        else {
            return Ok(());
        };
        let bits: Value = self.losses.iter().map(|loss| loss.to_bits()).collect();
        let checkpoint =
            Checkpoint::of(model, Some(optimizer))?.with_note(SETTINGS, lasting(&self.settings)?.to_string());
        Ok(checkpoint.with_note(LOSSES, bits.to_string()).save(&saving.path)?)
    }
}

fn scales(model: &Gpt, steps: usize) -> Result<Vec<Scale>> {
    let mut scales = Vec::new();
    for (name, quantizer) in model.quantizers() {
        if let Some((scale, history)) = quantizer.scale().zip(quantizer.amax_history()) {
            let earlier = history.narrow(0, history.len().saturating_sub(steps).max(1)..)?;
            scales.push(Scale { name, scale: scale.to_vec()?[0], amax_history: earlier.to_vec()? });
        }
    }
    Ok(scales)
}

/// Returns the fraction of correct tokens in the model's continuations of random prompts, and one sample.
fn score(context: &Context, model: &Gpt, task: &Task) -> Result<(f64, [Vec<u32>; 2])> {
    let expected = task.sequences(Draw::Test, TEST_SEQUENCES);
    let prompts: Vec<u32> = expected.iter().flat_map(|tokens| &tokens[..PROMPT_LEN]).copied().collect();
    let count = (expected[0].len() - PROMPT_LEN).min(MAX_GENERATED);
    let found =
        model.generate(context, &Tokens::new(context.device(), &prompts, [TEST_SEQUENCES, PROMPT_LEN])?, count)?;
    let pairs = found.iter().zip(&expected).flat_map(|(found, expected)| found.iter().zip(&expected[PROMPT_LEN..]));
    let right = pairs.filter(|(found, expected)| found == expected).count();
    Ok((right as f64 / (TEST_SEQUENCES * count) as f64, [expected[0].clone(), found[0].clone()]))
}
