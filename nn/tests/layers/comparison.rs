//! How a layer is judged.
//!
//! The reference runs twice: exactly, and rounding wherever the layer's precision must. The distance between the two is the error
//! that the formats cause. The layer may have twice that in the mean square, and four times the worst in any one value.

use std::collections::BTreeMap;

use tilewright::recipe::{Recipe, Role};
use tilewright::{DType, Tensor, bf16};
use tilewright_nn::{Context, Layer, Module, Options};

use crate::fixtures::{matrix, random, scramble};
use crate::models::Model;
use crate::tape::{Matrix, Node, Precision, Tape};

/// Where nothing is rounded to bf16, sums of up to 256 terms in `f32` are left.
const F32_ERROR: f64 = 256.0 / (1 << 24) as f64;

pub type Named = BTreeMap<String, Matrix>;

/// A function of some inputs and parameters.
pub struct Reference<'a> {
    pub leaves: Named,
    pub options: Options,
    pub meaning: &'a dyn Fn(&Model) -> Node,
}

pub fn values(module: &impl Module) -> Named {
    module.parameters().into_iter().map(|(name, parameter)| (name, matrix(parameter.value()))).collect()
}

pub fn gradients(module: &impl Module) -> Named {
    module.parameters().into_iter().map(|(name, parameter)| (name, matrix(&parameter.gradient().unwrap()))).collect()
}

pub fn precision(recipe: Option<Recipe>) -> Precision {
    match recipe.map(|recipe| recipe.dtype(Role::Gradient)) {
        None => Precision::Bf16,
        Some(DType::E5M2) => Precision::Fp8(2),
        Some(DType::E4M3) => Precision::Fp8(3),
        Some(_) => Precision::Fp4,
    }
}

impl Reference<'_> {
    /// `y`, and each leaf's gradient. An input is a leaf whose name is one letter, and its gradient is stored in bf16.
    pub fn run(&self, precision: Precision, dy: &Matrix) -> Named {
        let tape = Tape::new(precision);
        let nodes: Vec<Node> = self.leaves.values().map(|value| tape.leaf(value.clone())).collect();
        let seen =
            |(name, node): (&String, &Node)| (name.clone(), if name.len() == 1 { node.stored() } else { node.clone() });
        let leaves = self.leaves.keys().zip(&nodes).map(seen).collect();
        let y = (self.meaning)(&Model { leaves: &leaves, prefix: String::new(), options: self.options });
        let gradients = self.leaves.keys().cloned().zip(y.gradients(dy.clone(), &nodes));
        gradients.chain([("y".to_owned(), (*y.value).clone())]).collect()
    }

    /// What is wrong with these results.
    pub fn faults(&self, recipe: Option<Recipe>, dy: &Matrix, found: &Named) -> Vec<String> {
        let (exact, rounded) = (self.run(Precision::Exact, dy), self.run(precision(recipe), dy));
        assert!(found.keys().eq(exact.keys()), "{:?} for {:?}", found.keys(), exact.keys());
        exact
            .iter()
            .filter_map(|(name, exact)| Some(format!("{name}: {}", fault(&found[name], exact, &rounded[name])?)))
            .collect()
    }

    #[track_caller]
    pub fn assert_matches(&self, recipe: Option<Recipe>, dy: &Matrix, found: &Named) {
        let faults = self.faults(recipe, dy, found);
        let Matrix { rows, cols, .. } = dy;
        assert!(faults.is_empty(), "in {recipe:?} with dy of {rows}x{cols} and {:?}: {faults:#?}", self.options);
    }
}

pub fn fault(found: &Matrix, exact: &Matrix, rounded: &Matrix) -> Option<String> {
    assert_eq!((found.rows, found.cols), (exact.rows, exact.cols));
    let sizes = |values: &mut dyn Iterator<Item = f64>| {
        let (squares, most) = values.fold((0.0, 0.0), |(squares, most), it| (squares + it * it, it.abs().max(most)));
        [(squares / exact.values.len().max(1) as f64).sqrt(), most]
    };
    let errors = |matrix: &Matrix| sizes(&mut matrix.values.iter().zip(&exact.values).map(|(a, b)| a - b));
    let (found, honest, whole) = (errors(found), errors(rounded), sizes(&mut exact.values.iter().copied()));
    let allowed = [0, 1].map(|which| [2.0, 4.0][which] * honest[which] + F32_ERROR * whole[which]);
    let passes = found[0] <= allowed[0] && found[1] <= allowed[1];
    (!passes).then(|| format!("the RMS and the largest error are {found:?}, above {allowed:?}, in values of {whole:?}"))
}

/// Readies a module for the step that is judged. `step` runs both passes.
pub fn prepare<R>(context: &Context, module: &impl Module, recipe: Option<Recipe>, step: impl Fn() -> R) {
    scramble(module);
    module.set_recipe(context, recipe).unwrap();
    // The first step of delayed scaling is current scaling.
    if matches!(recipe, Some(Recipe::Delayed(_))) {
        step();
        module.update_scales(context).unwrap();
    }
    module.clear_gradients();
}

/// Runs `passes`, which gives y and dx, on random values. Returns x, dy and the results.
pub fn trial<M: Module>(
    context: &Context,
    (module, recipe): (&M, Option<Recipe>),
    shapes: [&[usize]; 2],
    passes: impl Fn(&Tensor<bf16>, &Tensor<bf16>) -> [Tensor<bf16>; 2],
) -> (Named, Matrix, Named) {
    let (x, dy) = (random(context, shapes[0], 1), random(context, shapes[1], 2));
    prepare(context, module, recipe, || passes(&x, &dy));
    let [y, dx] = passes(&x, &dy);
    assert_eq!([dx.shape(), y.shape()], shapes);
    let (mut leaves, mut found) = (values(module), gradients(module));
    leaves.insert("x".into(), matrix(&x));
    found.extend([("x".into(), matrix(&dx)), ("y".into(), matrix(&y))]);
    (leaves, matrix(&dy), found)
}

pub fn both_passes(context: &Context, layer: &impl Layer, x: &Tensor<bf16>, dy: &Tensor<bf16>) -> [Tensor<bf16>; 2] {
    let (y, saved) = layer.forward(context, x).unwrap();
    [y, layer.backward(context, saved, dy).unwrap()]
}

#[track_caller]
pub fn assert_layer_matches(
    context: &Context,
    layer: &impl Layer,
    (options, recipe): (Options, Option<Recipe>),
    shapes: [&[usize]; 2],
    meaning: impl Fn(&Model, &Node) -> Node,
) {
    let (leaves, dy, found) = trial(context, (layer, recipe), shapes, |x, dy| both_passes(context, layer, x, dy));
    Reference { leaves, options, meaning: &|model| meaning(model, model.leaf("x")).stored() }
        .assert_matches(recipe, &dy, &found);
}
