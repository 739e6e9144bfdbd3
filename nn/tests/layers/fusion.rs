//! Fused kernels against the same steps apart.

use tilewright::recipe::{Copies, Prelude, Quantizer, Recipe, Role, RowGroups, ScaledGemm};
use tilewright::testing::FamilyTest;
use tilewright::{Gemm, Tensor, bf16};
use tilewright_dsl::GemmFamily;

use tilewright_kernels::mlp::{FusedGelu, FusedGeluGradient};
use tilewright_nn::launch::swiglu;
use tilewright_nn::launch::tokens::HeadLoss;
use tilewright_nn::{Layer, LayerNorm, LayerNormLinear, Linear, Module, Options, Tokens};

use crate::comparison::{Reference, both_passes};
use crate::fixtures::{context, dense, gradient_bytes, ids, matrix, on_both_paths, random, scramble, tensor, weight};
use crate::models::{self, Model};
use crate::tape::Matrix;

#[test]
fn every_variant_with_gelu_matches_its_reference() {
    FamilyTest::of::<FusedGelu>().run();
}

#[test]
fn every_variant_with_gelus_slope_matches_its_reference() {
    FamilyTest::of::<FusedGeluGradient>().finite().run();
}

#[test]
fn gelus_slope_has_the_same_bits_in_place_and_from_unaligned_values() {
    let context = context();
    let (dy, weight, before) =
        (random(&context, &[150, 16], 1), random(&context, &[16, 200], 2), random(&context, &[150, 201], 3));
    let unaligned = before.narrow(1, 1..).unwrap();
    for variant in
        FusedGeluGradient::variants().iter().filter(|variant| context.device().description().runs(variant.tile.arch))
    {
        let product = Gemm::new(&dy, &weight).variant(variant.name);
        let in_place = dense(&unaligned);
        product.family::<FusedGeluGradient>((&in_place,)).run_into(&in_place).unwrap();
        let expected = product.family::<FusedGeluGradient>((&unaligned,)).run::<bf16>().unwrap();
        assert!(in_place.to_vec().unwrap() == expected.to_vec().unwrap(), "{}", variant.name);
    }
}

#[test]
fn a_head_with_its_loss_matches_in_chunks_of_any_size() {
    for (ref context, chunk) in on_both_paths([7, 16, 100]) {
        let (x, weight, mut targets) = (random(context, &[37, 8], 1), random(context, &[21, 8], 2), ids(37, 21, 3));
        targets[20] = Tokens::IGNORED;
        let device = context.device();
        let (losses, dx, dw) =
            (device.zeros([37]).unwrap(), device.zeros([37, 8]).unwrap(), device.zeros([21, 8]).unwrap());
        dw.write(&[f32::NAN; 21 * 8]).unwrap();
        let on_device = device.upload(&targets, [37]).unwrap();
        let head =
            HeadLoss { x: &x, weight: &weight, targets: &on_device, losses: &losses, dx: Some(&dx), dw: Some(&dw) };
        head.run_in_chunks(context, chunk).unwrap();
        let meaning = &|model: &Model| {
            models::cross_entropy(&model.leaf("x").times(model.leaf("weight"), true).with_stored_gradient(), &targets)
        };
        let leaves = [("x".into(), matrix(&x)), ("weight".into(), matrix(&weight))].into();
        let found = [("x", matrix(&dx)), ("weight", matrix(&dw)), ("y", matrix(&losses.reshape([37, 1]).unwrap()))];
        let found = found.map(|(name, it)| (name.to_owned(), it)).into();
        Reference { leaves, options: Options::new(), meaning }.assert_matches(
            None,
            &Matrix::of(37, 1, |_, _| 1.0),
            &found,
        );
    }
}

#[test]
fn a_norm_inside_the_cast_gives_the_bits_of_two_layers() {
    for (ref context, recipe) in on_both_paths(Recipe::ALL) {
        let options = Options::new().zero_centered_gamma(true);
        let fused = LayerNormLinear::new(context, 133, 24, options).unwrap();
        let (norm, linear) =
            (LayerNorm::new(context, 133, options).unwrap(), Linear::new(context, 133, 24, options).unwrap());
        scramble(&fused);
        for ((_, from), (_, to)) in
            fused.parameters().into_iter().zip(norm.parameters().into_iter().chain(linear.parameters()))
        {
            to.value().write(&from.value().to_vec().unwrap()).unwrap();
        }
        fused.set_recipe(context, Some(recipe)).and(linear.set_recipe(context, Some(recipe))).unwrap();
        let (x, dy) = (random(context, &[131, 133], 1), random(context, &[131, 24], 2));
        let found = both_passes(context, &fused, &x, &dy);
        let (middle, saved) = norm.forward(context, &x).unwrap();
        let [y, of_middle] = both_passes(context, &linear, &middle, &dy);
        let expected = [y, norm.backward(context, saved, &of_middle).unwrap()];
        assert!(found.map(|it| it.to_bytes().unwrap()) == expected.map(|it| it.to_bytes().unwrap()), "{recipe}");
        assert!(gradient_bytes(&fused) == [gradient_bytes(&norm), gradient_bytes(&linear)].concat(), "{recipe}");
        let amax = |module: &dyn Module| module.quantizers()[0].1.amax_history().map(|it| it.to_vec().unwrap());
        assert_eq!(amax(&fused), amax(&linear));
    }
}

