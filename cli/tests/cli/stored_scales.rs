//! The scales that checkpoints store beside 8-bit tensors, against references computed here.

use safetensors::Dtype;
use serde_json::json;

use crate::sandbox::{Sandbox, f32_bytes, npy, safetensors};

/// Both sides of a weight end in a ragged block.
const N: usize = 130;
const K: usize = 260;
const M: usize = 3;

/// An e4m3 tensor of small integers and its scales, which are powers of two, so that every sum is exact.
struct Scaled {
    shape: Vec<usize>,
    scale_shape: Vec<usize>,
    /// The elements along each axis that share a scale.
    spans: Vec<usize>,
}

fn pick(index: usize) -> usize {
    (index * index * 31 + index * 17 + 5) % 1009 % 5
}

fn scale(index: usize) -> f32 {
    [0.5, 2.0, 0.25, 1.0, 4.0][index % 5]
}

impl Scaled {
    fn new(shape: &[usize], scale_shape: &[usize], spans: &[usize]) -> Self {
        Self { shape: shape.into(), scale_shape: scale_shape.into(), spans: spans.into() }
    }

    fn value(&self, at: &[usize]) -> f32 {
        let (mut element, mut of_scale) = (0, 0);
        for ((&index, &len), &span) in at.iter().zip(&self.shape).zip(&self.spans) {
            element = element * len + index;
            of_scale = of_scale * len.div_ceil(span) + index / span;
        }
        [-2.0, -1.0, 0.0, 1.0, 2.0][pick(element)] * scale(of_scale)
    }

    fn elements(&self) -> Vec<u8> {
        (0..self.shape.iter().product()).map(|index| [0xC0, 0xB8, 0, 0x38, 0x40][pick(index)]).collect()
    }

    fn scales(&self) -> Vec<u8> {
        f32_bytes(&(0..self.scale_shape.iter().product()).map(scale).collect::<Vec<_>>())
    }

    /// Saves the tensor in `file` as `l.weight`, with its scales.
    fn save(&self, sandbox: &Sandbox, file: &str) {
        let name = if self.spans.contains(&128) { "l.weight_scale_inv" } else { "l.weight_scale" };
        let weight = ("l.weight", Dtype::F8_E4M3, &self.shape[..], &self.elements()[..]);
        sandbox.write(file, &safetensors(&[weight, (name, Dtype::F32, &self.scale_shape[..], &self.scales()[..])]));
    }
}

fn product([m, n, k]: [usize; 3], term: impl Fn(usize, usize, usize) -> f32) -> Vec<f32> {
    (0..m * n).map(|at| (0..k).map(|inner| term(at / n, at % n, inner)).sum()).collect()
}

/// W\[N, K\] with each kind of scale.
fn weights() -> [Scaled; 6] {
    let weight = |scale_shape: &[usize], spans: [usize; 2]| Scaled::new(&[N, K], scale_shape, &spans);
    [
        weight(&[], [N, K]),
        weight(&[N, 1], [1, K]),
        weight(&[N], [1, K]),
        weight(&[1, K], [N, 1]),
        weight(&[2, 3], [128, 128]),
        weight(&[N, 3], [1, 128]),
    ]
}

const FILES: &str = "--a a.safetensors:l.weight --b b.safetensors:l.weight";

#[test]
fn every_kind_of_scale_is_applied_to_b_transposed_or_not() {
    let sandbox = Sandbox::new();
    let (x, dy) = (Scaled::new(&[M, K], &[M, 1], &[1, K]), Scaled::new(&[M, N], &[1], &[M, N]));
    for w in weights() {
        w.save(&sandbox, "b.safetensors");
        x.save(&sandbox, "a.safetensors");
        let y = product([M, N, K], |m, n, k| x.value(&[m, k]) * w.value(&[n, k]));
        for flags in ["", "--dtype bf16"] {
            assert_eq!(sandbox.product(&format!("{FILES} --transpose-b {flags}")).1, y, "{:?} {flags}", w.scale_shape);
        }
        dy.save(&sandbox, "a.safetensors");
        let dx = product([M, K, N], |m, k, n| dy.value(&[m, n]) * w.value(&[n, k]));
        assert_eq!(sandbox.product(FILES).1, dx, "{:?}", w.scale_shape);
    }
}

