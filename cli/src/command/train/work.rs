//! What a run would cost the simulator.

use tilewright::simulator_cost::{MmaKind, SimulatedTiling, SimulatorCost};
use tilewright::{Accumulation, DType};

use super::Precision;
use super::settings::{MAX_GENERATED, Settings, TEST_SEQUENCES};

/// The launches of a layer's forward pass. A step has three times as many.
const LAUNCHES: usize = 10;
/// The passes that a step makes over each weight, mostly in the optimiser, and over each activation.
const WEIGHT_PASSES: f64 = 4.0;
const ACTIVATION_PASSES: f64 = 5.0;
/// The extra passes that quantisation makes over each weight and each activation.
const RECIPE_PASSES: f64 = 5.0;

/// Estimates the cost of `steps` training steps, and of the generation that scores the model.
pub fn of_run(settings: &Settings, precision: Precision, is_portable: bool, steps: usize) -> SimulatorCost {
    let Settings { batch, sequence, vocabulary, hidden_size: hidden, ffn_hidden_size: ffn, layers, .. } = *settings;
    let multiplier = MmaKind::new(DType::BF16, Accumulation::Promoted, is_portable);
    let gemm = |m, n, k| SimulatedTiling::typical(multiplier, DType::BF16, [m, n]).gemm([1, m, n, k]);
    let recipe_passes = if precision.recipe().is_some() { RECIPE_PASSES } else { 0.0 };
    let over_linears = |work: &dyn Fn(usize, usize) -> SimulatorCost| {
        let layer = work(hidden, 3 * hidden) + work(hidden, hidden) + work(hidden, ffn) + work(ffn, hidden);
        layer * layers as f64 + work(hidden, vocabulary)
    };

    let tokens = batch * sequence;
    let linears = over_linears(&|inputs, outputs| {
        gemm(tokens, outputs, inputs)
            + gemm(tokens, inputs, outputs)
            + gemm(outputs, inputs, tokens)
            + SimulatorCost::elementwise(&[inputs, outputs]) * (WEIGHT_PASSES + recipe_passes)
            + SimulatorCost::elementwise(&[tokens, outputs]) * (ACTIVATION_PASSES + recipe_passes)
    });
    let attention = |products| SimulatorCost::attention([batch, sequence, hidden], sequence, products);
    let step = linears + (attention(2) + attention(7) + SimulatorCost::launches(3 * LAUNCHES)) * layers as f64;

    let generated = (sequence - 1).min(MAX_GENERATED);
    let linears = over_linears(&|inputs, outputs| {
        gemm(TEST_SEQUENCES, outputs, inputs)
            + SimulatorCost::elementwise(&[TEST_SEQUENCES, outputs]) * (2.0 + recipe_passes)
    });
    let attention = SimulatorCost::attention([TEST_SEQUENCES, 1, hidden], generated, 2);
    let token = linears + (attention + SimulatorCost::launches(LAUNCHES)) * layers as f64;

    let first_weights = over_linears(&|inputs, outputs| SimulatorCost::elementwise(&[inputs, outputs]));
    first_weights + step * steps as f64 + token * generated as f64
}
