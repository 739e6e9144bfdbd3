//! Saving and resuming.

use std::fs;

use safetensors::SafeTensors;
use tilewright::recipe::{DelayedScaling, Recipe};
use tilewright_nn::{AdamW, Checkpoint, Context, GroupedLinear, LayerNormLinear, Linear, Module, Options};

use crate::comparison::both_passes;
use crate::fixtures::{assert_refused, context, precisions, random};

const RELEASED: &[u8] = include_bytes!("../checkpoint-v1.safetensors");

fn layer(context: &Context, recipe: Option<Recipe>) -> LayerNormLinear {
    let layer = LayerNormLinear::new(context, 4, 2, Options::new()).unwrap();
    layer.set_recipe(context, recipe).unwrap();
    layer
}

fn train(context: &Context, layer: &LayerNormLinear, optimizer: &mut AdamW, steps: std::ops::Range<u64>) {
    for step in steps {
        both_passes(context, layer, &random(context, &[16, 4], step), &random(context, &[16, 2], 50 + step));
        optimizer.step(context, layer).unwrap();
    }
}

fn bytes(module: &impl Module, optimizer: &AdamW) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    Checkpoint::of(module, Some(optimizer)).unwrap().with_note("by", "a test").save(file.path()).unwrap();
    fs::read(file.path()).unwrap()
}

fn open(bytes: &[u8]) -> tilewright_nn::Result<Checkpoint> {
    let file = tempfile::Builder::new().suffix("-run.safetensors").tempfile().unwrap();
    fs::write(file.path(), bytes).unwrap();
    Checkpoint::open(file.path())
}

