//! Quantised weights, from files that the `gguf` Python package wrote and decoded: see `../gguf/write.py`.

use std::fs;

use tilewright::gguf::Gguf;
use tilewright::{Device, QuantizedWeights, WeightFormat};

use crate::sandbox::{Sandbox, f32_bytes};

/// A sandbox with the `gguf` package's files, and identity matrices of size 32, 64 and 96.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    for entry in fs::read_dir("tests/gguf").unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), sandbox.path(entry.file_name().to_str().unwrap())).unwrap();
    }
    for side in [32, 64, 96] {
        sandbox.save(&format!("eye{side}.npy"), [side, side], |[row, col]| f32::from(row == col));
    }
    sandbox
}

fn transposed((shape, values): (Vec<u64>, Vec<f32>)) -> Vec<f32> {
    let (rows, cols) = (shape[0] as usize, shape[1] as usize);
    (0..values.len()).map(|at| values[at % rows * cols + at / rows]).collect()
}

#[test]
fn decoding_and_quantising_give_the_packages_bits() {
    let (sandbox, device) = (sandbox(), Device::best().unwrap());
    let model = Gguf::open(sandbox.path("whole.gguf")).unwrap();
    let expected = |name: &str| f32_bytes(&sandbox.array(&format!("{name}.npy")).1);
    for name in ["q4", "q8", "q4.source", "q8.source", "experts", "q4_1", "q5_0", "q4_k", "q5_k", "q6_k"] {
        let blocks = model.tensor(name).unwrap().blocks().unwrap();
        assert!(f32_bytes(&blocks.to_f32()) == expected(name), "{name} on the host");
        let decoded = QuantizedWeights::upload(&device, &blocks).unwrap().decode::<f32>().unwrap();
        assert!(decoded.to_bytes().unwrap() == expected(name), "{name} on the device");
    }
    let source = device.upload(&sandbox.array("source.npy").1, [20, 64]).unwrap();
    let formats = [WeightFormat::Q4_0, WeightFormat::Q8_0, WeightFormat::Q4_1, WeightFormat::Q5_0];
    for (format, name) in formats.into_iter().zip(["q4.source", "q8.source", "q4_1.source", "q5_0.source"]) {
        let decoded = QuantizedWeights::quantize(&source, format).unwrap().decode::<f32>().unwrap();
        assert!(decoded.to_bytes().unwrap() == expected(name), "{name}");
    }
}

#[test]
fn the_mainloop_decodes_exactly_on_both_paths_from_whole_and_split_files() {
    let sandbox = sandbox();
    for (file, name) in
        [("whole", "q4"), ("whole", "q8"), ("split-00001-of-00003", "q8"), ("split-00003-of-00003", "q4")]
    {
        for flags in ["--dtype bf16", "--dtype f16", "--dtype bf16 --portable", "--dtype f16 --portable"] {
            let told = sandbox
                .json(&format!("gemm --a eye96.npy --b {file}.gguf:{name} --transpose-b {flags} --check -o d.npy"));
            assert!(told["variant"].as_str().unwrap().contains(&format!("{name}_0")), "{told}");
            assert!(transposed(sandbox.array("d.npy")) == sandbox.array(&format!("{name}.npy")).1, "{name} {flags}");
        }
    }
}

#[test]
fn experts_plain_tensors_and_files_of_floats_work_too() {
    let sandbox = sandbox();
    sandbox.run("grouped --pass forward --sizes 0,32 --x eye32.npy --w whole.gguf:experts --check -o d.npy", 0);
    assert_eq!(transposed(sandbox.array("d.npy")), sandbox.array("experts.npy").1[160..]);
    for name in ["half", "brain", "q4"] {
        assert_eq!(
            sandbox.product(&format!("--a whole.gguf:{name} --b eye96.npy --dtype f32")),
            sandbox.array(&format!("{name}.npy"))
        );
    }
    let quantized = sandbox.product("--a eye64.npy --b source.npy --transpose-b --dtype-b q4_0");
    assert_eq!(transposed(quantized), sandbox.array("q4.source.npy").1);
    let (_, notes) = sandbox.run("gemm --a whole.gguf:q8 --transpose-a --b whole.gguf:q4 --dtype f32", 0);
    assert!(notes.contains("B holds q4_0, and is decoded first: blocks must lie along K"), "{notes}");
    assert_eq!(sandbox.json("gemm --shape 3x70x64 --transpose-b --dtype-b q8_0 --batch 2 --check")["dtype_b"], "q8_0");
}

