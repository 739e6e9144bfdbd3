//! Loads the weights of openai-community/gpt2, and compares the logits with those of the transformers library.
//!
//! ```sh
//! python3 nn/examples/gpt2_reference.py gpt2
//! cargo run --release -p tilewright-nn --example gpt2 -- gpt2
//! ```

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use safetensors::{Dtype, SafeTensors};
use tilewright::{Device, bf16};
use tilewright_nn::{Context, Gpt, GptShape, Module, Options, Tokens};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SHAPE: GptShape = GptShape {
    vocabulary: 50_257,
    positions: 1024,
    hidden_size: 768,
    ffn_hidden_size: 3072,
    num_attention_heads: 12,
    num_layers: 12,
};

/// Parts of our names, and the file's for them.
const RENAMES: [(&str, &str); 10] = [
    ("self_attention.layernorm_qkv.layer_norm_", "ln_1."),
    ("self_attention.layernorm_qkv.", "attn.c_attn."),
    ("self_attention.proj.", "attn.c_proj."),
    ("layernorm_mlp.layer_norm_", "ln_2."),
    ("layernorm_mlp.fc1_", "mlp.c_fc."),
    ("layernorm_mlp.fc2_", "mlp.c_proj."),
    ("layers.", "h."),
    ("embedding.", "wte."),
    ("positions.", "wpe."),
    ("norm.", "ln_f."),
];

/// The bits of a tensor of 32-bit values, and its shape.
fn words(file: &SafeTensors<'_>, name: &str, dtype: Dtype) -> Result<(Vec<u32>, Vec<usize>)> {
    let tensor = file.tensor(name)?;
    if tensor.dtype() != dtype {
        return Err(format!("`{name}` holds {}, not {dtype}", tensor.dtype()).into());
    }
    Ok((tensor.data().as_chunks().0.iter().copied().map(u32::from_le_bytes).collect(), tensor.shape().to_vec()))
}

fn load(model: &Gpt, file: &SafeTensors<'_>) -> Result<()> {
    for (name, parameter) in model.parameters() {
        let name = RENAMES.iter().fold(name, |name, (ours, theirs)| name.replace(ours, theirs));
        let (words, shape) = words(file, &name, Dtype::F32)?;
        // GPT-2 keeps a layer's matrices as [in, out].
        let place = |index: usize| match shape[..] {
            [inputs, outputs] if name.starts_with("h.") => index % inputs * outputs + index / inputs,
            _ => index,
        };
        let values: Vec<bf16> =
            (0..words.len()).map(|index| bf16::from_f32(f32::from_bits(words[place(index)]))).collect();
        parameter.value().write(&values)?;
    }
    Ok(())
}

/// The RMS and the largest difference.
fn errors(found: &[f32], expected: &[f32]) -> [f64; 2] {
    let differences = found.iter().zip(expected).map(|(found, expected)| f64::from(found - expected).abs());
    [(differences.clone().map(|it| it * it).sum::<f64>() / found.len() as f64).sqrt(), differences.fold(0.0, f64::max)]
}

fn likeliest(logits: &[f32]) -> Vec<usize> {
    let best = |row: &[f32]| (0..row.len()).max_by(|&a, &b| row[a].total_cmp(&row[b]));
    logits.chunks(SHAPE.vocabulary).filter_map(best).collect()
}

/// Whether we are no farther from the library's `f32` than twice its own bf16 is.
fn compare(folder: &Path) -> Result<bool> {
    let read = |name| {
        std::fs::read(folder.join(name))
            .map_err(|cause| format!("cannot read {}: {cause}", folder.join(name).display()))
    };
    let (weights, recorded) = (read("model.safetensors")?, read("logits.safetensors")?);
    let recorded = SafeTensors::deserialize(&recorded)?;
    let logits = |name| {
        Ok::<Vec<f32>, Box<dyn Error>>(words(&recorded, name, Dtype::F32)?.0.into_iter().map(f32::from_bits).collect())
    };
    let (ids, exact, rounded) = (words(&recorded, "ids", Dtype::I32)?.0, logits("f32")?, logits("bf16")?);

    let device = Device::best()?;
    let context = Context::new(&device)?;
    let model = Gpt::new(&context, SHAPE, Options::new().init_std(0.0))?;
    load(&model, &SafeTensors::deserialize(&weights)?)?;
    let ours = model.infer(&context, &Tokens::new(&device, &ids, [1, ids.len()])?)?.to_vec()?;

    let (found, allowed) = (errors(&ours, &exact), errors(&rounded, &exact));
    println!("{} tokens on {}, against the logits of transformers in f32:", ids.len(), device.description().name);
    for (name, [rms, most], logits) in [
        ("transformers, f32", [0.0; 2], &exact),
        ("transformers, bf16", allowed, &rounded),
        ("Tilewright, bf16", found, &ours),
    ] {
        println!("{name:18}  RMS error {rms:.3}, largest {most:.3}, likeliest tokens {:?}", likeliest(logits));
    }
    Ok(found[0] <= 2.0 * allowed[0] && found[1] <= 2.0 * allowed[1])
}

fn main() -> ExitCode {
    let folder = std::env::args_os().nth(1).ok_or("give the folder that gpt2_reference.py filled".into());
    let (status, verdict) = match folder.and_then(|folder| compare(folder.as_ref())) {
        Ok(true) => (0, "they match within bf16's error".to_owned()),
        Ok(false) => (1, "they differ by more than bf16's error".to_owned()),
        Err(error) => (2, format!("error: {error}")),
    };
    eprintln!("{verdict}");
    ExitCode::from(status)
}
