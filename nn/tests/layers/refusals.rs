//! Bad sizes, options and arguments.

use tilewright::{Device, SimulatorOptions};
use tilewright_nn::{
    AdamW, Attention, Checkpoint, Context, Embedding, Gpt, GptShape, GroupedLinear, Layer, LayerNorm, Linear, Options,
    Tokens, TransformerLayer, cross_entropy,
};

use crate::comparison::both_passes;
use crate::fixtures::{SMALL_GPT, assert_refused, context, random, tokens};

#[test]
fn impossible_layers_are_refused_with_the_cause() {
    let (context, options) = (context(), Options::new());
    assert_refused(
        Linear::new(&context, 0, 4, options),
        "cannot make Linear: in_features is 0, and must be from 1 to 268435456",
    );
    assert_refused(Linear::new(&context, 4, usize::MAX, options), "out_features is 18446744073709551615");
    assert_refused(Linear::new(&context, 1 << 28, 1 << 28, options), "out of memory");
    assert_refused(LayerNorm::new(&context, 4, options.eps(f32::NAN)), "eps is NaN");
    assert_refused(GroupedLinear::new(&context, 1 << 20, 1, 1, options), "num_gemms is 1048576, and must be at most");
    assert_refused(
        TransformerLayer::new(&context, 96, 8, 2, options),
        "a head has 48 values, and must have 64, 128 or 256",
    );
    assert_refused(TransformerLayer::new(&context, 128, 8, 3, options), "3 heads do not divide a hidden size of 128");
    assert_refused(TransformerLayer::new(&context, 64, 8, 0, options), "num_attention_heads is 0");
    assert_refused(TransformerLayer::new(&context, 64, 8, 1, options.rotary_base(Some(0.0))), "rotary_base is 0");
    assert_refused(
        Attention::new(4, 64, options.num_gqa_groups(Some(3))),
        "4 heads cannot be divided evenly among 3 groups",
    );
    assert_refused(Attention::new(4, 64, options.softmax_scale(Some(-1.0))), "softmax_scale is -1");
    assert_refused(Gpt::new(&context, GptShape { num_layers: 1 << 40, ..SMALL_GPT }, options), "must be at most 1024");
}

#[test]
fn tensors_that_do_not_suit_are_refused_with_their_shapes() {
    let (context, options) = (context(), Options::new());
    let x = |shape: &[usize]| random(&context, shape, 1);
    let [layer, twin] = [(); 2].map(|()| Linear::new(&context, 4, 2, options).unwrap());
    let saved = || layer.forward(&context, &x(&[3, 4])).unwrap().1;
    assert_refused(layer.infer(&context, &x(&[4, 3])), "x has shape [4, 3], but its last axis must have 4 values");
    assert_refused(
        layer.backward(&context, saved(), &x(&[2, 2])),
        "dy has shape [2, 2], but the forward pass gave [3, 2]",
    );
    assert_refused(twin.backward(&context, saved(), &x(&[3, 2])), "another layer's forward pass");
    assert_refused(layer.infer(&Context::new(&Device::simulator()).unwrap(), &x(&[3, 4])), "another device");
    let transformer = TransformerLayer::new(&context, 64, 8, 1, options).unwrap();
    assert_refused(transformer.infer(&context, &x(&[3, 64])), "[batch, tokens, hidden]");

    let (attention, long, short) = (Attention::new(1, 64, options).unwrap(), x(&[1, 5, 64]), x(&[1, 2, 64]));
    assert_refused(attention.forward(&context, &long, &long, &short), "[1, 5, 64], [1, 5, 64] and [1, 2, 64]");
    assert_refused(
        attention.forward(&context, &long, &short, &short),
        "with 5 queries and 2 keys, the first query would see no key",
    );
    assert_refused(attention.backward(&context, saved(), &x(&[3, 2])), "another layer's forward pass");

    let sizes = context.device().upload(&[1, 2], [2]).unwrap();
    let experts = GroupedLinear::new(&context, 3, 4, 2, options).unwrap();
    assert_refused(experts.infer(&context, &x(&[3, 4]), &sizes), "must be 3 contiguous values");
}

#[test]
fn a_token_beyond_the_vocabulary_or_the_positions_is_refused() {
    let (context, options) = (context(), Options::new());
    let tokens = |ids: &[u32]| tokens(&context, ids, 1);
    let (embedding, model) =
        (Embedding::new(&context, 5, 8, options).unwrap(), Gpt::new(&context, SMALL_GPT, options).unwrap());
    assert_refused(embedding.forward(&context, &tokens(&[0, 5])), "id 5, but the vocabulary's last id is 4");
    assert_refused(embedding.forward(&context, &tokens(&[Tokens::IGNORED])), "only a target may be");
    assert_refused(model.infer(&context, &tokens(&[0; 13])), "13 tokens is beyond the model's 12 positions");
    assert_refused(model.generate(&context, &tokens(&[0; 3]), usize::MAX), "beyond the model's 12 positions");
    assert_refused(model.generate(&context, &tokens(&[]), 1), "at least one token");
    let unmasked = Gpt::new(&context, SMALL_GPT, options.causal(false)).unwrap();
    assert_refused(unmasked.generate(&context, &tokens(&[0]), 1), "only a causal model");
    let logits = context.device().zeros([1, 2, 4]).unwrap();
    assert_refused(cross_entropy(&context, &logits, &tokens(&[1, 4])), "the id 4, but the vocabulary's last id is 3");
    assert_refused(cross_entropy(&context, &logits, &tokens(&[1])), "the logits have shape [1, 2, 4]");
    assert_refused(cross_entropy(&context, &logits.t(), &tokens(&[1; 4])), "their rows must be contiguous");
}

#[test]
fn attention_that_would_take_the_simulator_hours_is_refused() {
    let context = Context::new(&Device::simulator_with(SimulatorOptions::default().unlimited(false))).unwrap();
    let x = context.device().zeros([1, 1 << 17, 64]).unwrap();
    assert_refused(Attention::new(1, 64, Options::new()).unwrap().forward(&context, &x, &x, &x), "use a GPU");
}

#[test]
fn an_optimiser_refuses_bad_settings_and_another_module() {
    let (context, mut optimizer) = (context(), AdamW::new(f32::NAN));
    let [narrow, wide] = [2, 3].map(|cols| {
        let layer = Linear::new(&context, cols, 1, Options::new()).unwrap();
        both_passes(&context, &layer, &random(&context, &[1, cols], 1), &random(&context, &[1, 1], 2));
        layer
    });
    assert_refused(optimizer.step(&context, &narrow), "learning_rate is NaN");
    optimizer.learning_rate = 0.1;
    assert_refused(optimizer.step(&Context::new(&Device::simulator()).unwrap(), &narrow), "on another device");
    optimizer.step(&context, &narrow).unwrap();
    assert_refused(optimizer.step(&context, &narrow), "no parameter has a gradient");
    assert_refused(Checkpoint::of(&wide, Some(&optimizer)), "the optimiser's `weight` is not the module's");
    assert_refused(optimizer.step(&context, &wide), "`weight` has shape [1, 3], and had [1, 2]");
}
