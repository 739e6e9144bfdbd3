//! Layers that are shared out among ranks, against the same layer on one device and against the reference.

use tilewright::collective::Counts;
use tilewright::recipe::Recipe;
use tilewright::{Tensor, bf16};
use tilewright_nn::{
    Checkpoint, Context, GroupedLinear, Layer, LayerNormLinear, LayerNormMLP, Linear, Module, Options, ParallelMode,
    Share, TransformerLayer,
};

use crate::comparison::{Named, Reference, both_passes, fault, precision, prepare, trial};
use crate::fixtures::{assert_refused, context, llama, matrix, precisions, random, tensor, weight};
use crate::models::Model;
use crate::ranks::on_ranks;
use crate::tape::{Matrix, Node, Precision};

const SIZES: [usize; 4] = [2, 3, 4, 8];

struct Case<'a, L> {
    make: &'a (dyn Fn(&Context, Options) -> L + Sync),
    meaning: &'a dyn Fn(&Model, &Node) -> Node,
    /// Those of the parallel layer.
    options: Options,
    recipe: Option<Recipe>,
    shapes: [&'a [usize]; 2],
}

/// The columns of x or y that go with this share of a weight.
fn columns(share: Option<&Share>, axis: usize, whole: &[usize]) -> Option<Share> {
    let mut share = share.filter(|share| share.axis == axis)?.clone();
    (share.whole_shape, share.axis) = (whole.to_vec(), whole.len() - 1);
    Some(share)
}

fn part(context: &Context, whole: &Tensor<bf16>, share: Option<&Share>) -> Tensor<bf16> {
    let Some(share) = share else { return whole.clone() };
    let (values, mut shape) = (share.gather(&whole.to_vec().unwrap()), whole.shape().to_vec());
    shape[share.axis] = share.ranges[0].len();
    context.device().upload(&values, shape).unwrap()
}

impl<L: Layer> Case<'_, L> {
    /// Returns what each rank's forward pass, and then its backward pass, added to its counts.
    #[track_caller]
    fn assert_matches(&self, size: usize) -> Vec<[Counts; 3]> {
        let (&Self { make, options, recipe, shapes, .. }, single) = (self, context());
        let layer = make(&single, options.parallel_mode(None).set_parallel_mode(false));
        let (leaves, dy, expected) =
            trial(&single, (&layer, recipe), shapes, |x, dy| both_passes(&single, &layer, x, dy));
        let ranks = on_ranks(size, |context, ranks| {
            let context = context.overlap_rows(128);
            let layer = make(&context, options);
            let parameters = layer.parameters();
            let lone = parameters.iter().find(|(name, _)| name == "weight").and_then(|(_, weight)| weight.share());
            let (of_x, of_y) = (columns(lone, 1, shapes[0]), columns(lone, 0, shapes[1]));
            let x = part(&context, &random(&context, shapes[0], 1), of_x.as_ref());
            let dy = part(&context, &random(&context, shapes[1], 2), of_y.as_ref());
            prepare(&context, &layer, recipe, || both_passes(&context, &layer, &x, &dy));
            let before = ranks.counts();
            let (y, saved) = layer.forward(&context, &x).unwrap();
            let (between, dx) = (ranks.counts(), layer.backward(&context, saved, &dy).unwrap());
            let mut found = vec![("x".to_owned(), of_x, matrix(&dx)), ("y".to_owned(), of_y, matrix(&y))];
            for (name, parameter) in parameters {
                found.push((name, parameter.share().cloned(), matrix(&parameter.gradient().unwrap())));
            }
            (found, [before, between, ranks.counts()])
        });

        let blank = |(name, it): (&String, &Matrix)| (name.clone(), Matrix::of(it.rows, it.cols, |_, _| f64::NAN));
        let mut whole: Named = expected.iter().map(blank).collect();
        for (name, share, own) in ranks.iter().flat_map(|(found, _)| found) {
            let values = &mut whole.get_mut(name).unwrap().values;
            let all: Vec<_> = (0..values.len()).collect();
            let places = share.as_ref().map_or(all.clone(), |share| share.gather(&all));
            for (at, &value) in places.into_iter().zip(&own.values) {
                let is_replicated = share.is_none() && values[at] == value;
                assert!(values[at].is_nan() || is_replicated, "the ranks' {name} overlap or differ");
                values[at] = value;
            }
        }
        let reference =
            Reference { leaves, options, meaning: &|model| (self.meaning)(model, model.leaf("x")).stored() };
        reference.assert_matches(recipe, &dy, &whole);
        // They may be as far from the single device's results as those may be from the exact ones.
        let (exact, rounded) = (reference.run(Precision::Exact, &dy), reference.run(precision(recipe), &dy));
        for (name, single) in &expected {
            let values = (0..single.values.len())
                .map(|at| single.values[at] + rounded[name].values[at] - exact[name].values[at]);
            let allowed = Matrix { values: values.collect(), ..*single };
            assert_eq!(fault(&whole[name], single, &allowed), None, "{name} with {size} ranks in {recipe:?}");
        }
        ranks.into_iter().map(|(_, counts)| counts).collect()
    }
}