#[test]
fn swiglu_and_a_gather_inside_the_cast_give_the_bits_of_two_kernels() {
    const ROWS: usize = 270;
    let context = &context();
    for (is_portable, recipe) in [false, true].into_iter().flat_map(|path| Recipe::ALL.map(|recipe| (path, recipe))) {
        let device = context.device();
        // The last rows belong to no group.
        let groups = RowGroups::new(context.stream(), &device.upload(&[131, 0, 130], [3]).unwrap(), ROWS).unwrap();
        let indices: Vec<i32> = ids(ROWS, 22, 1).into_iter().map(|id| id as i32 - 1).collect();
        let weights: Vec<_> = (0..ROWS).map(|row| 0.3 + row as f32 / 100.0).collect();
        let (on_device, weights) = (device.upload(&indices, [ROWS]).unwrap(), device.upload(&weights, [ROWS]).unwrap());
        for (cols, groups) in [(136, None), (136, Some(&groups)), (13, None)] {
            let cast = |prelude: Prelude<'_>, x: &Tensor<bf16>| {
                let quantizer = Quantizer::grouped(device, recipe, Role::Input, groups.map(|_| 3)).unwrap();
                let quantizer = quantizer.by_rows(groups).portable(is_portable).zeroing_padding(true);
                let copies = quantizer.allocate(&[ROWS, cols], Copies::Both).unwrap();
                quantizer.quantize_after(prelude, x.as_any(), &copies).unwrap();
                let buffers = [copies.rowwise(), copies.columnwise()].into_iter().flatten().flat_map(|it| it.tensors());
                buffers.map(|it| it.to_bytes().unwrap()).collect::<Vec<_>>()
            };
            let halves = swiglu::halves(&random(context, &[ROWS, 2 * cols], 2)).unwrap();
            let weights = groups.and(Some(&weights));
            let (fused, apart) =
                (Prelude::SwiGlu { values: &halves[1], weights }, swiglu::forward(context, &halves, weights));
            assert!(cast(fused, &halves[0]) == cast(Prelude::None, &apart.unwrap()), "SwiGLU, {recipe}, {cols}");

            // The indices -1 and 20 name no row.
            let table = random(context, &[20, cols], 3);
            let values = table.to_f64().unwrap();
            let row = |index: i32| values.chunks(cols).nth(index as usize);
            let gathered =
                tensor(context, &[ROWS, cols], |at| row(indices[at / cols]).map_or(0.0, |row| row[at % cols]));
            assert!(cast(Prelude::Gather(&on_device), &table) == cast(Prelude::None, &gathered), "{recipe}, {cols}");
        }
    }
}

#[test]
fn a_linear_layer_is_the_recipes_three_products() {
    let context = context();
    for recipe in Recipe::ALL {
        let layer = Linear::new(&context, 136, 40, Options::new().bias(false)).unwrap();
        layer.set_recipe(&context, Some(recipe)).unwrap();
        let (x, dy) = (random(&context, &[48, 136], 1), random(&context, &[48, 40], 2));
        let [y, dx] = both_passes(&context, &layer, &x, &dy);
        let quantize = |tensor: &Tensor<bf16>, role| {
            Quantizer::new(context.device(), recipe, role).unwrap().quantize(tensor, Copies::Both).unwrap()
        };
        let x = quantize(&x, Role::Input);
        let w = quantize(weight(&layer).value(), Role::Weight);
        let dy = quantize(&dy, Role::Gradient);
        let pairs = [(x.rowwise(), w.rowwise()), (dy.rowwise(), w.columnwise()), (dy.columnwise(), x.columnwise())];
        let product = |pass: usize| {
            let accumulation = recipe.accumulation(tilewright::recipe::Pass::ALL[pass]);
            ScaledGemm::new(pairs[pass].0.unwrap(), pairs[pass].1.unwrap()).accumulation(accumulation)
        };
        let expected = [0, 1].map(|pass| product(pass).run::<bf16>().unwrap().to_vec().unwrap());
        assert!([y, dx].map(|it| it.to_vec().unwrap()) == expected, "{recipe}");
        assert!(gradient_bytes(&layer) == [product(2).run::<f32>().unwrap().to_bytes().unwrap()], "{recipe}");
    }
}
