//! The cache of keys and values.

use tilewright::bf16;
use tilewright_nn::{Gpt, GptShape, Module, Options, TransformerLayer};

use crate::comparison::{Reference, fault, values};
use crate::fixtures::{SMALL_GPT, assert_refused, both_paths, context, ids, matrix, noise, random, scramble, tokens};
use crate::tape::{Matrix, Precision};

#[test]
fn a_sequence_that_comes_in_pieces_matches_the_reference_of_the_whole() {
    let options = Options::new().num_gqa_groups(Some(1)).rotary_base(Some(10_000.0));
    for context in both_paths() {
        let (layer, x) =
            (TransformerLayer::new(&context, 128, 32, 2, options).unwrap(), random(&context, &[2, 140, 128], 1));
        scramble(&layer);
        let mut leaves = values(&layer);
        leaves.insert("x".into(), matrix(&x));
        let reference = Reference { leaves, options, meaning: &|model| model.transformer(model.leaf("x"), 2, 2) };
        let [exact, rounded] =
            [Precision::Exact, Precision::Bf16].map(|it| reference.run(it, &matrix(&x)).remove("y").unwrap());
        let mut cache = layer.cache(&context, 2, 141).unwrap();
        for piece in [0..5, 5..6, 6..6, 6..139, 139..140] {
            let y = layer.extend(&context, &x.narrow(1, piece.clone()).unwrap(), &mut cache).unwrap();
            let part = |all: &Matrix| {
                Matrix::of(2 * piece.len(), 128, |i, j| {
                    all.at(i / piece.len() * 140 + piece.start + i % piece.len(), j)
                })
            };
            assert_eq!((fault(&matrix(&y), &part(&exact), &part(&rounded)), cache.len()), (None, piece.end));
        }
        let mut extend = |x| layer.extend(&context, &x, &mut cache);
        assert_refused(extend(x.narrow(1, ..2).unwrap()), "holds 140 tokens of at most 141, so 2 more");
        assert_refused(extend(x.narrow(0, ..1).unwrap()), "for 2 sequences, and 1 were given");
        assert_eq!(cache.len(), 140);
    }
}

#[test]
fn each_generated_token_is_the_likeliest_after_all_before_it() {
    let context = context();
    for options in [Options::new(), Options::new().rotary_base(Some(50.0))] {
        let (model, prompts) =
            (Gpt::new(&context, GptShape { num_layers: 2, ..SMALL_GPT }, options).unwrap(), ids(9, 13, 1));
        scramble(&model);
        // Biases, or a head that favours the last token, would make the model repeat itself.
        for (name, parameter) in model.parameters() {
            let len = parameter.value().len();
            if name == "norm.weight" {
                parameter.load(&(0..len).map(|at| bf16::from_f32(noise(1, at) as f32)).collect::<Vec<_>>()).unwrap();
            } else if name.ends_with("bias") {
                parameter.load(&vec![bf16::from_f32(0.0); len]).unwrap();
            }
        }
        let generated = model.generate(&context, &tokens(&context, &prompts, 3), 10).unwrap();
        let whole: Vec<u32> =
            prompts.chunks(3).zip(&generated).flat_map(|(prompt, new)| [prompt, &new[..9]].concat()).collect();
        let logits = matrix(&model.infer(&context, &tokens(&context, &whole, 3)).unwrap());
        for (sequence, place) in (0..3).flat_map(|sequence| (0..10).map(move |place| (sequence, place))) {
            let logit = |token: usize| logits.at(12 * sequence + 2 + place, token);
            let (chosen, best) =
                (logit(generated[sequence][place] as usize), (0..13).map(logit).fold(f64::MIN, f64::max));
            // The two ways round differently, by a few units of bf16 in logits of about 1.
            assert!(best - chosen <= 2f64.powi(-5), "{chosen} was chosen over {best}");
        }
        let changes = |tokens: &[u32]| tokens.windows(2).filter(|pair| pair[0] != pair[1]).count();
        assert!(generated.iter().any(|tokens| changes(tokens) >= 3), "{generated:?}");
    }
}