#[test]
fn other_types_wrong_names_and_missing_parts_are_refused() {
    let sandbox = sandbox();
    let refused = |b: &str, expected| {
        sandbox.assert_refused(&format!("gemm --a eye96.npy --dtype bf16 --transpose-b --b {b}"), expected)
    };
    refused(
        "whole.gguf:k",
        "`k` is Q3_K, and of quantised types only Q4_0, Q4_1, Q5_0, Q8_0, Q4_K, Q5_K, Q6_K are read",
    );
    refused("whole.gguf:q5", "no tensor named `q5`; among its 15 are");
    refused("whole.gguf", "holds 15 tensors, so name one");
    sandbox.write("renamed.gguf", &sandbox.read("split-00002-of-00003.gguf"));
    refused("renamed.gguf:q4", "part 2 of 3, so its name must end in `-00002-of-00003.gguf`");
    sandbox.write("split-00003-of-00003.gguf", &sandbox.read("renamed.gguf"));
    refused("split-00001-of-00003.gguf:q4", "it is part 2 of 3, against its name");
    fs::remove_file(sandbox.path("split-00003-of-00003.gguf")).unwrap();
    refused("split-00001-of-00003.gguf:q4", "split-00003-of-00003.gguf is missing");
    sandbox.assert_refused("gemm --shape 3x8x40 --transpose-b --dtype-b q4_0", "K a multiple of 32; these are [8, 40]");
    sandbox.assert_refused("gemm --shape 3x8x32 --dtype-b q4_0", "as they do with --transpose-b");
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let sandbox = sandbox();
    let (whole, model) = (sandbox.read("whole.gguf"), Gguf::open(sandbox.path("whole.gguf")).unwrap());
    // Padding follows the last tensor, of 2 blocks.
    let end = model.tensor("k").unwrap().location().1 as usize + 2 * 110;
    for len in (0..800).chain((800..end).step_by(97)).chain([end - 1]) {
        sandbox.write("cut.gguf", &whole[..len]);
        let message = Gguf::open(sandbox.path("cut.gguf")).unwrap_err().to_string();
        assert!(message.contains("cut.gguf") && message.contains("truncated"), "{len}: {message}");
    }
}

#[test]
fn a_lie_anywhere_in_the_header_is_refused_or_stays_inside_the_file() {
    let sandbox = sandbox();
    let (whole, model) = (sandbox.read("whole.gguf"), Gguf::open(sandbox.path("whole.gguf")).unwrap());
    let mut refused = 0;
    for at in 0..model.tensor("q4").unwrap().location().1 as usize {
        for lie in [u64::MAX, 1 << 62, 1 << 36, 1 << 31, 33, 0] {
            let mut bytes = whole.clone();
            bytes[at..at + 8].copy_from_slice(&lie.to_le_bytes());
            sandbox.write("lie.gguf", &bytes);
            match Gguf::open(sandbox.path("lie.gguf")) {
                Ok(model) => assert!(
                    model.tensors().iter().flat_map(|it| it.bytes()).map(|it| it.len()).sum::<usize>() < whole.len()
                ),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 2000, "{refused}");
    let with = |at: usize, lie: &[u8], expected| {
        sandbox.write("lie.gguf", &[&whole[..at], lie, &whole[at + lie.len()..]].concat());
        sandbox.assert_refused("gemm --a eye96.npy --transpose-b --b lie.gguf:q4", expected);
    };
    with(4, &[0, 0, 0, 3], "big-endian");
    with(4, &[1], "version 1 of GGUF");
    with(8, &(1u64 << 40).to_le_bytes(), "claims 1099511627776 tensors");
    with(24, &(1u64 << 40).to_le_bytes(), "a key claims to have 1099511627776 bytes");
}

#[test]
fn the_selector_picks_what_was_fastest_on_an_h200() {
    for (shape, tile, split) in [
        ("16x14336x4096", "16x128", 1),
        ("1x4096x14336", "16x128", 4),
        ("16x4096x14336", "16x128", 4),
        ("16x28672x8192", "16x256", 2),
        ("512x4096x14336", "256x128", 2),
    ] {
        let flags = "--gpu h200 --transpose-b --dtype-b q4_0 --out-dtype bf16";
        let choice = &Sandbox::new().json(&format!("explain --shape {shape} {flags}"))["candidates"][0];
        assert!(choice["variant"].as_str().unwrap().contains(tile) && choice["split"] == split, "{shape}: {choice}");
    }
}
