//! Bad input gives one clear message and status 2, and leaves an existing output alone.

use safetensors::Dtype;

use crate::sandbox::{Sandbox, npy, npy_with, safetensors};

#[track_caller]
fn assert_refused(sandbox: &Sandbox, arguments: &str, expected: &str) {
    sandbox.assert_refused(&format!("gemm {arguments}"), expected);
}

#[track_caller]
fn assert_file_refused(bytes: &[u8], expected: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a.bin", bytes);
    assert_refused(&sandbox, "--a a.bin --b eye.npy", expected);
}

#[test]
fn mismatched_shapes_name_the_flag_that_would_help() {
    let sandbox = Sandbox::new();
    sandbox.write("b.npy", &npy("|i1", "(2, 3)", &[0; 6]));
    let expected = "A has 3 columns where B has 2 rows; they would fit with --transpose-b";
    assert_refused(&sandbox, "--a eye.npy --b b.npy", expected);
    assert_refused(&sandbox, "--a b.npy --b eye.npy --transpose-a", "without --transpose-a");
    assert_file_refused(&npy("|i1", "(3,)", &[0; 3]), "has shape [3], and a matrix has two axes");
}

#[test]
fn missing_files_are_named() {
    let sandbox = Sandbox::new();
    assert_refused(&sandbox, "--a gone.npy --b eye.npy", "cannot read gone.npy: ");
    assert_refused(&sandbox, "--a eye.npy --b gone.safetensors:w", "cannot read gone.safetensors: ");
    assert_refused(&sandbox, "--a . --b eye.npy", "it is a folder");
    assert_refused(&sandbox, "--a eye.npy", "give both --a and --b");
}

#[test]
fn a_file_cut_anywhere_is_truncated() {
    for whole in [npy("|i1", "(2, 3)", &[0; 6]), safetensors(&[("a", Dtype::I8, [2, 3], &[0; 6])])] {
        for length in [1, 7, 8, 9, 10, 30, whole.len() - 6, whole.len() - 1] {
            assert_file_refused(&whole[..length], "truncated");
        }
    }
    assert_file_refused(b"", "it is empty");
}

#[test]
fn a_lying_npy_header_is_refused() {
    assert_file_refused(&npy("<f4", "(1000000, 1000000)", &[0; 8]), "which is 4000000000000 bytes, but 8 follow");
    assert_file_refused(&npy("<f4", "(4294967296, 4294967296)", &[]), "truncated or damaged");
    assert_file_refused(&npy("<f4", "(1, 3)", &[0; 24]), "12 bytes, but 24 follow");
    assert_file_refused(&npy("<f4", "(-1, 3)", &[]), "no valid `shape`");
    assert_file_refused(&npy("<c8", "(1, 3)", &[0; 24]), "no real number type");
    assert_file_refused(&npy_with(1, &"(".repeat(5000), &[]), "its header is damaged");
    assert_file_refused(&npy_with(4, "{}", &[]), "version 4.0");
    assert_file_refused(b"\x93NUMPY\x02\x00\xFF\xFF\xFF\xFF{}", "claims to be 4294967295 bytes long");
}

#[test]
fn a_lying_safetensors_header_is_refused() {
    let file = |shape: &str, offsets: &str| {
        let table = format!(r#"{{"a":{{"dtype":"F16","shape":{shape},"data_offsets":{offsets}}}}}"#);
        [&(table.len() as u64).to_le_bytes(), table.as_bytes(), &[0; 6]].concat()
    };
    assert_file_refused(&file("[2,3]", "[0,6]"), "its header is damaged");
    assert_file_refused(&file("[1,3]", "[6,0]"), "its header is damaged");
    assert_file_refused(&file("[4294967296,4294967296]", "[0,0]"), "its header is damaged");
    assert_file_refused(&file("[2,3]", "[0,12]"), "lists 12 bytes of tensors, but 6 follow");
    assert_file_refused(b"\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x00{}", "truncated or damaged");
}

#[test]
fn other_formats_are_recognised() {
    assert_file_refused(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull");
    assert_file_refused(b"PK\x03\x04 and an archive", "zip archive");
    assert_file_refused(b"1.0,2.0,3.0\n", "neither as a .npy file nor as a .safetensors");
}

#[test]
fn an_unknown_tensor_name_lists_those_present() {
    let sandbox = Sandbox::new();
    sandbox.write("m.safetensors", &safetensors(&["up", "down"].map(|name| (name, Dtype::I8, [1, 3], &[0; 3][..]))));
    assert_refused(&sandbox, "--a m.safetensors:gate --b eye.npy", "no tensor named `gate`; it holds down, up");
    assert_refused(&sandbox, "--a m.safetensors --b eye.npy", "name one as FILE:NAME; they are down, up");
}

#[test]
fn problems_that_are_too_large_are_refused_at_once() {
    let sandbox = Sandbox::new();
    assert_refused(&sandbox, "--shape 1000000x1000000x16", "out of memory: A, B and D need 3725.3 GiB");
    assert_refused(&sandbox, &format!("--shape {0}x{0}x{0}", u64::MAX), "out of memory");
    assert_refused(&sandbox, "--shape 8192x8192x8192 --device sim", "TILEWRIGHT_SIM_UNLIMITED=1");
}

#[test]
fn impossible_types_variants_and_devices_are_refused() {
    let sandbox = Sandbox::new();
    assert_refused(&sandbox, "--shape 8x8x8 --dtype tf32 --dtype-b f32", "tf32 cannot be mixed");
    assert_refused(&sandbox, "--shape 8x8x8 --dtype-b f16", "A is bf16 and B is f16");
    assert_refused(&sandbox, "--shape 8x8x8 --fast", "--fast is for e4m3, e5m2 and quantised weights");
    assert_refused(&sandbox, "--shape 8x8x8 --variant nonesuch", "nonesuch");
    assert_refused(&sandbox, "--shape 8x8x8 --device cuda:4096", "cannot use cuda:4096");
}

#[test]
fn an_output_that_cannot_be_written_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.assert_fails("gemm --shape 8x8x8 -o gone/d.npy", "there is no folder");
    sandbox.assert_fails("gemm --shape 8x8x8 -o d.csv", "FILE.npy or FILE.safetensors");
    assert_eq!(sandbox.file_count(), 1);
}
