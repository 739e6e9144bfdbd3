//! Grouped GEMMs of files, against references computed here, and of random data.

use std::ops::Range;

use safetensors::{Dtype, SafeTensors};

use crate::sandbox::{Sandbox, array, f32_bytes, npy, npy_with, safetensors};

const GROUPS: [Range<usize>; 3] = [0..3, 3..3, 3..133];
const G: usize = 3;
/// Two rows belong to no group.
const T: usize = 135;
const N: usize = 5;
const K: usize = 7;
const FILES: &str = "--sizes 3,0,130 --x x.npy --w w.npy --dy dy.npy";

/// From -3 to 3, which every type holds, so that every sum is exact.
fn small(salt: usize, at: &[usize]) -> f32 {
    (at.iter().fold(salt, |hash, index| (hash * 31 + index * 17 + 5) % 1009) % 7) as f32 - 3.0
}

fn x(t: usize, k: usize) -> f32 {
    small(1, &[t, k])
}

fn w(g: usize, n: usize, k: usize) -> f32 {
    small(2, &[g, n, k])
}

fn dy(t: usize, n: usize) -> f32 {
    small(3, &[t, n])
}

/// What `value` gives for the group of row `t`, or 0 if it has none.
fn in_group(t: usize, value: impl Fn(usize) -> f32) -> f32 {
    GROUPS.iter().position(|rows| rows.contains(&t)).map_or(0.0, value)
}

fn y(g: usize, t: usize, n: usize) -> f32 {
    (0..K).map(|k| x(t, k) * w(g, n, k)).sum()
}

fn dx(g: usize, t: usize, k: usize) -> f32 {
    (0..N).map(|n| dy(t, n) * w(g, n, k)).sum()
}

fn dw(g: usize, n: usize, k: usize) -> f32 {
    GROUPS[g].clone().map(|t| dy(t, n) * x(t, k)).sum()
}

fn db(g: usize, n: usize) -> f32 {
    GROUPS[g].clone().map(|t| dy(t, n)).sum()
}

impl Sandbox {
    fn grouped(&self, arguments: &str) -> (Vec<u64>, Vec<f32>) {
        self.run(&format!("grouped {arguments} --check -o out.npy"), 0);
        self.array("out.npy")
    }
}

fn layer() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.save("x.npy", [T, K], |[t, k]| x(t, k));
    sandbox.save("w.npy", [G, N, K], |[g, n, k]| w(g, n, k));
    sandbox.save("dy.npy", [T, N], |[t, n]| dy(t, n));
    sandbox
}

#[test]
fn each_pass_is_exact_on_small_integers_in_every_type() {
    let sandbox = layer();
    let passes = [
        ("forward", array([T, N], |[t, n]| in_group(t, |g| y(g, t, n)))),
        ("dgrad", array([T, K], |[t, k]| in_group(t, |g| dx(g, t, k)))),
        ("wgrad", array([G, N, K], |[g, n, k]| dw(g, n, k))),
    ];
    let types = ["f32", "tf32", "f16", "bf16", "bf16 --portable", "e4m3", "e4m3 --fast", "e5m2", "e5m2 --dtype-b e4m3"];
    for (pass, expected) in passes {
        for dtype in types {
            assert_eq!(sandbox.grouped(&format!("--pass {pass} {FILES} --dtype {dtype}")), expected, "{pass} {dtype}");
        }
    }
}

#[test]
fn an_unused_file_and_unused_rows_get_notes() {
    let sandbox = layer();
    let (table, notes) = sandbox.run(&format!("grouped --pass forward {FILES}"), 0);
    assert!(table.contains("Y[135, 5] f32 = X[135, 7] f32 x W[3, 5, 7] f32, forward of 3 groups of 0 to 130 rows"));
    assert!(notes.contains("--dy is ignored") && notes.contains("133 of 135 rows; the remaining 2 are zero in Y"));
    let notes = sandbox.run("grouped --pass wgrad --sizes 135 --x x.npy --dy dy.npy --w gone.npy", 0).1;
    assert!(notes.contains("--w is ignored") && !notes.contains("remaining"), "{notes}");
}

