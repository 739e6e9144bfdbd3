//! Devices, and seeded values.

use tilewright::recipe::Recipe;
use tilewright::{Device, SimulatorOptions, Tensor, bf16};
use tilewright_nn::{Activation, Context, GptShape, Module, Normalization, Options, Parameter, Tokens};

use crate::tape::Matrix;

pub const SMALL_GPT: GptShape = GptShape {
    vocabulary: 13,
    positions: 12,
    hidden_size: 64,
    ffn_hidden_size: 48,
    num_attention_heads: 1,
    num_layers: 1,
};

/// On the GPU, or on a checking simulator with so few SMs that a block gets several tiles.
pub fn context() -> Context {
    let best = Device::best().unwrap();
    let is_simulated = best.description().is_simulated;
    Context::new(&if is_simulated { Device::simulator_with(SimulatorOptions::default().sm_count(2)) } else { best })
        .unwrap()
}

pub fn llama() -> Options {
    Options::new()
        .normalization(Normalization::RMSNorm)
        .activation(Activation::SwiGlu)
        .bias(false)
        .rotary_base(Some(10_000.0))
}

/// The tuned path, and the portable one.
pub fn both_paths() -> [Context; 2] {
    [context(), context().portable(true)]
}

/// Every case on each of [`both_paths`].
pub fn on_both_paths<T: Copy, const N: usize>(cases: [T; N]) -> impl Iterator<Item = (Context, T)> {
    both_paths().into_iter().flat_map(move |context| cases.map(|case| (context.clone(), case)))
}

/// bf16, and then every recipe.
pub fn precisions() -> [Option<Recipe>; Recipe::ALL.len() + 1] {
    std::array::from_fn(|index| index.checked_sub(1).map(|index| Recipe::ALL[index]))
}

/// Nearly normal, with a deviation of 1.
pub fn noise(seed: u64, index: usize) -> f64 {
    let mut bits = (seed << 32 | index as u64).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    for _ in 0..2 {
        bits = (bits ^ bits >> 31).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    }
    ((0..4).map(|part| f64::from((bits >> (16 * part)) as u16)).sum::<f64>() / 65_535.0 - 2.0) * 3f64.sqrt()
}

pub fn tensor(context: &Context, shape: &[usize], value: impl Fn(usize) -> f64) -> Tensor<bf16> {
    let values: Vec<_> = (0..shape.iter().product()).map(|index| bf16::from_f32(value(index) as f32)).collect();
    context.device().upload(&values, shape).unwrap()
}

pub fn random(context: &Context, shape: &[usize], seed: u64) -> Tensor<bf16> {
    tensor(context, shape, |index| noise(seed, index))
}

/// A contiguous copy.
pub fn dense(view: &Tensor<bf16>) -> Tensor<bf16> {
    view.device().upload(&view.to_vec().unwrap(), view.shape()).unwrap()
}

pub fn tokens(context: &Context, ids: &[u32], batch: usize) -> Tokens {
    Tokens::new(context.device(), ids, [batch, ids.len() / batch]).unwrap()
}

/// A linear layer's first parameter.
pub fn weight(layer: &impl Module) -> &Parameter {
    layer.parameters()[0].1
}

pub fn ids(len: usize, vocabulary: usize, seed: u64) -> Vec<u32> {
    (0..len).map(|index| (noise(seed, index).to_bits() >> 20) as u32 % vocabulary as u32).collect()
}

/// Gives every parameter values that matter: no bias is 0, no gain is 1, and products keep their input's size.
pub fn scramble(module: &impl Module) {
    for (seed, (name, parameter)) in (100..).zip(module.parameters()) {
        let shape = parameter.share().map_or(parameter.value().shape(), |share| &share.whole_shape);
        let (mean, deviation) = match shape {
            _ if name.ends_with("bias") => (0.0, 0.3),
            [_] => (1.0, 0.3),
            _ => (0.0, (shape[shape.len() - 1] as f64).powf(-0.5)),
        };
        let values =
            (0..shape.iter().product()).map(|index| bf16::from_f32((mean + deviation * noise(seed, index)) as f32));
        parameter.load(&values.collect::<Vec<_>>()).unwrap();
    }
}

pub fn matrix<T>(tensor: &Tensor<T>) -> Matrix {
    let cols = *tensor.shape().last().unwrap();
    Matrix { rows: tensor.len() / cols, cols, values: tensor.to_f64().unwrap() }
}

pub fn gradient_bytes(module: &impl Module) -> Vec<Vec<u8>> {
    module.parameters().iter().map(|(_, parameter)| parameter.gradient().unwrap().to_bytes().unwrap()).collect()
}

#[track_caller]
pub fn assert_refused<T>(result: tilewright_nn::Result<T>, expected: &str) {
    let message = result.map(drop).expect_err("it should be refused").to_string();
    assert!(message.contains(expected), "{message}");
}
