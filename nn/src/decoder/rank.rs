//! One device's part of a decoder, and its graph for a single token.

use tilewright::collective::Route;
use tilewright::{Graph, Tensor, bf16};

use super::layer::Layer;
use super::linear::Weights;
use crate::launch::decoding::{self, Position, Residual};
use crate::launch::{sides, tokens};
use crate::{Context, Result};

/// The device's copy of a step has the sampler's four settings, the last of which is the position, and then a token.
const POSITION: usize = 3;
const TOKEN: usize = 4;

pub struct Head {
    pub norm: Tensor<f32>,
    pub epsilon: f32,
    pub weights: Weights,
}

/// What to compute from the last layer's output.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    /// More of the prompt follows.
    Nothing,
    Token,
    /// The token, and the logits at every position.
    Logits,
}

/// Some consecutive tokens to run.
pub struct Step<'a> {
    pub ids: &'a [u32],
    pub position: usize,
    pub temperature: f32,
    pub seed: u64,
    pub wanted: Wanted,
}

/// What a rank gives back to the host.
#[derive(Default)]
pub struct Answer {
    /// The residual stream, for the rank with the next layers.
    pub residual: Option<(Vec<f32>, Vec<bf16>)>,
    /// The drawn token, and whether its logit is finite.
    pub drawn: Option<(u32, bool)>,
    pub logits: Vec<f32>,
}

#[derive(Clone)]
struct Outputs {
    residual: Residual,
    /// The logits, and what was drawn from their last row.
    head: Option<(Tensor<f32>, Tensor<u32>)>,
}

struct Captured {
    graph: Graph,
    incoming: Option<Residual>,
    outputs: Outputs,
}

pub struct Rank {
    pub context: Context,
    pub embedding: Option<Weights>,
    pub layers: Vec<Layer>,
    pub head: Option<Head>,
    settings: Tensor<u32>,
    captured: Option<Captured>,
}

impl Rank {
    pub fn new(context: Context) -> Result<Self> {
        let settings = context.device().zeros([TOKEN + 1])?;
        Ok(Self { context, embedding: None, layers: Vec::new(), head: None, settings, captured: None })
    }

    /// Queues the rank's work. `first` is the position, unless the work is for a graph.
    fn queue(
        &self,
        ids: &Tensor<u32>,
        incoming: Option<Residual>,
        first: Option<usize>,
        wanted: Wanted,
    ) -> Result<Outputs> {
        let context = &self.context;
        let mut residual = match &self.embedding {
            Some(table) => Residual { sum: None, update: table.embed(context, ids)? },
            None => incoming.expect("a rank has an embedding, or follows another"),
        };
        let position = Position { on_device: &self.settings.narrow(0, POSITION..=POSITION)?, on_host: first };
        for layer in &self.layers {
            residual = layer.run(context, &residual, position)?;
        }
        let Some(head) = self.head.as_ref().filter(|_| wanted != Wanted::Nothing) else {
            return Ok(Outputs { residual, head: None });
        };
        let rows = if wanted == Wanted::Logits { 0 } else { ids.len() - 1 }..;
        let sum = residual.sum.as_ref().map(|sum| sum.narrow(0, rows.clone())).transpose()?;
        let (_, x) =
            Residual { sum, update: residual.update.narrow(0, rows)? }.normalize(context, &head.norm, head.epsilon)?;
        let logits = tokens::padded(context, [sides(&x)[0], head.weights.sides()[0]])?;
        head.weights.multiply(context, &x, None, &logits)?;
        let drawn = decoding::sample(context, &logits.narrow(0, sides(&x)[0] - 1..)?, &self.settings)?;
        Ok(Outputs { residual, head: Some((logits, drawn)) })
    }

    fn capture(&self, incoming: Option<Residual>) -> Result<Captured> {
        let (id, mut outputs) = (self.settings.narrow(0, TOKEN..)?, None);
        let graph = self.context.stream().capture(|| {
            outputs = Some(self.queue(&id, incoming.clone(), None, Wanted::Token));
            Ok(())
        });
        // The work's own error says more than that of the capture which it left unfinished.
        let outputs = outputs.transpose()?;
        Ok(Captured { graph: graph?, incoming, outputs: outputs.expect("the capture has run its work") })
    }

    /// Runs a step to its end. `before` is the previous rank's answer, under a layer split.
    pub fn run(&mut self, step: &Step<'_>, before: &Answer) -> Result<Answer> {
        let Step { ids, position, temperature, seed, wanted } = *step;
        self.settings.write(&[temperature.to_bits(), seed as u32, (seed >> 32) as u32, position as u32, ids[0]])?;
        let device = self.context.device().clone();
        let upload = || {
            let upload = |(sum, update): &(Vec<f32>, Vec<bf16>)| -> Result<_> {
                let shape = [ids.len(), sum.len() / ids.len()];
                Ok(Residual { sum: Some(device.upload(sum, shape)?), update: device.upload(update, shape)? })
            };
            before.residual.as_ref().map(upload).transpose()
        };
        let outputs = if ids.len() > 1 {
            self.queue(&device.upload(ids, [ids.len()])?, upload()?, Some(position), wanted)?
        } else if self.context.ranks.as_ref().is_some_and(|ranks| ranks.route() == Route::Host) {
            // An all-reduce through the host cannot be captured.
            self.queue(&self.settings.narrow(0, TOKEN..)?, None, None, wanted)?
        } else {
            let captured = match &self.captured {
                Some(captured) => captured,
                None => self.captured.insert(self.capture(upload()?)?),
            };
            if let (Some(Residual { sum: Some(sum), update }), Some(values)) = (&captured.incoming, &before.residual) {
                sum.write(&values.0)?;
                update.write(&values.1)?;
            }
            captured.graph.launch()?;
            captured.outputs.clone()
        };
        self.answer(outputs, wanted)
    }

    fn answer(&self, Outputs { residual, head }: Outputs, wanted: Wanted) -> Result<Answer> {
        let (mut answer, stream) = (Answer::default(), self.context.stream());
        self.context.ranks.as_ref().map_or_else(|| stream.synchronize(), |ranks| ranks.synchronize(stream))?;
        if let Some((logits, drawn)) = head {
            let drawn = drawn.to_vec()?;
            answer.drawn = Some((drawn[0], drawn[1] == 1));
            answer.logits = if wanted == Wanted::Logits { logits.to_vec()? } else { Vec::new() };
        } else if let (Some(sum), None, None) = (residual.sum, &self.head, &self.context.ranks) {
            answer.residual = Some((sum.to_vec()?, residual.update.to_vec()?));
        }
        Ok(answer)
    }
}
