//! Layers with quantised weights, against the reference with the values that those stand for.

use tilewright::{WeightBlocks, WeightFormat, bf16, f16};
use tilewright_nn::{Context, GroupedLinear, Layer, Linear, Module, Options, RotaryPairs, TransformerLayer};

use crate::comparison::{Named, Reference, both_passes, fault, gradients, values};
use crate::fixtures::{assert_refused, both_paths, context, ids, llama, matrix, random, scramble, tensor, weight};
use crate::ranks::on_ranks;
use crate::tape::{Matrix, Precision};

/// Any codes, under powers of two. bf16 holds the values exactly, so the reference rounds what the layer does.
fn blocks(format: WeightFormat, shape: &[usize], seed: u64) -> WeightBlocks {
    let len = shape.iter().product::<usize>() / 32 * format.block_bytes();
    let mut bytes: Vec<u8> = ids(len, 256, seed).into_iter().map(|byte| byte as u8).collect();
    for block in bytes.chunks_mut(format.block_bytes()) {
        let exponent = -i32::from(block[0] % 2) - if format == WeightFormat::Q4_0 { 5 } else { 9 };
        let scale = f16::from_f32(2f32.powi(exponent) * if block[1] % 2 == 0 { 1.0 } else { -1.0 });
        block[..2].copy_from_slice(&scale.to_bits().to_le_bytes());
    }
    WeightBlocks::new(format, shape, bytes).unwrap()
}

fn as_matrix(blocks: &WeightBlocks) -> Matrix {
    let (cols, values): (_, Vec<f64>) =
        (*blocks.shape().last().unwrap(), blocks.to_f32().into_iter().map(f64::from).collect());
    Matrix { rows: values.len() / cols, cols, values }
}

#[test]
fn a_transformer_layer_matches_alone_and_on_uneven_ranks() {
    let of_gguf = llama().rotary_pairs(Some(RotaryPairs::Interleaved));
    for ((options, format), single) in
        [(of_gguf, WeightFormat::Q4_0), (Options::new(), WeightFormat::Q8_0)].into_iter().zip(both_paths())
    {
        let options = options.kv_channels(Some(64)).weight_format(Some(format));
        let make = |context: &Context, options| TransformerLayer::new(context, 64, 160, 4, options).unwrap();
        let (layer, shape) = (make(&single, options), [1, 19, 64]);
        let mut weights = Vec::new();
        for ((name, own), seed) in layer.quantized_weights().into_iter().zip(0..) {
            weights.push((name, blocks(format, own.shape(), seed)));
        }
        assert!(weights.len() == 4 && layer.parameters().iter().all(|(_, it)| it.value().shape().len() == 1));
        let passes = |context: &Context, layer: &TransformerLayer| {
            scramble(layer);
            for (name, blocks) in &weights {
                let rows = blocks.shape()[0];
                let parts = [0..5, 5..rows].map(|rows| blocks.gather(0, &[rows]).unwrap());
                layer.load_quantized(name, &parts).unwrap();
            }
            let [y, dx] = both_passes(context, layer, &random(context, &shape, 1), &random(context, &shape, 2));
            Named::from([("y".to_owned(), matrix(&y)), ("x".to_owned(), matrix(&dx))])
        };
        let mut all = on_ranks(3, |context, _| passes(&context, &make(&context, options.set_parallel_mode(true))));
        all.push(passes(&single, &layer).into_iter().chain(gradients(&layer)).collect());

        let mut leaves = values(&layer);
        leaves.extend(weights.iter().map(|(name, blocks)| (name.clone(), as_matrix(blocks))));
        leaves.insert("x".to_owned(), matrix(&random(&single, &shape, 1)));
        let reference = Reference { leaves, options, meaning: &|model| model.transformer(model.leaf("x"), 1, 4) };
        let [exact, rounded] =
            [Precision::Exact, Precision::Bf16].map(|it| reference.run(it, &matrix(&random(&single, &shape, 2))));
        for (name, found) in all.iter().flatten() {
            assert_eq!(fault(found, &exact[name], &rounded[name]), None, "{name} in {format}");
        }
    }
}