/// The calls and the bytes of each pass.
#[track_caller]
fn assert_sums(counts: Vec<[Counts; 3]>, expected: [[u64; 2]; 2]) {
    let added = |from: &Counts, to: &Counts| [to.sums - from.sums, to.sum_bytes - from.sum_bytes];
    for [before, between, after] in &counts {
        assert_eq!([added(before, between), added(between, after)], expected);
    }
}

fn linear(mode: ParallelMode, recipe: Option<Recipe>, size: usize, sides: [usize; 3]) -> Vec<[Counts; 3]> {
    let [rows, inputs, outputs] = sides;
    let (options, shapes) = (Options::new().parallel_mode(Some(mode)), [&[rows, inputs][..], &[rows, outputs]]);
    let make = &|context: &Context, options| Linear::new(context, inputs, outputs, options).unwrap();
    Case { make, meaning: &|model, x| model.linear(x), options, recipe, shapes }.assert_matches(size)
}

fn transformer(options: Options, recipe: Option<Recipe>, size: usize, [heads, ffn]: [usize; 2]) -> Vec<[Counts; 3]> {
    let make = &|context: &Context, options| TransformerLayer::new(context, 40, ffn, heads, options).unwrap();
    let options = options.kv_channels(Some(64)).set_parallel_mode(true);
    Case { make, meaning: &|model, x| model.transformer(x, 1, heads), options, recipe, shapes: [&[1, 21, 40]; 2] }
        .assert_matches(size)
}

#[test]
fn column_and_row_linears_match_with_one_sum_in_one_pass() {
    for (size, features) in SIZES.into_iter().flat_map(|size| [(size, 32 * size), (size, 300)]) {
        assert_sums(linear(ParallelMode::Column, None, size, [19, 24, features]), [[0, 0], [1, 2 * 19 * 24]]);
        assert_sums(linear(ParallelMode::Row, None, size, [19, features, 24]), [[1, 2 * 19 * 24], [0, 0]]);
    }
}

#[test]
fn a_long_prompt_is_summed_in_runs_of_the_same_bytes_in_every_precision() {
    for recipe in precisions() {
        assert_sums(linear(ParallelMode::Column, recipe, 2, [300, 24, 256]), [[0, 0], [2, 2 * 300 * 24]]);
        assert_sums(linear(ParallelMode::Row, recipe, 2, [390, 256, 24]), [[2, 2 * 390 * 24], [0, 0]]);
    }
}

#[test]
fn mlps_match_with_one_sum_each_way() {
    for (size, (options, ffn)) in
        SIZES.into_iter().zip([(Options::new(), 128), (llama(), 136), (Options::new(), 200), (llama(), 256)])
    {
        let make = &|context: &Context, options| LayerNormMLP::new(context, 40, ffn, options).unwrap();
        let options = options.set_parallel_mode(true);
        let case = Case { make, meaning: &|model, x| model.mlp(x), options, recipe: None, shapes: [&[260, 40]; 2] };
        assert_sums(case.assert_matches(size), [[2, 2 * 260 * 40]; 2]);
    }
}

#[test]
fn a_transformer_layer_matches_with_two_sums_each_way_when_its_splits_are_even() {
    for size in SIZES {
        assert_sums(transformer(Options::new(), None, size, [size, 32 * size]), [[2, 2 * 2 * 21 * 40]; 2]);
    }
}

#[test]
fn it_does_so_too_when_they_are_uneven_and_heads_are_shared() {
    for size in SIZES {
        let options = llama().num_gqa_groups(Some(size + 1));
        assert_sums(transformer(options, None, size, [2 * size + 2, 32 * size + 40]), [[2, 2 * 2 * 21 * 40]; 2]);
    }
}

#[test]
fn it_matches_in_fp8() {
    for recipe in &Recipe::ALL[..3] {
        assert_sums(transformer(Options::new(), Some(*recipe), 3, [4, 136]), [[2, 2 * 2 * 21 * 40]; 2]);
    }
}

/// On a GPU this takes NCCL.
#[test]
fn one_rank_gives_the_same() {
    assert_sums(transformer(Options::new(), Some(Recipe::ALL[0]), 1, [2, 64]), [[2, 2 * 2 * 21 * 40]; 2]);
    assert_sums(linear(ParallelMode::Row, None, 1, [600, 64, 24]), [[3, 2 * 600 * 24], [0, 0]]);
}

