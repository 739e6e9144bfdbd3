//! How types are named, and what is said of values that a type cannot hold.

use crate::sandbox::{Sandbox, f32_bytes, npy};

#[test]
fn types_have_their_usual_spellings() {
    let sandbox = Sandbox::new();
    for (own, spellings) in [
        ("bf16", "BF16 bfloat16 torch.bfloat16"),
        ("f16", "F16 float16 fp16 half np.float16"),
        ("f32", "float32 FP32 torch.float"),
        ("e4m3", "float8_e4m3fn F8_E4M3 torch.float8_e4m3fn fp8_e4m3"),
        ("e5m2", "float8_e5m2 F8_E5M2"),
    ] {
        for name in spellings.split(' ') {
            let report =
                sandbox.json(&format!("gemm --shape 1x1x1 --dtype {name} --dtype-b {name} --out-dtype {name}"));
            assert_eq!([&report["dtype"], &report["dtype_b"], &report["out_dtype"]], [own; 3], "{name}");
        }
    }
    assert_eq!(sandbox.json("gemm --shape 1x1x32 --transpose-b --dtype-b Q4_0")["dtype_b"], "q4_0");
    let bench = sandbox.json("bench --suite host --case first-selection --seconds 0 --dtype bfloat16,F8_E4M3-fast");
    assert_eq!([&bench["cases"][0]["dtype"], &bench["cases"][1]["dtype"]], ["bf16", "e4m3-fast"]);
    for name in ["float8_e4m3fnuz", "F8_E5M2FNUZ"] {
        sandbox.assert_fails(&format!("gemm --shape 1x1x1 --dtype {name}"), "another exponent bias");
    }
    sandbox.assert_fails("gemm --shape 1x1x1 --dtype fp8", "e4m3, e5m2");
}

#[test]
fn values_that_underflow_to_zero_get_a_note() {
    let sandbox = Sandbox::new();
    sandbox.write("a.npy", &npy("<f4", "(2, 3)", &f32_bytes(&[1e-5, -1e-5, 1e-9, 0.0, -0.0, 1.0])));
    let notes = |dtype| sandbox.run(&format!("gemm --a a.npy --b eye.npy --dtype {dtype}"), 0).1;
    assert!(notes("e4m3").contains("note: 3 value(s) of a.npy are too small for e4m3, and underflow to zero"));
    assert!(notes("f16").contains("note: 1 value(s) of a.npy are too small for f16"));
    assert!(!notes("bf16").contains("note"));
    sandbox.assert_fails("gemm --shape 1x1x1 --scale-a 1e-50", "too small for f32");
}

#[test]
fn f64_and_integers_are_f32_unless_the_other_operand_has_a_type() {
    let sandbox = Sandbox::new();
    sandbox.write("f.npy", &npy("<f8", "(1, 3)", &[257.0, 0.1, 3.0].map(f64::to_le_bytes).concat()));
    sandbox.write("i.npy", &npy("<i4", "(1, 3)", &[257, -65537, 3].map(i32::to_le_bytes).concat()));
    assert_eq!(sandbox.product("--a f.npy --b eye.npy").1, [257.0, 0.1, 3.0]);
    assert_eq!(sandbox.product("--a i.npy --b eye.npy").1, [257.0, -65537.0, 3.0]);
    assert_eq!(sandbox.json("gemm --a f.npy --b eye.npy --dtype-b bf16")["dtype"], "bf16");
}

#[test]
fn a_check_of_saturated_results_agrees_with_itself() {
    let sandbox = Sandbox::new();
    for flags in ["1000 --out-dtype e4m3", "100000 --out-dtype e5m2", "20000 --out-dtype f16"] {
        let command = format!("gemm --shape 64x64x16 --check --alpha {flags}");
        let worst = &sandbox.json(&command)["check"]["worst"];
        let [found, expected, error, bound] =
            ["found", "expected", "error", "bound"].map(|it| worst[it].as_f64().unwrap());
        assert!(error <= bound && (error - (found - expected).abs()).abs() <= 1e-9 * bound, "{worst}");
        let table = sandbox.run(&command, 0).0;
        assert!(table.contains("within their bounds") && table.contains("exceed the range of the output's"), "{table}");
    }
}