#[test]
fn sizes_are_a_list_with_repeats_or_a_file() {
    let sandbox = Sandbox::new();
    sandbox.write("i64.npy", &npy(">i8", "(4,)", &[2i64, 2, 0, 9].map(i64::to_be_bytes).concat()));
    sandbox.write("f32.npy", &npy("<f4", "(4,)", &f32_bytes(&[2.0, 2.0, 0.0, 9.0])));
    sandbox.write("m.safetensors", &safetensors(&[("counts", Dtype::U8, [4], &[2, 2, 0, 9])]));
    for sizes in ["2,2,0,9", "2x2,0,1x9", "[2,2,0,9]", "i64.npy", "f32.npy", "m.safetensors:counts"] {
        let report = sandbox.json(&format!("grouped --pass forward --shape 8x8 --sizes {sizes}"));
        assert_eq!((&report["sizes"], &report["rows"]), (&serde_json::json!([2, 2, 0, 9]), &13.into()), "{sizes}");
    }
}

#[test]
fn random_data_has_the_shape_asked_for_and_follows_its_seed() {
    let sandbox = Sandbox::new();
    for (flags, shape) in [
        ("forward --shape 24x40", &[73, 24][..]),
        ("dgrad --shape 80x24x40", &[80, 40]),
        ("wgrad --shape 24x40 --split 2", &[3, 24, 40]),
        ("forward --masked --shape 24x40", &[3, 70, 24]),
        ("forward --masked --shape 72x24x40 --out-dtype e4m3 --expected-rows 4", &[3, 72, 24]),
    ] {
        assert_eq!(sandbox.grouped(&format!("--sizes 3,0,70 --pass {flags}")).0, shape);
    }
    let seeded = |seed| sandbox.grouped(&format!("--pass forward --sizes 2x3 --shape 4x9 --seed {seed}"));
    assert_eq!(seeded(1), seeded(1));
    assert_ne!(seeded(1), seeded(2));
}

#[test]
fn three_axes_of_x_are_masked_groups() {
    let (sandbox, sizes) = (layer(), [4, 0, 2]);
    sandbox.save("x.npy", [G, 4, K], |[g, r, k]| if r < sizes[g] { x(4 * g + r, k) } else { f32::NAN });
    sandbox.save("rows.npy", [G, 4], |[g, r]| small(4, &[g, r]));
    assert_eq!(
        sandbox.grouped("--pass forward --sizes 4,0,2 --x x.npy --w w.npy --dtype bf16 --row-scales rows.npy"),
        array([G, 4, N], |[g, r, n]| if r < sizes[g] { small(4, &[g, r]) * y(g, 4 * g + r, n) } else { 0.0 })
    );
}

#[test]
fn a_transposed_weight_gives_the_same_results() {
    let sandbox = layer();
    sandbox.save("wt.npy", [G, K, N], |[g, k, n]| w(g, n, k));
    for pass in ["forward", "dgrad", "wgrad"] {
        let plain = format!("--pass {pass} {FILES} --dtype bf16");
        assert_eq!(sandbox.grouped(&plain.replace("w.npy", "wt.npy --transpose-w")), sandbox.grouped(&plain));
    }
}

#[test]
fn forward_scales_then_adds_the_bias_then_activates() {
    let sandbox = layer();
    sandbox.save("rows.npy", [T], |[t]| small(4, &[t]));
    sandbox.save("cols.npy", [G, N], |[g, n]| small(5, &[g, n]));
    sandbox.save("bias.npy", [G, N], |[g, n]| small(6, &[g, n]));
    let options = "--row-scales rows.npy --col-scales cols.npy --bias bias.npy --activation relu";
    let value = |g, t, n| (small(4, &[t]) * small(5, &[g, n]) * y(g, t, n) + small(6, &[g, n])).max(0.0);
    assert_eq!(
        sandbox.grouped(&format!("--pass forward {FILES} --dtype e4m3 {options}")),
        array([T, N], |[t, n]| in_group(t, |g| value(g, t, n)))
    );
}