#[test]
fn a_llamas_queries_and_keys_in_gguf_order_match_the_same_in_hugging_faces_order() {
    const QKV: &str = "self_attention.layernorm_qkv.weight";
    let context = context();
    for size in [64, 128] {
        let options = llama().kv_channels(Some(size)).num_gqa_groups(Some(1)).weight_format(Some(WeightFormat::Q8_0));
        let (original, x) = (blocks(WeightFormat::Q8_0, &[4 * size, 64], 1), random(&context, &[1, 9, 64], 2));
        // llama.cpp's converter interleaves the halves of each head of queries and keys, and leaves the values.
        let source =
            |row: usize| if row < 3 * size { row / size * size + row % 2 * size / 2 + row % size / 2 } else { row };
        let rows: Vec<_> = (0..4 * size).map(|row| source(row)..source(row) + 1).collect();
        let converted = original.gather(0, &rows).unwrap();
        let infer = |pairs, weights: &WeightBlocks| {
            let layer = TransformerLayer::new(&context.clone().seed(1), 64, 32, 2, options.rotary_pairs(pairs))?;
            layer.load_quantized(QKV, std::slice::from_ref(weights))?;
            Ok(layer.infer(&context, &x)?.to_f64()?)
        };
        assert_refused(infer(None, &converted), "set the option `rotary_pairs`");
        let expected = infer(Some(RotaryPairs::Halves), &original).unwrap();
        // A score's terms are summed in another order, which may move a result by one unit of bf16.
        let largest = expected.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
        let matches = |pairs| {
            let found = infer(Some(pairs), &converted).unwrap();
            found.iter().zip(&expected).all(|(found, expected)| (found - expected).abs() <= largest / 128.0)
        };
        assert_eq!([RotaryPairs::Interleaved, RotaryPairs::Halves].map(matches), [true, false]);
    }
}

#[test]
fn experts_match_the_same_layer_in_bf16() {
    let (context, weights) = (context(), blocks(WeightFormat::Q4_0, &[3, 24, 64], 1));
    let [plain, quantized] = [None, Some(WeightFormat::Q4_0)]
        .map(|format| GroupedLinear::new(&context, 3, 64, 24, Options::new().weight_format(format)).unwrap());
    weight(&plain).load(&weights.to_f32().into_iter().map(bf16::from_f32).collect::<Vec<_>>()).unwrap();
    quantized.load_quantized("weight", &[weights]).unwrap();
    // Small integers leave every sum exact.
    let integers = |cols| tensor(&context, &[9, cols], |at| (at % 5) as f64 - 2.0);
    let sizes = context.device().upload(&[2, 0, 7], [3]).unwrap();
    let [expected, found] = [plain, quantized].map(|layer| {
        let (y, saved) = layer.forward(&context, &integers(64), &sizes).unwrap();
        [y, layer.backward(&context, saved, &integers(24)).unwrap()].map(|it| it.to_f64().unwrap())
    });
    assert_eq!(found, expected);
}

#[test]
fn blocks_that_do_not_suit_are_refused_and_change_nothing() {
    let (context, options) = (context(), Options::new().weight_format(Some(WeightFormat::Q4_0)));
    assert_refused(Linear::new(&context, 40, 8, options), "K a multiple of 32");
    let (layer, x) = (Linear::new(&context, 64, 8, options).unwrap(), random(&context, &[2, 64], 1));
    let before = layer.infer(&context, &x).unwrap().to_f64().unwrap();
    let [short, wide] = [WeightFormat::Q4_0, WeightFormat::Q8_0].map(|format| blocks(format, &[4, 64], 1));
    assert_refused(layer.load_quantized("bias", &[]), "no quantised weight named `bias`");
    assert_refused(
        layer.load_quantized("weight", std::slice::from_ref(&short)),
        "`weight` has shape [8, 64], but the given blocks have [4, 64]",
    );
    assert_refused(layer.load_quantized("weight", &[short, wide]), "q8_0 [4, 64] cannot be stacked under q4_0 [4, 64]");
    assert!(before.iter().any(|&value| value != 0.0) && layer.infer(&context, &x).unwrap().to_f64().unwrap() == before);
}
