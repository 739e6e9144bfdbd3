//! What `grouped` refuses before anything runs.

use crate::sandbox::{Sandbox, f32_bytes, npy};

const FORWARD: &str = "grouped --pass forward --x x.npy --w w.npy --dtype bf16";
const WGRAD: &str = "grouped --pass wgrad --x x.npy --dy dy.npy --dtype bf16 --sizes 1,2";

/// T = 6, G = 2, N = 4 and K = 3.
fn layer() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, shape, len) in
        [("x", "(6, 3)", 18), ("w", "(2, 4, 3)", 24), ("dy", "(6, 4)", 24), ("wt", "(2, 3, 4)", 24)]
    {
        sandbox.write(&format!("{name}.npy"), &npy("|i1", shape, &vec![1; len]));
    }
    sandbox
}

#[test]
fn bad_sizes_are_refused_with_their_numbers() {
    let sandbox = layer();
    sandbox.write("negative.npy", &npy("|i1", "(2,)", &[1, -7i8 as u8]));
    sandbox.write("fraction.npy", &npy("<f4", "(2,)", &f32_bytes(&[1.0, 2.5])));
    sandbox.write("nan.npy", &npy("<f4", "(2,)", &f32_bytes(&[f32::NAN, 1.0])));
    sandbox.write("wide.npy", &npy("<u8", "(2,)", &[1, 1 << 32].map(u64::to_le_bytes).concat()));
    sandbox.write("none.npy", &npy("<i4", "(0,)", &[]));
    sandbox.write("mask.npy", &npy("|b1", "(2,)", &[1, 0]));
    for (sizes, expected) in [
        ("-1,3", "group 0 has -1 rows, and a size cannot be negative"),
        ("1,2.5", "`2.5` is neither a whole number"),
        ("1,,2", "`` is neither"),
        ("0x10", "`0x10` is neither"),
        ("3,4", "sum to 7 rows, but there are only T = 6"),
        ("1,1,1", "W is [G, N, K] = [2, 4, 3], so G = 2, but --sizes has 3"),
        ("1,4294967297", "group 1 has 4294967297 rows, and at most 2147483647"),
        ("2x2147483647", "sum to 4294967294 rows"),
        ("negative.npy", "group 1 has -7 rows"),
        ("fraction.npy", "group 1 has 2.5 rows, which is not a whole number"),
        ("nan.npy", "group 0 has NaN rows"),
        ("wide.npy", "group 1 has 4294967296 rows"),
        ("none.npy", "at least one group"),
        ("mask.npy", "holds bool"),
        ("x.npy", "has shape [6, 3], and a list of sizes has one axis"),
        ("gone.npy", "cannot read gone.npy"),
    ] {
        sandbox.assert_refused(&format!("{FORWARD} --sizes {sizes}"), expected);
    }
    sandbox
        .assert_refused("grouped --pass dgrad --sizes 5,5 --shape 9x8x8", "sum to 10 rows, but there are only T = 9");
    let masked = "grouped --pass forward --x w.npy --w w.npy --sizes 4,5";
    sandbox.assert_refused(masked, "gives group 1 5 rows, but each has only R = 4");
}

#[test]
fn absurd_problems_are_refused_at_once() {
    let sandbox = Sandbox::new();
    for (flags, expected) in [
        ("--sizes 99999999999999x1 --shape 8x8", "99999999999999 groups, and at most 65535"),
        ("--sizes 65535x1,1 --shape 8x8", "65536 groups"),
        ("--sizes 65535x2147483647 --shape 8x8", "out of memory"),
        ("--sizes 0 --shape 18446744073709551615x18446744073709551615", "out of memory"),
        ("--sizes 2x8192 --shape 8192x8192 --device sim", "TILEWRIGHT_SIM_UNLIMITED=1"),
        ("--sizes 65535x1 --shape 1x2048 --device sim", "padded to whole tiles"),
    ] {
        for pass in ["forward", "forward --masked", "dgrad", "wgrad"] {
            sandbox.assert_refused(&format!("grouped --pass {pass} {flags}"), expected);
        }
    }
}

#[test]
fn mismatched_operands_are_named_with_their_axes() {
    let sandbox = layer();
    for (flags, expected) in [
        ("forward --x x.npy --dy dy.npy", "--pass forward takes both --x and --w, or --shape"),
        ("forward --x x.npy --w wt.npy", "so K is both 3 and 4; they would fit with --transpose-w"),
        ("dgrad --dy dy.npy --w w.npy --transpose-w", "so N is both 4 and 3; they would fit without --transpose-w"),
        ("wgrad --dy dy.npy --x eye.npy", "DY is [T, N] = [6, 4] and X is [T, K] = [3, 3], so T is both 6 and 3"),
        ("forward --x x.npy --w eye.npy", "W has shape [3, 3], but must be [G, N, K]"),
        ("forward --x x.npy --w w.npy --masked", "X has shape [6, 3], but must be [G, R, K]"),
        ("wgrad --dy dy.npy --x w.npy", "X has shape [2, 4, 3], but must be [T, K]"),
        ("dgrad --shape 8x8 --dtype-b f16", "DY is bf16 and W is f16"),
    ] {
        sandbox.assert_refused(&format!("grouped --sizes 1,2 --pass {flags}"), expected);
    }
    sandbox.assert_fails("grouped --sizes 1,2 --shape 8x8", "--pass");
    sandbox.assert_fails("grouped --pass wgrad --shape 8x8", "--sizes");
}

#[test]
fn options_must_suit_the_pass_and_the_shapes() {
    let sandbox = layer();
    for (flags, expected) in [
        ("--c w.npy", "--c is for wgrad, not forward"),
        ("--bias-gradient db.npy", "--bias-gradient is for wgrad"),
        ("--bias eye.npy", "has shape [3, 3], but must be [2, 4]"),
        ("--col-scales eye.npy", "--col-scales has shape [3, 3], but must be [N] = [4], [G, N] = [2, 4], or"),
        ("--fast", "--fast is for e4m3, e5m2 and quantised weights"),
        ("--variant nonesuch", "nonesuch"),
    ] {
        sandbox.assert_refused(&format!("{FORWARD} --sizes 1,2 {flags}"), expected);
    }
    for (flags, expected) in [
        ("--masked", "--masked is for the forward pass"),
        ("--bias eye.npy", "wgrad adds no --bias"),
        ("--c wt.npy", "--c has shape [2, 3, 4], but the gradient that it adds to is [2, 4, 3]"),
        ("--c w.npy --out-dtype e4m3", "--c needs an --out-dtype of f32, f16 or bf16"),
        ("--bias-gradient ./old.npy", "are one file"),
        ("--bias-gradient gone/db.npy", "there is no folder"),
    ] {
        sandbox.assert_refused(&format!("{WGRAD} {flags}"), expected);
    }
}