#[test]
fn every_kind_of_scale_is_applied_to_a_transposed_or_not() {
    let sandbox = Sandbox::new();
    let (x, dy) = (Scaled::new(&[K, M], &[3, M], &[128, 1]), Scaled::new(&[N, M], &[M], &[N, 1]));
    for w in weights() {
        w.save(&sandbox, "a.safetensors");
        x.save(&sandbox, "b.safetensors");
        let y = product([N, M, K], |n, m, k| w.value(&[n, k]) * x.value(&[k, m]));
        assert_eq!(sandbox.product(FILES).1, y, "{:?}", w.scale_shape);
        dy.save(&sandbox, "b.safetensors");
        let dx = product([K, M, N], |k, m, n| w.value(&[n, k]) * dy.value(&[n, m]));
        assert_eq!(sandbox.product(&format!("{FILES} --transpose-a")).1, dx, "{:?}", w.scale_shape);
    }
}

#[test]
fn a_scaled_weight_is_noted_and_follows_the_type_of_the_input() {
    let (sandbox, w) = (Sandbox::new(), Scaled::new(&[N, K], &[2, 3], &[128, 128]));
    w.save(&sandbox, "b.safetensors");
    sandbox.write("ones.npy", &npy("<f4", &format!("(1, {K})"), &f32_bytes(&[1.0; K])));
    let (files, sums) =
        ("--a ones.npy --b b.safetensors:l.weight --transpose-b", product([1, N, K], |_, n, k| w.value(&[n, k])));
    for (flags, dtype) in
        [("", "f32"), ("--dtype e4m3", "e4m3"), ("--dtype e4m3 --portable", "e4m3"), ("--recipe block", "f32")]
    {
        let (table, notes) = sandbox.run(&format!("gemm {files} {flags} --check -o d.npy"), 0);
        assert!(table.contains(&format!("B[{K}, {N}] {dtype}")), "{table}");
        assert!(
            notes.contains("b.safetensors:l.weight is scaled by `l.weight_scale_inv` (one for each block)"),
            "{notes}"
        );
        assert_eq!(sandbox.array("d.npy").1, sums, "{flags}");
    }
}

#[test]
fn experts_take_their_scales_in_every_pass() {
    let (sandbox, group) = (Sandbox::new(), |row: usize| usize::from(row > 0));
    let run = |flags: &str| {
        sandbox.run(&format!("grouped --sizes 1,2 --pass {flags} --check -o d.npy"), 0);
        sandbox.array("d.npy").1
    };
    let (x, dy) = (Scaled::new(&[M, K], &[M, 1], &[1, K]), Scaled::new(&[M, N], &[], &[M, N]));
    x.save(&sandbox, "x.safetensors");
    dy.save(&sandbox, "dy.safetensors");
    let [of_x, of_dy, of_w] = ["x", "dy", "w"].map(|name| format!("--{name} {name}.safetensors:l.weight"));
    for (scale_shape, spans) in [(&[2][..], [1, N, K]), (&[2, N], [1, 1, K]), (&[2, 2, 3], [1, 128, 128])] {
        let w = Scaled::new(&[2, N, K], scale_shape, &spans);
        w.save(&sandbox, "w.safetensors");
        let y = product([M, N, K], |t, n, k| x.value(&[t, k]) * w.value(&[group(t), n, k]));
        let dx = product([M, K, N], |t, k, n| dy.value(&[t, n]) * w.value(&[group(t), n, k]));
        assert_eq!(run(&format!("forward {of_x} {of_w}")), y, "{scale_shape:?}");
        assert_eq!(run(&format!("dgrad {of_dy} {of_w}")), dx, "{scale_shape:?}");
        assert_eq!(run(&format!("forward --x dy.safetensors:l.weight {of_w} --transpose-w")), dx, "{scale_shape:?}");
    }
    let term = |row: usize, k, t| if group(t) == row / N { dy.value(&[t, row % N]) * x.value(&[t, k]) } else { 0.0 };
    assert_eq!(run(&format!("wgrad {of_dy} {of_x}")), product([2 * N, K, M], term));
}

#[test]
fn batches_convolutions_and_options_take_scales_too() {
    let sandbox = Sandbox::new();
    let batch = Scaled::new(&[2, 1, 3], &[2], &[1, 1, 3]);
    batch.save(&sandbox, "a.safetensors");
    let twice: Vec<_> = (0..6).map(|at| 2.0 * batch.value(&[at / 3, 0, at % 3])).collect();
    assert_eq!(sandbox.product("--a a.safetensors:l.weight --b eye.npy --c a.safetensors:l.weight").1, twice);

    let images = Scaled::new(&[1, 1, 9, 1], &[1], &[1, 1, 9, 1]);
    images.save(&sandbox, "x.safetensors");
    sandbox.run("wgrad --x x.safetensors:l.weight --dy x.safetensors:l.weight --filter 1 --check -o d.npy", 0);
    assert_eq!(sandbox.array("d.npy").1, product([1, 1, 9], |_, _, at| images.value(&[0, 0, at, 0]).powi(2)));
}