fn version_at(file: &[u8]) -> usize {
    file.windows(10).position(|window| window == br#"version\":"#).unwrap() + 10
}

fn short_history() -> Option<Recipe> {
    Some(DelayedScaling::new().history_len(3).into())
}

#[test]
fn a_resumed_run_has_the_bits_of_an_unbroken_one_in_every_precision() {
    let context = context();
    for recipe in precisions() {
        let (unbroken, mut optimizer) = (layer(&context, recipe), AdamW::new(0.01));
        train(&context, &unbroken, &mut optimizer, 0..3);
        let checkpoint = open(&bytes(&unbroken, &optimizer)).unwrap();
        train(&context, &unbroken, &mut optimizer, 3..5);

        let (resumed, mut other) = (layer(&context, recipe), AdamW::new(0.01));
        train(&context, &resumed, &mut other, 8..10);
        checkpoint.restore(&resumed, &mut other).unwrap();
        train(&context, &resumed, &mut other, 3..5);
        assert!(bytes(&resumed, &other) == bytes(&unbroken, &optimizer), "{recipe:?}");
        assert_eq!(checkpoint.note("by"), Some("a test"));
    }
}

#[test]
fn a_file_of_version_1_opens_whole() {
    let (layer, mut optimizer) = (layer(&context(), short_history()), AdamW::new(0.01));
    open(RELEASED).unwrap().restore(&layer, &mut optimizer).unwrap();
    let mut saved = bytes(&layer, &optimizer);
    let at = version_at(&saved);
    assert_eq!(std::mem::replace(&mut saved[at], b'1'), b'2');
    assert!(saved == RELEASED);
    let file = SafeTensors::deserialize(RELEASED).unwrap();
    for name in ["weight", "weight:master", "bias:exp_avg_sq", "gradient:amax_history"] {
        assert!(file.names().contains(&name), "{name}");
    }
}

/// Three experts of 4 by 2, after one step with an x of 2 and a dy of 4 throughout, and before any step.
#[test]
fn experts_of_version_1_each_get_the_scales_that_they_shared_and_an_unused_scale_is_dropped() {
    let context = context();
    let trained = (&include_bytes!("../grouped-v1.safetensors")[..], [224.0, 14_336.0], [2.0, 4.0]);
    for (file, scales, amaxes) in [trained, (include_bytes!("../grouped-untrained-v1.safetensors"), [0.0; 2], [0.0; 2])]
    {
        let layer = GroupedLinear::new(&context, 3, 4, 2, Options::new()).unwrap();
        layer.set_recipe(&context, short_history()).unwrap();
        open(file).unwrap().restore(&layer, &mut AdamW::new(0.01)).unwrap();
        for (which, (_, quantizer)) in layer.quantizers().iter().step_by(2).enumerate() {
            assert_eq!(quantizer.scale().unwrap().to_vec().unwrap(), [scales[which]; 3]);
            assert_eq!(quantizer.amax_history().unwrap().to_vec().unwrap(), [0.0, 0.0, amaxes[which]].repeat(3));
        }
    }
}

#[test]
fn a_change_to_any_byte_and_any_cut_are_refused_by_name() {
    for index in 0..RELEASED.len() {
        let mut changed = RELEASED.to_vec();
        changed[index] ^= 1;
        assert_refused(open(&changed), "-run.safetensors: it");
        assert_refused(open(&RELEASED[..index]), "-run.safetensors: it is damaged");
    }
    assert_refused(open(&[RELEASED, b"\n"].concat()), "it is damaged");
    assert_refused(open(&[&RELEASED[..RELEASED.len() - 2], &[1, 2]].concat()), "`weight` does not match its checksum");
}

#[test]
fn another_kind_of_file_and_a_later_version_are_refused() {
    let mut later = RELEASED.to_vec();
    later[version_at(RELEASED)] = b'7';
    assert_refused(open(&later), "has version 7, and this release reads 1");
    let plain = safetensors::serialize(SafeTensors::deserialize(RELEASED).unwrap().tensors(), None).unwrap();
    assert_refused(open(&plain), "another program wrote it");
    assert_refused(open(b"PK\x03\x04 a pickle in a zip file"), "is not a safetensors file");
    assert_refused(Checkpoint::open(std::env::temp_dir()), "it is a folder");
}

#[test]
fn a_checkpoint_that_does_not_suit_changes_nothing() {
    let (context, checkpoint) = (context(), open(RELEASED).unwrap());
    let wider = LayerNormLinear::new(&context, 4, 3, Options::new()).unwrap();
    wider.set_recipe(&context, short_history()).unwrap();
    for (module, expected) in [
        (wider, "its `weight` is BF16 [2, 4], and the module's is BF16 [3, 4]"),
        (layer(&context, None), "was saved in delayed, and is now in bf16"),
        (layer(&context, Some(Recipe::ALL[0])), "`input:amax_history` is F32 [3], and the module's is F32 [1024]"),
    ] {
        let mut optimizer = AdamW::new(0.01);
        let before = bytes(&module, &optimizer);
        assert_refused(checkpoint.restore(&module, &mut optimizer), expected);
        assert!(bytes(&module, &optimizer) == before);
    }
    let without_norm = Linear::new(&context, 4, 2, Options::new()).unwrap();
    assert_refused(checkpoint.restore_weights(&without_norm), "has the parameter `layer_norm_bias`");

    let plain = layer(&context, None);
    let before = plain.parameters()[2].1.value().to_vec().unwrap();
    checkpoint.restore_weights(&plain).unwrap();
    assert_ne!(plain.parameters()[2].1.value().to_vec().unwrap(), before);
    let weights_alone = Checkpoint::of(&plain, None).unwrap();
    assert_refused(weights_alone.restore(&plain, &mut AdamW::new(0.1)), "saved without an optimiser");
}

#[test]
fn a_save_that_fails_leaves_nothing_behind() {
    let (folder, checkpoint) = (tempfile::tempdir().unwrap(), Checkpoint::of(&layer(&context(), None), None).unwrap());
    assert_refused(checkpoint.save(folder.path().join("missing/run")), "missing/run: its folder does not exist");
    assert_refused(checkpoint.save(folder.path()), "is a folder");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}
