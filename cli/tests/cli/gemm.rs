//! GEMMs of files and of random data.

use std::io::Write;

use safetensors::{Dtype, SafeTensors};

use crate::sandbox::{Sandbox, f32_bytes, npy, npy_with, safetensors};

const VALUES: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, -6.0];

#[test]
fn random_data_is_checked_and_follows_its_seed() {
    let sandbox = Sandbox::new();
    let report = sandbox.json("gemm --shape 33x70x129 --check");
    assert_eq!((&report["check"]["passed"], &report["check"]["checked"]), (&true.into(), &(33 * 70).into()));
    let [first, again, other] = [1, 1, 2].map(|seed| sandbox.product(&format!("--shape 5x4x9 --seed {seed}")));
    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
fn f32_files_are_rounded_only_when_asked() {
    let (sandbox, values) = (Sandbox::new(), [2049.0, 2049.5, 2051.0, 1.0, 2.0, 3.0]);
    sandbox.write("a.npy", &npy("<f4", "(2, 3)", &f32_bytes(&values)));
    assert_eq!(sandbox.product("--a a.npy --b eye.npy --dtype-b f32").1, values);
    assert_eq!(sandbox.product("--a a.npy --b eye.npy --dtype tf32").1[..3], [2048.0, 2050.0, 2052.0]);
}

#[test]
fn npy_is_read_in_every_type_order_endianness_and_version() {
    let sandbox = Sandbox::new();
    let integers = |bytes: usize| VALUES.iter().flat_map(|&v| (v as i64).to_le_bytes()[..bytes].to_vec()).collect();
    let halves = [0x3C00u16, 0x4000, 0x4200, 0x4400, 0x4500, 0xC600].map(u16::to_le_bytes).concat();
    let doubles = VALUES.map(|value| f64::from(value).to_le_bytes()).concat();
    let floats = [("f2", halves), ("f4", f32_bytes(&VALUES)), ("f8", doubles)];
    let signed = [("i1", integers(1)), ("i2", integers(2)), ("i4", integers(4)), ("i8", integers(8))];
    for (index, (code, little)) in floats.into_iter().chain(signed).enumerate() {
        let elements: Vec<&[u8]> = little.chunks(little.len() / 6).collect();
        let big_by_column: Vec<u8> =
            [0, 3, 1, 4, 2, 5].iter().flat_map(|&at| elements[at].iter().rev().copied()).collect();
        let text = format!("{{'descr': '>{code}', 'fortran_order': True, 'shape': (2L, 3L)}}");
        for file in [npy(&format!("<{code}"), "(2, 3)", &little), npy_with(index as u8 % 3 + 1, &text, &big_by_column)]
        {
            sandbox.write("a.npy", &file);
            assert_eq!(sandbox.product("--a a.npy --b eye.npy --dtype bf16"), (vec![2, 3], VALUES.into()), "{code}");
        }
    }
}

#[test]
fn wide_values_are_rounded_once_with_a_notice() {
    let sandbox = Sandbox::new();
    let above_a_tie = 1.0 + 2f64.powi(-8) + 2f64.powi(-40);
    sandbox.write("f.npy", &npy("<f8", "(1, 3)", &[above_a_tie, 0.0, 0.0].map(f64::to_le_bytes).concat()));
    assert_eq!(sandbox.product("--a f.npy --b eye.npy --dtype bf16").1[0], 1.0 + 2f32.powi(-7));
    sandbox.write("u.npy", &npy("<u8", "(1, 3)", &[(1 << 63) + (1 << 55) + 1, 0, 0].map(u64::to_le_bytes).concat()));
    assert_eq!(sandbox.product("--a u.npy --b eye.npy --dtype bf16").1[0], 2f32.powi(63) + 2f32.powi(56));
    assert!(sandbox.run("gemm --a u.npy --b eye.npy", 0).1.contains("A holds u64, and is rounded to f32"));
    assert!(sandbox.run("gemm --a u.npy --b eye.npy --dtype e4m3", 0).1.contains("1 value(s) of u.npy exceed"));
}

#[test]
fn transposes_say_how_the_files_hold_the_operands() {
    let sandbox = Sandbox::new();
    sandbox.write("a.npy", &npy("<f4", "(2, 3)", &f32_bytes(&VALUES)));
    let product = |flags| sandbox.product(&format!("--a a.npy --b a.npy --dtype f16 {flags}"));
    assert_eq!(product("--transpose-b"), (vec![2, 2], vec![14.0, -4.0, -4.0, 77.0]));
    assert_eq!(product("--transpose-a").1, [17.0, 22.0, -21.0, 22.0, 29.0, -24.0, -21.0, -24.0, 45.0]);
}

#[test]
fn fp8_safetensors_mix_and_scale() {
    let sandbox = Sandbox::new();
    // 1 and 2 in e4m3; 3 and 4 in e5m2.
    let tensors = [("x:0", Dtype::F8_E4M3, [1, 2], &[0x38, 0x40][..]), ("w", Dtype::F8_E5M2, [2, 1], &[0x42, 0x44])];
    sandbox.write("m.safetensors", &safetensors(&tensors));
    let files = "--a m.safetensors:x:0 --b m.safetensors:w";
    assert_eq!(sandbox.product(files).1, [11.0]);
    assert_eq!(sandbox.product(&format!("{files} --dtype e4m3 --fast --scale-a -2 --scale-b 0.25")).1, [-5.5]);
    assert_eq!(sandbox.json("gemm --shape 8x8x32 --dtype e4m3 --dtype-b e5m2 --check")["dtype_b"], "e5m2");
}

#[test]
fn bf16_output_is_kept_in_safetensors_and_widened_in_npy() {
    let sandbox = Sandbox::new();
    sandbox.write("a.safetensors", &safetensors(&[("only", Dtype::F32, [2, 3], &f32_bytes(&VALUES))]));
    let flags = "--a a.safetensors --b eye.npy --dtype bf16 --out-dtype bf16";
    assert_eq!(sandbox.product(flags).1, VALUES);
    sandbox.run(&format!("gemm {flags} -o d.safetensors:y"), 0);
    let bytes = sandbox.read("d.safetensors");
    let tensor = SafeTensors::deserialize(&bytes).unwrap().tensor("y").unwrap();
    let expected = VALUES.map(|value| ((value.to_bits() >> 16) as u16).to_le_bytes()).concat();
    assert_eq!((tensor.dtype(), tensor.shape(), tensor.data()), (Dtype::BF16, &[2, 3][..], &expected[..]));
}

#[test]
fn empty_products_are_written() {
    let sandbox = Sandbox::new();
    sandbox.write("a.npy", &npy("<i4", "(0, 3)", &[]));
    assert_eq!(sandbox.product("--a a.npy --b eye.npy"), (vec![0, 3], vec![]));
    assert_eq!(sandbox.product("--a a.npy --b a.npy --transpose-a"), (vec![3, 3], vec![0.0; 9]));
}

#[test]
#[cfg_attr(not(unix), ignore = "it needs sparse files")]
fn only_the_named_tensor_of_a_huge_file_is_read() {
    let sandbox = Sandbox::new();
    let huge = 1u64 << 36;
    let table = serde_json::json!({
        "small": { "dtype": "I8", "shape": [1, 3], "data_offsets": [0, 3] },
        "huge": { "dtype": "I8", "shape": [1 << 18, 1 << 18], "data_offsets": [3, 3 + huge] },
    })
    .to_string();
    let start = [&(table.len() as u64).to_le_bytes(), table.as_bytes(), &[7, 8, 9]].concat();
    let mut file = std::fs::File::create(sandbox.path("m.safetensors")).unwrap();
    file.write_all(&start).and_then(|()| file.set_len(start.len() as u64 + huge)).unwrap();
    assert_eq!(sandbox.product("--a m.safetensors:small --b eye.npy").1, [7.0, 8.0, 9.0]);
    sandbox.assert_fails("gemm --a m.safetensors:huge --b m.safetensors:huge", "out of memory");
}

#[test]
fn options_apply_in_their_order() {
    let sandbox = Sandbox::new();
    sandbox.write("a.npy", &npy("<f4", "(2, 3)", &f32_bytes(&VALUES)));
    sandbox.write("rows.npy", &npy("|u1", "(2,)", &[1, 2]));
    sandbox.write("bias.npy", &npy("|u1", "(3,)", &[10, 20, 0]));
    let flags = "--a a.npy --b eye.npy --dtype bf16 --row-scales rows.npy --alpha 2 --bias bias.npy --c a.npy --beta -1 \
                 --activation relu --out-scale 0.5 --amax";
    assert_eq!(sandbox.product(flags), (vec![2, 3], vec![5.5, 11.0, 1.5, 11.0, 17.5, 0.0]));
    assert_eq!(sandbox.json(&format!("gemm {flags}"))["amax"], 35.0);
    assert_eq!(sandbox.product(&format!("{flags} --out-dtype e4m3 --swap true")).1[4], 18.0);
    sandbox.assert_fails("gemm --shape 2x3x8 --bias rows.npy", "the bias has shape [2]");
}

#[test]
fn a_third_axis_is_a_batch() {
    let sandbox = Sandbox::new();
    let by_columns = [0, 3, 1, 4, 2, 5].map(|at| VALUES[at]);
    let fortran = npy_with(1, "{'descr': '<f4', 'fortran_order': True, 'shape': (2, 1, 3)}", &f32_bytes(&by_columns));
    for file in [npy("<f4", "(2, 1, 3)", &f32_bytes(&VALUES)), fortran] {
        sandbox.write("a.npy", &file);
        assert_eq!(sandbox.product("--a a.npy --b eye.npy --dtype bf16"), (vec![2, 1, 3], VALUES.into()));
    }
    assert_eq!(sandbox.product("--shape 5x4x300 --batch 3 --split 2").0, [3, 5, 4]);
    assert!(sandbox.run("gemm --shape 5x4x9 --batch 3", 0).0.contains("D[3, 5, 4]"));
}
