//! Replays of captured passes, and the host's state beside them.

use tilewright::{Graph, WeightBlocks, WeightFormat};
use tilewright_nn::{AdamW, Checkpoint, Context, Layer, Linear, Module, Options, TransformerLayer};

use crate::comparison::both_passes;
use crate::fixtures::{assert_refused, context, gradient_bytes, random};

pub fn capture(context: &Context, work: impl FnOnce()) -> Graph {
    let work = || {
        work();
        Ok(())
    };
    context.stream().capture(work).unwrap()
}

#[test]
fn training_by_replays_gives_the_checkpoint_of_eager_training() {
    let (context, folder) = (context(), tempfile::tempdir().unwrap());
    let (x, dy) = (random(&context, &[32, 32], 1), random(&context, &[32, 32], 2));
    for recipe in [None, Some("delayed"), Some("nvfp4")] {
        let [eager, replayed] = [false, true].map(|replays| {
            let layer = Linear::new(&context.clone().seed(1), 32, 32, Options::new()).unwrap();
            layer.set_recipe(&context, recipe.map(|name| name.parse().unwrap())).unwrap();
            let passes = || drop(both_passes(&context, &layer, &x, &dy));
            let (graph, mut optimizer) = (replays.then(|| capture(&context, passes)), AdamW::new(0.0));
            for step in 1..=3 {
                graph.as_ref().map_or_else(passes, |graph| graph.launch().unwrap());
                optimizer.learning_rate = 0.01 / step as f32;
                optimizer.step(&context, &layer).unwrap();
            }
            let path = folder.path().join("run.safetensors");
            Checkpoint::of(&layer, Some(&optimizer)).unwrap().save(&path).unwrap();
            std::fs::read(path).unwrap()
        });
        assert!(eager == replayed, "{recipe:?}");
    }
}

#[test]
fn what_counts_on_the_host_is_refused_in_a_capture_and_changes_nothing() {
    let context = context();
    let layer = TransformerLayer::new(&context, 64, 32, 1, Options::new()).unwrap();
    let (x, mut cache) = (random(&context, &[1, 2, 64], 1), layer.cache(&context, 1, 8).unwrap());
    both_passes(&context, &layer, &x, &x);
    let before = gradient_bytes(&layer);
    capture(&context, || {
        assert_refused(AdamW::new(0.1).step(&context, &layer), "call `step` after each launch");
        assert_refused(layer.extend(&context, &x, &mut cache), "same position");
    });
    assert!(cache.is_empty() && gradient_bytes(&layer) == before);
}

#[test]
fn a_graph_is_refused_once_its_layer_has_moved_on() {
    let context = context();
    let x = random(&context, &[32, 32], 1);
    let launch = |graph: &Graph| graph.launch().map_err(tilewright_nn::Error::from);

    let layer = Linear::new(&context, 32, 32, Options::new()).unwrap();
    let passes = || drop(both_passes(&context, &layer, &x, &x));
    let (overwriting, adding) = (capture(&context, passes), capture(&context, passes));
    layer.clear_gradients();
    assert_refused(launch(&adding), "adds to a gradient that has been cleared");
    launch(&overwriting).and_then(|()| launch(&adding)).unwrap();
    layer.set_recipe(&context, Some("current".parse().unwrap())).unwrap();
    assert_refused(launch(&overwriting), "capture it again");

    let frozen = Linear::new(&context, 32, 32, Options::new().weight_format(Some(WeightFormat::Q4_0))).unwrap();
    let graph = capture(&context, || drop(frozen.infer(&context, &x).unwrap()));
    launch(&graph).unwrap();
    let zeros = WeightBlocks::new(WeightFormat::Q4_0, [32, 32], vec![0; 32 * 18]).unwrap();
    frozen.load_quantized("weight", &[zeros]).unwrap();
    assert_refused(launch(&graph), "capture it again");
}
