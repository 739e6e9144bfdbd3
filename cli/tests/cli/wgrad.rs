//! Weight gradients of files and of random data.

use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use crate::sandbox::{Sandbox, array, indices, npy, npy_with, safetensors, tuple};

/// Every axis has another size, so that two cannot be exchanged unnoticed.
const X: [usize; 4] = [2, 7, 9, 6];
const DY: [usize; 4] = [2, 3, 5, 4];
const LAYER: &str = "--filter 3x2 --stride 2x2 --pad 0,1,2,1 --dilation 1x2 --groups 2";

/// Whole numbers from -3 to 3.
fn value([n, h, w, c]: [usize; 4]) -> f32 {
    ((n * 131 + h * 31 + w * 17 + c * 5 + h * c) % 257 % 7) as f32 - 3.0
}

/// `LAYER`'s gradient by its definition, since `--check` would share a misread flag or file.
fn gradient() -> (Vec<u64>, Vec<f32>) {
    let element = |[k, r, s, c]: [usize; 4]| {
        let term = |[n, p, q, _]: [usize; 4]| {
            let (h, w) = (2 * p + r, (2 * q + 2 * s).checked_sub(2)?);
            (h < X[1] && w < X[2]).then(|| value([n, h, w, k / 2 * 3 + c]) * value([n, p, q, k]))
        };
        indices([DY[0], DY[1], DY[2], 1]).filter_map(term).sum()
    };
    array([4, 3, 2, 3], element)
}

/// A sandbox with `x.npy` and `dy.npy`, whose axes are these of N, H, W and C.
fn layer(axes: [usize; 4]) -> Sandbox {
    let sandbox = Sandbox::new();
    let places = [0, 1, 2, 3].map(|axis| axes.iter().position(|&it| it == axis).unwrap());
    for (name, nhwc) in [("x.npy", X), ("dy.npy", DY)] {
        sandbox.save(name, axes.map(|axis| nhwc[axis]), |at| value(places.map(|place| at[place])));
    }
    sandbox
}

fn wgrad(sandbox: &Sandbox, flags: &str) -> (Vec<u64>, Vec<f32>) {
    sandbox.run(&format!("wgrad {flags} --check -o dw.npy"), 0);
    sandbox.array("dw.npy")
}

#[test]
fn files_have_the_layouts_axes_and_the_gradient_always_has_its_own() {
    for (layout, axes) in [("nhwc", [0, 1, 2, 3]), ("chwn", [3, 1, 2, 0]), ("NCHW", [0, 3, 1, 2])] {
        for dtype in ["", "--dtype f16", "--dtype e4m3"] {
            let flags = format!("--x x.npy --dy dy.npy {LAYER} --layout {layout} {dtype}");
            assert_eq!(wgrad(&layer(axes), &flags), gradient(), "{flags}");
        }
    }
}

#[test]
fn every_precision_gives_the_gradient() {
    let sandbox = layer([0, 1, 2, 3]);
    for precision in ["tf32", "bf16 --portable", "e5m2 --out-dtype bf16", "e4m3 --dtype-b e5m2 --fast --split 2"] {
        let flags = format!("--x x.npy --dy dy.npy {LAYER} --dtype {precision}");
        assert_eq!(wgrad(&sandbox, &flags), gradient(), "{flags}");
    }
}

#[test]
fn a_big_endian_file_in_fortran_order_pairs_with_one_of_integers() {
    let sandbox = Sandbox::new();
    let by_columns = indices([X[3], X[2], X[1], X[0]]).map(|[c, w, h, n]| f64::from(value([n, h, w, c])));
    let by_columns: Vec<_> = by_columns.flat_map(f64::to_be_bytes).collect();
    let header = format!("{{'descr': '>f8', 'fortran_order': True, 'shape': {}}}", tuple(&X));
    sandbox.write("x.npy", &npy_with(2, &header, &by_columns));
    sandbox.write("dy.npy", &npy("|i1", &tuple(&DY), &indices(DY).map(|at| value(at) as i8 as u8).collect::<Vec<_>>()));
    assert_eq!(wgrad(&sandbox, &format!("--x x.npy --dy dy.npy {LAYER}")), gradient());
}

