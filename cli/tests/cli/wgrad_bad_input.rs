//! What `wgrad` refuses before anything runs.

use crate::sandbox::{Sandbox, npy};

const FILES: &str = "wgrad --x x.npy --dy dy.npy";

/// A 3x3 filter with no padding, in NHWC.
fn layer() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", &npy("|i1", "(2, 7, 8, 3)", &[1; 336]));
    sandbox.write("dy.npy", &npy("|i1", "(2, 5, 6, 4)", &[1; 240]));
    sandbox
}

#[test]
fn impossible_geometry_is_refused_with_the_shape_that_dy_must_have() {
    let sandbox = layer();
    for (flags, expected) in [
        ("--filter 3 --pad 1", "[2, 7, 8, 4]"),
        ("--filter 3 --stride 2", "[2, 3, 3, 4]"),
        ("--filter 3 --dilation 1x2", "[2, 5, 4, 4]"),
        ("--filter 3 --layout nchw", "they would fit with --layout nhwc"),
        ("--filter 9x3", "9"),
        ("--filter 0", "filter"),
        ("--filter 3 --stride 0", "stride"),
        ("--filter 3 --groups 0", "groups"),
        ("--filter 3 --groups 2", "2 groups"),
    ] {
        sandbox.assert_refused(&format!("{FILES} {flags}"), expected);
    }
}

#[test]
fn operands_must_be_two_whole_images() {
    let sandbox = layer();
    sandbox.write("short.npy", &npy("|i1", "(2, 5, 6, 4)", &[1; 239]));
    for (flags, expected) in [
        ("--x x.npy", "give both --x and --dy, or --shape"),
        ("--x eye.npy --dy dy.npy", "[3, 3]"),
        ("--x x.npy --dy eye.npy", "[3, 3]"),
        ("--x x.npy --dy short.npy", "truncated"),
        ("--x gone.npy --dy dy.npy", "cannot read gone.npy"),
    ] {
        sandbox.assert_refused(&format!("wgrad --filter 3 {flags}"), expected);
    }
}

#[test]
fn options_must_suit_the_types_and_the_shapes() {
    let sandbox = layer();
    for (flags, expected) in [
        ("--c x.npy", "--c has shape [2, 7, 8, 3], but the gradient that it adds to is [4, 3, 3, 3]"),
        ("--out-dtype e4m3", "an --out-dtype of f32, f16 or bf16"),
        ("--dtype-b f16", "X is bf16 and DY is f16"),
        ("--fast", "--fast is for e4m3, e5m2 and quantised weights"),
        ("--variant nonesuch", "nonesuch"),
    ] {
        sandbox.assert_refused(&format!("{FILES} --filter 3 --dtype bf16 {flags}"), expected);
    }
}

#[test]
fn a_misspelt_size_is_shown_its_form() {
    let sandbox = Sandbox::new();
    for (flags, expected) in [
        ("--shape 1x4x4x2x2", "--filter"),
        ("--shape 1x4x4x2 --filter 3", "NxHxWxCxK"),
        ("--shape 1x4x4x2x2 --filter 3x3x3", "as in 3x2"),
        ("--shape 1x4x4x2x2 --filter 3 --stride -1", "whole number"),
        ("--shape 1x4x4x2x2 --filter 3 --pad same", "top,bottom,left,right"),
        ("--shape 1x4x4x2x2 --filter 3 --layout hwcn", "nhwc, chwn, nchw"),
    ] {
        sandbox.assert_fails(&format!("wgrad {flags}"), expected);
    }
}

#[test]
fn absurd_problems_are_refused_at_once() {
    let sandbox = Sandbox::new();
    for (flags, expected) in [
        ("--shape 65536x65536x65536x64x64 --filter 1", "out of memory"),
        ("--shape 1x1x1x16777216x16777216 --filter 1", "out of memory"),
        ("--shape 1x1x1x1x1 --filter 1 --pad 100000000", "out of memory"),
        ("--shape 1x4x4x2x2 --filter 3 --pad 18446744073709551615", "too large"),
        ("--shape 64x56x56x512x512 --filter 3 --device sim", "TILEWRIGHT_SIM_UNLIMITED=1"),
    ] {
        sandbox.assert_refused(&format!("wgrad {flags}"), expected);
    }
}
