//! Writing a result loses nothing that a file held.

use std::io::{Cursor, Read};
use std::process::Stdio;

use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use zip::{CompressionMethod, ZipArchive};

use crate::sandbox::{Sandbox, f32_bytes, npy, safetensors, zip};

const ROW: [f32; 3] = [1.0, 2.0, 3.0];

fn model() -> Vec<u8> {
    safetensors(&[("w", Dtype::F32, [1, 3], &f32_bytes(&ROW)), ("odd", Dtype::U8, [1, 3], &[7, 8, 9])])
}

fn names(sandbox: &Sandbox, file: &str) -> Vec<String> {
    let bytes = sandbox.read(file);
    let mut names: Vec<_> = SafeTensors::deserialize(&bytes).unwrap().names().into_iter().map(String::from).collect();
    names.sort();
    names
}

#[test]
fn a_safetensors_file_keeps_its_metadata_and_tensors_of_any_type() {
    let sandbox = Sandbox::new();
    let table = json!({
        "__metadata__": { "format": "pt", "note": "é" },
        "new": { "dtype": "F3_FUTURE", "shape": [8], "data_offsets": [0, 3], "packing": 1 },
        "w": { "dtype": "F32", "shape": [1, 3], "data_offsets": [3, 15] },
        "y": { "dtype": "U8", "shape": [1], "data_offsets": [15, 16] },
    });
    let text = table.to_string();
    let file = [&(text.len() as u64).to_le_bytes(), text.as_bytes(), &[7, 8, 9], &f32_bytes(&ROW), &[0]].concat();
    sandbox.write("m.safetensors", &file);
    sandbox.run("gemm --a m.safetensors:w --b eye.npy --alpha 2 -o m.safetensors:y", 0);

    let file = sandbox.read("m.safetensors");
    let start = 8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize;
    let found: Value = serde_json::from_slice(&file[8..start]).unwrap();
    let offset = |name: &str, end: usize| start + found[name]["data_offsets"][end].as_u64().unwrap() as usize;
    let bytes = |name| &file[offset(name, 0)..offset(name, 1)];
    assert_eq!((&found["__metadata__"], found.as_object().unwrap().len()), (&table["__metadata__"], 4));
    assert!(["dtype", "shape", "packing"].iter().all(|key| found["new"][key] == table["new"][key]), "{found}");
    assert_eq!(
        [bytes("new"), bytes("w"), bytes("y")],
        [&[7, 8, 9], &f32_bytes(&ROW)[..], &f32_bytes(&[2.0, 4.0, 6.0])]
    );
    assert_eq!((offset("w", 0) % 4, offset("y", 0) % 4, file.len()), (0, 0, start + 27));
}

#[test]
fn an_npz_file_keeps_its_other_entries() {
    let (sandbox, w) = (Sandbox::new(), npy("<f4", "(1, 3)", &f32_bytes(&ROW)));
    sandbox.write("m.npz", &zip(CompressionMethod::Deflated, &[("w.npy", &w), ("y.npy", b"old"), ("notes", b"text")]));
    sandbox.run("gemm --a m.npz:w --b eye.npy --alpha 2 -o m.npz:y", 0);
    let mut archive = ZipArchive::new(Cursor::new(sandbox.read("m.npz"))).unwrap();
    let [kept, notes, y] = ["w.npy", "notes", "y.npy"].map(|name| {
        let mut bytes = Vec::new();
        archive.by_name(name).unwrap().read_to_end(&mut bytes).unwrap();
        bytes
    });
    assert_eq!((kept, &notes[..], archive.len()), (w, &b"text"[..], 3));
    assert_eq!(npyz::NpyFile::new(&y[..]).unwrap().into_vec::<f32>().unwrap(), [2.0, 4.0, 6.0]);
}

#[test]
fn an_output_with_no_name_is_added_as_d_and_replaces_no_tensor_of_a_model() {
    let sandbox = Sandbox::new();
    sandbox.write("m.safetensors", &model());
    sandbox.run("gemm --shape 1x1x1 -o m.safetensors", 0);
    assert_eq!(names(&sandbox, "m.safetensors"), ["d", "odd", "w"]);
    sandbox.assert_fails("gemm --shape 1x1x1 -o m.safetensors", "say m.safetensors:d");
    sandbox.write("alone.safetensors", b"");
    for _ in 0..2 {
        sandbox.run("gemm --shape 1x1x1 -o alone.safetensors", 0);
        assert_eq!(names(&sandbox, "alone.safetensors"), ["d"]);
    }
}

#[test]
fn an_output_may_be_an_input() {
    let sandbox = Sandbox::new();
    sandbox.write("m.safetensors", &model());
    sandbox.run("gemm --a m.safetensors:w --b eye.npy --c m.safetensors:w -o m.safetensors:w", 0);
    assert_eq!(sandbox.product("--a m.safetensors:w --b eye.npy").1, [2.0, 4.0, 6.0]);
    assert_eq!(sandbox.product("--a m.safetensors:odd --b eye.npy").1, [7.0, 8.0, 9.0]);
}