#[test]
fn fp8_safetensors_keep_their_types_and_take_scales() {
    let sandbox = Sandbox::new();
    // 1 and 2 in e4m3; 3 and 4 in e5m2.
    let tensors = [("conv.x", Dtype::F8_E4M3, &[0x38, 0x40]), ("conv.dy", Dtype::F8_E5M2, &[0x42, 0x44])];
    sandbox.write(
        "m.safetensors",
        &safetensors(&tensors.map(|(name, dtype, data)| (name, dtype, [1, 1, 2, 1], &data[..]))),
    );
    let files = "--x m.safetensors:conv.x --dy m.safetensors:conv.dy --filter 1";
    assert_eq!(wgrad(&sandbox, &format!("{files} --scale-a -2 --scale-b 0.25")).1, [-5.5]);
    let report = sandbox.json(&format!("wgrad {files} --out-dtype bf16 -o dw.safetensors:grad"));
    assert_eq!([&report["dtype"], &report["dtype_b"]], ["e4m3", "e5m2"]);
    let bytes = sandbox.read("dw.safetensors");
    let tensor = SafeTensors::deserialize(&bytes).unwrap().tensor("grad").unwrap();
    assert_eq!((tensor.dtype(), tensor.shape(), tensor.data()), (Dtype::BF16, &[1; 4][..], &11f32.to_le_bytes()[2..]));
}

#[test]
fn a_gradient_is_added_to_the_file_that_it_replaces() {
    let (sandbox, flags) = (layer([0, 1, 2, 3]), format!("--x x.npy --dy dy.npy {LAYER} --dtype bf16"));
    let thrice: Vec<_> = wgrad(&sandbox, &flags).1.iter().map(|value| 3.0 * value).collect();
    assert_ne!(thrice, [0.0; 72]);
    assert_eq!(wgrad(&sandbox, &format!("{flags} --c dw.npy --scale-b 2")).1, thrice);
}

#[test]
fn random_data_is_checked_and_follows_its_seed() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("wgrad --shape 2x9x8x3x5 --filter 3 --pad 1x2 --stride 2,1 --layout nchw --check");
    let expected = json!({
        "x": [2, 3, 9, 8], "dy": [2, 5, 5, 10], "dw": [5, 3, 3, 3], "layout": "nchw", "filter": [3, 3],
        "stride": [2, 1], "pad": [1, 1, 2, 2], "dilation": [1, 1], "groups": 1, "dtype": "bf16",
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&report[key], value, "{key}"));
    assert_eq!((&report["check"]["passed"], &report["check"]["checked"]), (&true.into(), &135.into()));
    let [first, again, other] =
        [1, 1, 2].map(|seed| wgrad(&sandbox, &format!("--shape 1x4x4x2x2 --filter 2 --seed {seed}")));
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
fn without_a_file_each_filter_is_printed_as_a_row() {
    let text = layer([0, 1, 2, 3]).run(&format!("wgrad --x x.npy --dy dy.npy {LAYER}"), 0).0;
    let rows = text.lines().skip_while(|line| !line.starts_with("DW"));
    let printed: Vec<f32> = rows.flat_map(str::split_whitespace).filter_map(|word| word.parse().ok()).collect();
    assert_eq!(printed, gradient().1.chunks(18).flat_map(|filter| filter[..6].to_vec()).collect::<Vec<_>>(), "{text}");
}

#[test]
fn empty_tensors_give_zeros_or_nothing() {
    let sandbox = Sandbox::new();
    assert_eq!(wgrad(&sandbox, "--shape 0x4x4x2x3 --filter 2"), (vec![3, 2, 2, 2], vec![0.0; 24]));
    for (shape, expected) in [("1x4x4x0x3", [3, 2, 2, 0]), ("1x4x4x2x0", [0, 2, 2, 2])] {
        assert_eq!(wgrad(&sandbox, &format!("--shape {shape} --filter 2")), (expected.into(), vec![]));
        assert!(sandbox.run(&format!("wgrad --shape {shape} --filter 2"), 0).0.contains(&format!("DW{expected:?}")));
    }
}
