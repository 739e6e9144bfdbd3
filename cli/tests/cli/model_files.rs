//! Tensors in the folders and indexes of models, and in `.npz` files.

use safetensors::Dtype;
use serde_json::json;
use zip::CompressionMethod::{Deflated, Stored};

use crate::sandbox::{Sandbox, f32_bytes, npy, npy_with, safetensors, zip};

const SHARDS: [&str; 2] = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"];
const INDEX: &str = "model/model.safetensors.index.json";

fn row(name: &str, first: u8) -> Vec<u8> {
    safetensors(&[(name, Dtype::U8, [1, 3], &[first, 2, 3])])
}

fn sharded() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(&format!("model/{}", SHARDS[0]), &row("k.weight", 1));
    sandbox.write(&format!("model/{}", SHARDS[1]), &row("l.weight", 5));
    let index = json!({ "metadata": {}, "weight_map": { "k.weight": SHARDS[0], "l.weight": SHARDS[1] } });
    sandbox.write(INDEX, index.to_string().as_bytes());
    sandbox
}

#[test]
fn a_tensor_is_found_by_its_models_folder_or_index() {
    let sandbox = sharded();
    sandbox.write("single/model.safetensors", &row("l.weight", 5));
    sandbox.write("single/model.fp16.safetensors", &row("l.weight", 9));
    sandbox.write("single/._model.safetensors", b"a resource fork");
    for model in ["model", "model/", INDEX, "single"] {
        assert_eq!(sandbox.product(&format!("--a {model}:l.weight --b eye.npy")).1, [5.0, 2.0, 3.0], "{model}");
    }
    std::fs::remove_file(sandbox.path(INDEX)).unwrap();
    assert_eq!(sandbox.product("--a model:l.weight --b eye.npy").1, [5.0, 2.0, 3.0]);
    sandbox.write("routing/a.safetensors", &safetensors(&[("sizes", Dtype::U8, [2], &[1, 2])]));
    assert_eq!(sandbox.json("grouped --pass forward --shape 8x8 --sizes routing:sizes")["sizes"], json!([1, 2]));
}

#[test]
fn what_is_wrong_with_a_model_is_named() {
    let sandbox = sharded();
    std::fs::remove_file(sandbox.path(&format!("model/{}", SHARDS[0]))).unwrap();
    sandbox.write("model/config.json", b"{}");
    sandbox.write("twice/a.safetensors", &row("w", 1));
    sandbox.write("twice/b.safetensors", &row("w", 2));
    let names: Vec<_> = (100..400).map(|layer| format!("h.{layer}")).collect();
    sandbox.write(
        "deep.safetensors",
        &safetensors(&Vec::from_iter(names.iter().map(|it| (&it[..], Dtype::U8, [0], &[][..])))),
    );
    for (tensor, message) in [
        ("model:k.weight", "cannot read model/model-00001-of-00002.safetensors: "),
        ("model:m.weight", "cannot read model: it has no tensor named `m.weight`; it holds k.weight, l.weight"),
        ("model", "it holds 2 tensors, so name one"),
        ("model/config.json:l.weight", "it is no index of shards"),
        ("twice:w", "`w` is in several files"),
        ("deep.safetensors:h.250x", "among its 300 are h.245, h.246"),
    ] {
        sandbox.assert_refused(&format!("gemm --a {tensor} --b eye.npy"), message);
    }
}

#[test]
fn npz_is_read_stored_and_deflated() {
    let (sandbox, values) = (Sandbox::new(), [1f32, 2.0, 3.0, 4.0, 5.0, 6.0]);
    let by_columns = [0, 3, 1, 4, 2, 5].map(|at| values[at].to_be_bytes()).concat();
    let fortran = npy_with(1, "{'descr': '>f4', 'fortran_order': True, 'shape': (2, 3)}", &by_columns);
    let plain = npy("<f4", "(2, 3)", &f32_bytes(&values));
    for method in [Stored, Deflated] {
        sandbox.write("two.npz", &zip(method, &[("l.weight.npy", &plain), ("f.npy", &fortran)]));
        sandbox.write("one.npz", &zip(method, &[("arr_0.npy", &plain)]));
        for tensor in ["two.npz:l.weight", "two.npz:f", "one.npz"] {
            assert_eq!(sandbox.product(&format!("--a {tensor} --b eye.npy")), (vec![2, 3], values.into()), "{tensor}");
        }
    }
}

#[test]
fn a_damaged_or_absurd_npz_is_refused() {
    let (sandbox, array) = (Sandbox::new(), npy("|u1", "(1, 3)", b"xyz"));
    let find = |bytes: &[u8], part: &[u8]| bytes.windows(part.len()).position(|it| it == part).unwrap();
    let mut flipped = zip(Stored, &[("a.npy", &array)]);
    let at = find(&flipped, b"xyz");
    flipped[at] ^= 1;
    // The entry's size in the central directory becomes 1 TiB, by way of the extra field of zip64.
    let mut bomb = zip(Deflated, &[("a.npy", &array)]);
    let (entry, end) = (find(&bomb, b"PK\x01\x02"), find(&bomb, b"PK\x05\x06"));
    bomb[entry + 24..entry + 28].fill(0xFF);
    bomb[entry + 30] += 12;
    bomb[end + 12] += 12;
    bomb.splice(end..end, [[1, 0, 8, 0].as_slice(), &(1u64 << 40).to_le_bytes()].concat());
    for (bytes, message) in [
        (&flipped[..], "the archive is damaged"),
        (&flipped[..50], "truncated or damaged"),
        (&bomb, "inflates to 1099511627776 bytes, and the limit is 4 GiB"),
        (&zip(Stored, &[("a.npy", b"not an array")]), "it is no .npy file"),
        (&zip(Stored, &[]), "it holds no tensors"),
        (&zip(Stored, &[("archive/data.pkl", b"")]), "torch.save"),
    ] {
        sandbox.write("a.npz", bytes);
        sandbox.assert_refused("gemm --a a.npz --b eye.npy", message);
    }
}