#[test]
fn a_scale_is_found_in_another_shard() {
    let (sandbox, w) = (Sandbox::new(), Scaled::new(&[2, 3], &[2, 1], &[1, 3]));
    let shards = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
    let ([first, second], index) = (shards.map(|it| format!("m/{it}")), "m/model.safetensors.index.json");
    sandbox.write(&first, &safetensors(&[("l.weight", Dtype::F8_E4M3, [2, 3], &w.elements())]));
    sandbox.write(&second, &safetensors(&[("l.weight_scale", Dtype::F32, [2, 1], &w.scales())]));
    let values: Vec<_> = (0..6).map(|at| w.value(&[at / 3, at % 3])).collect();
    let is_scaled = |model: &str| sandbox.product(&format!("--a {model}:l.weight --b eye.npy")).1 == values;
    assert!(is_scaled("m") && is_scaled(&first));
    let map = json!({ "weight_map": { "l.weight": shards[0], "l.weight_scale": shards[1] } });
    sandbox.write(index, map.to_string().as_bytes());
    assert!(is_scaled("m") && is_scaled(&first) && is_scaled(index));
    for missing in [&second, index] {
        std::fs::remove_file(sandbox.path(missing)).unwrap();
        for model in ["m", &first] {
            sandbox.assert_refused(&format!("gemm --a {model}:l.weight --b eye.npy"), &format!("cannot read {second}"));
        }
    }
}

#[test]
fn a_flag_takes_the_place_of_the_stored_scale() {
    let (sandbox, w) = (Sandbox::new(), Scaled::new(&[2, 3], &[2, 1], &[1, 3]));
    w.save(&sandbox, "b.safetensors");
    let files = "--a eye.npy --b b.safetensors:l.weight --transpose-b --dtype e4m3";
    let scaled = |by: [f32; 2]| Vec::from_iter((0..6).map(|at| w.value(&[at % 2, at / 2]) * by[at % 2]));
    assert_eq!(sandbox.product(&format!("{files} --col-scales b.safetensors:l.weight_scale")).1, scaled([1.0; 2]));
    assert_eq!(sandbox.product(&format!("{files} --scale-b 3")).1, scaled([3.0 / scale(0), 3.0 / scale(1)]));
    assert_eq!(sandbox.product(&format!("{files} --alpha 3")).1, scaled([3.0; 2]));
    let (_, notes) = sandbox.run(&format!("gemm {files} --scale-b 3"), 0);
    assert!(notes.contains("`l.weight_scale` is not applied to b.safetensors:l.weight: --scale-b takes"), "{notes}");
}

#[test]
fn a_scale_that_cannot_be_applied_is_an_error() {
    let sandbox = Sandbox::new();
    let (weight, ones) = (("w", Dtype::F8_E4M3, [3, 3], &[0x38; 9][..]), f32_bytes(&[1.0; 3]));
    let by_rows = |name| (name, Dtype::F32, [3, 1], &ones[..]);
    for (tensors, message) in [
        (&[weight, ("w_scale", Dtype::F32, [2, 1], &ones[..8])][..], "`w_scale` has shape [2, 1], which for [3, 3]"),
        (&[weight, ("w_scale", Dtype::U8, [3, 1], &[127; 3])], "`w_scale` holds u8"),
        (&[weight, ("w_scale", Dtype::F8_E8M0, [3, 1], &[127; 3])], "F8_E8M0"),
        (&[weight, by_rows("w_scale"), by_rows("w_scale_inv")], "either could be its scale"),
        (&[weight, by_rows("w_scale"), by_rows("w_scale_2")], "`w_scale_2`"),
        (&[weight, by_rows("w_scale"), by_rows("w_zero_point")], "a zero point cannot be applied"),
        (&[("w", Dtype::U8, [3, 3], &[0; 9]), by_rows("w_scale")], "it holds u8"),
        (&[weight, by_rows("w_scale")], "changes along the reduction axis"),
    ] {
        sandbox.write("m.safetensors", &safetensors(tensors));
        sandbox.assert_refused("gemm --a eye.npy --b m.safetensors:w --dtype e4m3", message);
    }
}