#[test]
fn scales_follow_the_rows_and_columns_of_each_gradient() {
    let sandbox = layer();
    sandbox.save("groups.npy", [G, 1, 1], |[g, ..]| g as f32 + 2.0);
    sandbox.save("n.npy", [G, N], |[g, n]| small(4, &[g, n]));
    sandbox.save("k.npy", [K], |[k]| k as f32);
    assert_eq!(
        sandbox.grouped(&format!("--pass dgrad {FILES} --dtype bf16 --row-scales groups.npy --col-scales k.npy")),
        array([T, K], |[t, k]| in_group(t, |g| (g as f32 + 2.0) * k as f32 * dx(g, t, k)))
    );
    assert_eq!(
        sandbox.grouped(&format!("--pass wgrad {FILES} --dtype bf16 --row-scales n.npy --col-scales k.npy")),
        array([G, N, K], |[g, n, k]| small(4, &[g, n]) * k as f32 * dw(g, n, k))
    );
}

#[test]
fn wgrad_writes_the_gradient_of_the_bias_and_adds_to_existing_ones() {
    let sandbox = layer();
    let flags = format!("--pass wgrad {FILES} --dtype bf16 --scale-a 2 --scale-b -0.25 --bias-gradient db.npy");
    assert_eq!(sandbox.grouped(&flags), array([G, N, K], |[g, n, k]| -0.5 * dw(g, n, k)));
    assert_eq!(sandbox.array("db.npy"), array([G, N], |[g, n]| 2.0 * db(g, n)));

    let fortran = |shape: &str, values: &[f32]| {
        npy_with(1, &format!("{{'descr': '<f4', 'fortran_order': True, 'shape': {shape}}}"), &f32_bytes(values))
    };
    sandbox.write("out.npy", &fortran("(3, 5, 7)", &array([K, N, G], |[k, n, g]| w(g, n, k)).1));
    sandbox.write("db.npy", &fortran("(3, 5)", &array([N, G], |[n, g]| w(g, n, 0)).1));
    let added = sandbox.grouped(&format!("{flags} --c out.npy --c-bias db.npy"));
    assert_eq!(added, array([G, N, K], |[g, n, k]| w(g, n, k) - 0.5 * dw(g, n, k)));
    assert_eq!(sandbox.array("db.npy"), array([G, N], |[g, n]| w(g, n, 0) + 2.0 * db(g, n)));
}

#[test]
fn no_rows_give_empty_results_and_zero_gradients() {
    let sandbox = layer();
    sandbox.save("x.npy", [0, K], |_| 0.0);
    sandbox.save("dy.npy", [0, N], |_| 0.0);
    for dtype in ["bf16", "e4m3", "f32"] {
        let run =
            |pass| sandbox.grouped(&format!("--sizes 3x0 --x x.npy --w w.npy --dy dy.npy --dtype {dtype} {pass}"));
        assert_eq!(run("--pass forward"), array([0, N], |_| 0.0));
        assert_eq!(run("--pass dgrad"), array([0, K], |_| 0.0));
        assert_eq!(run("--pass wgrad --bias-gradient db.npy"), array([G, N, K], |_| 0.0));
        assert_eq!(sandbox.array("db.npy"), array([G, N], |_| 0.0));
    }
    assert_eq!(sandbox.grouped("--pass forward --masked --sizes 0,0 --shape 4x4").0, [2, 0, 4]);
    assert_eq!(sandbox.grouped("--pass forward --sizes 1,2 --shape 4x0"), array([3, 4], |_| 0.0));
}

#[test]
fn the_variant_and_the_type_of_the_output_are_those_asked_for() {
    let (sandbox, product) = (Sandbox::new(), "--pass forward --sizes 3,0,9 --shape 16x32 --out-dtype bf16");
    let ranked = sandbox.json(&format!("explain {product}"));
    let last = ranked["candidates"].as_array().unwrap().last().unwrap()["variant"].as_str().unwrap();
    let report = sandbox.json(&format!("grouped {product} --variant {last} --check -o y.safetensors:y"));
    assert_eq!((&report["variant"], &report["check"]["checked"]), (&last.into(), &(12 * 16).into()));
    let bytes = sandbox.read("y.safetensors");
    let tensor = SafeTensors::deserialize(&bytes).unwrap().tensor("y").unwrap();
    assert_eq!((tensor.dtype(), tensor.shape()), (Dtype::BF16, &[12, 16][..]));
}