#[test]
fn every_rank_scales_by_the_largest_magnitude_on_any() {
    let options = Options::new().parallel_mode(Some(ParallelMode::Row)).bias(false);
    let run = |context: &Context, options, recipe, cols: std::ops::Range<usize>| {
        let layer = Linear::new(context, 96, 8, options).unwrap();
        layer.set_recipe(context, Some(recipe)).unwrap();
        // Under the last rank's scale, the others' values round to zero, and the weights leave out the last's own.
        let x = tensor(context, &[4, 96], |at| if at % 96 < 64 { 1e-3 } else { 1e6 }).narrow(1, cols).unwrap();
        let values: Vec<_> = (0..8 * 96).map(|at| bf16::from_f32(f32::from(at % 96 < 64))).collect();
        weight(&layer).load(&values).unwrap();
        let first = layer.forward(context, &x).unwrap().0.to_f64().unwrap();
        layer.update_scales(context).unwrap();
        let scales: Vec<_> =
            layer.quantizers().iter().flat_map(|(_, it)| it.scale().map(|it| it.to_vec().unwrap())).collect();
        ([first, layer.infer(context, &x).unwrap().to_f64().unwrap()].concat(), scales)
    };
    for recipe in [Recipe::ALL[0], Recipe::ALL[1]] {
        let expected = run(&context(), options.parallel_mode(None), recipe, 0..96);
        assert_eq!(expected.0, [0.0; 64]);
        let found =
            on_ranks(3, |context, ranks| run(&context, options, recipe, 32 * ranks.rank()..32 * ranks.rank() + 32));
        assert!(found.iter().all(|found| *found == expected), "{recipe}: {found:?}");
    }
}

#[test]
fn ranks_start_from_shares_of_the_same_weights_and_keep_their_own_checkpoints() {
    let whole = LayerNormMLP::new(&context().seed(7), 16, 2 * 1152, llama()).unwrap();
    let taken = on_ranks(2, |context, _| {
        let layer = LayerNormMLP::new(&context.seed(7), 16, 2 * 1152, llama().set_parallel_mode(true)).unwrap();
        for ((name, own), (_, whole)) in layer.parameters().into_iter().zip(whole.parameters()) {
            let whole = whole.value().to_vec().unwrap();
            let expected = own.share().map_or(whole.clone(), |share| share.gather(&whole));
            assert!(own.value().to_vec().unwrap() == expected, "{name}");
        }
        (Checkpoint::of(&layer, None).unwrap(), layer)
    });
    taken[1].0.restore_weights(&taken[1].1).unwrap();
    assert_refused(
        taken[0].0.restore_weights(&taken[1].1),
        "it has [0..1152, 2304..3456] of `fc1_weight`, and this rank [1152..2304, 3456..4608]",
    );
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rank.safetensors");
    (0..2).for_each(|_| taken[0].0.save(&path).unwrap());
    assert_refused(taken[1].0.save(&path), "it holds another rank's share");
    Checkpoint::open(&path).unwrap().restore_weights(&taken[0].1).unwrap();
}

#[test]
fn what_cannot_be_shared_out_is_refused() {
    let (parallel, row) =
        (Options::new().set_parallel_mode(true), Options::new().parallel_mode(Some(ParallelMode::Row)));
    assert_refused(LayerNormMLP::new(&context(), 8, 64, parallel), "the context has no ranks");
    on_ranks(3, |context, _| {
        assert_refused(
            LayerNormMLP::new(&context, 8, 64, parallel),
            "2 blocks of 32 in 64 features, too few to give one to each of 3 ranks",
        );
        assert_refused(TransformerLayer::new(&context, 128, 96, 2, parallel), "it has 2 heads of keys and values");
        assert_refused(LayerNormLinear::new(&context, 96, 96, row), "a norm needs whole rows");
        assert_refused(GroupedLinear::new(&context, 2, 96, 96, row), "give each rank its own experts");
    });
    let ranks = tilewright::collective::Connector::new().threads(&vec![context().device().clone(); 2]).unwrap();
    std::thread::scope(|scope| {
        for ranks in ranks {
            scope.spawn(move || {
                let context = Context::among(&ranks).unwrap();
                let (layer, x) =
                    (Linear::new(&context, 64, 8, row).unwrap(), random(&context, &[1 + ranks.rank(), 32], 1));
                assert_refused(
                    layer.infer(&context, &x),
                    "rank 0 asks for the sum of 8 bf16 values, but rank 1 for the sum of 16",
                );
            });
        }
    });
}