#[test]
fn runs_that_add_to_one_file_at_once_all_succeed() {
    let sandbox = Sandbox::new();
    sandbox.write("m.safetensors", &safetensors(&[("w", Dtype::U8, [1, 1 << 24], &vec![0; 1 << 24])]));
    let start =
        |name| sandbox.command(&format!("gemm --shape 1x1x1 -o m.safetensors:{name}")).stdout(Stdio::null()).spawn();
    for run in ["a", "b", "c", "e"].map(start) {
        assert!(run.unwrap().wait().unwrap().success());
    }
    assert_eq!(names(&sandbox, "m.safetensors"), ["a", "b", "c", "e", "w"]);
}

#[test]
fn a_file_whose_contents_cannot_be_kept_is_refused_before_the_work() {
    let (sandbox, model) = (Sandbox::new(), model());
    let archive = zip(CompressionMethod::Stored, &[("w.npy", b"array")]);
    let scaled = safetensors(&[("w", Dtype::F8_E4M3, [1, 1], &[0]), ("w_scale", Dtype::F32, [1, 1], &[0; 4])]);
    for (file, bytes, output, message) in [
        ("cut.safetensors", &model[..model.len() - 1], "cut.safetensors:y", "cannot be kept"),
        ("cut.npz", &archive[..40], "cut.npz:y", "cannot be kept"),
        ("lfs.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "lfs.safetensors", "Git LFS"),
        ("m.gguf", b"GGUF", "m.gguf:y", "a GGUF file is only read"),
        ("gguf.safetensors", b"GGUF", "gguf.safetensors:y", "really a .gguf file"),
        ("m.npy", &model, "m.npy", "really a .safetensors file"),
        ("m.safetensors.index.json", b"{}", "m.safetensors.index.json:y", "folder or index is only read"),
        ("model/model.safetensors", &model, "model:y", "folder or index is only read"),
        ("fp8.safetensors", &scaled, "fp8.safetensors:w", "`w_scale` would be taken for the scale"),
    ] {
        sandbox.write(file, bytes);
        let (_, error) = sandbox.run(&format!("gemm --shape 1x1x1 --device cuda:4096 -o {output}"), 2);
        assert!(error.contains(message) && sandbox.read(file) == bytes, "{output}: {error}");
    }
}

#[test]
#[cfg(unix)]
fn permissions_and_links_are_kept_and_a_cache_is_left_alone() {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    let sandbox = Sandbox::new();
    sandbox.write("disk/m.safetensors", &model());
    fs::set_permissions(sandbox.path("disk/m.safetensors"), Permissions::from_mode(0o640)).unwrap();
    symlink("disk/m.safetensors", sandbox.path("link.safetensors")).unwrap();
    sandbox.run("gemm --shape 1x1x1 -o link.safetensors:y", 0);
    assert_eq!(names(&sandbox, "disk/m.safetensors"), ["odd", "w", "y"]);
    assert!(sandbox.path("link.safetensors").is_symlink());
    assert_eq!(fs::metadata(sandbox.path("link.safetensors")).unwrap().permissions().mode() & 0o777, 0o640);

    sandbox.write("blobs/0a1b", &model());
    fs::create_dir_all(sandbox.path("snapshots/main")).unwrap();
    symlink("../../blobs/0a1b", sandbox.path("snapshots/main/model.safetensors")).unwrap();
    assert_eq!(sandbox.product("--a snapshots/main:w --b eye.npy").1, ROW);
    let (_, error) = sandbox.run("gemm --shape 1x1x1 -o snapshots/main/model.safetensors:y", 2);
    assert!(error.contains("Hugging Face cache") && sandbox.read("blobs/0a1b") == model(), "{error}");
}

#[test]
fn a_failed_check_has_status_1_and_writes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.save("two.npy", [1; 2], |_| 1e18);
    sandbox.save("four.npy", [1; 4], |_| 1e18);
    sandbox.write("old.npy", b"precious");
    for command in [
        "gemm --a two.npy --b two.npy",
        "grouped --pass wgrad --sizes 1 --dy two.npy --x two.npy",
        "grouped --pass wgrad --sizes 1 --dy two.npy --x two.npy --bias-gradient db.npy",
        "wgrad --x four.npy --dy four.npy --filter 1",
    ] {
        // The scales' product underflows f32, where the reference's does not.
        let command = format!("{command} --dtype bf16 --scale-a 1e-30 --scale-b 1e-30 --check");
        assert!(sandbox.run(&command, 1).0.contains("FAILED"));
        let (report, notes) = sandbox.run(&format!("{command} -o old.npy --json"), 1);
        assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["output"], Value::Null);
        assert!(notes.contains("old.npy is not written"), "{notes}");
        assert!(sandbox.read("old.npy") == b"precious" && !sandbox.path("db.npy").exists());
    }
}
