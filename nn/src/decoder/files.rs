//! A model's files, opened and checked.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use tilewright::gguf::Gguf;
use tilewright::tensor_file::{Container, Format, Shards, read_text};

use super::catalogue::{Catalogue, Tensors};
use super::config::Config;
use super::gguf_config;
use super::text::Text;
use crate::{Error, Result};

/// A pretrained model in a GGUF file or a Hugging Face folder. Opening it checks every tensor's presence, type and shape,
/// and reads no weights.
pub struct ModelFiles {
    path: PathBuf,
    /// A GGUF file's metadata.
    metadata: Option<Value>,
    pub(super) config: Config,
    pub(super) catalogue: Catalogue,
}

fn refusal(path: &Path, cause: &anyhow::Error) -> Error {
    match cause.downcast_ref() {
        Some(tilewright::Error::BadFile { path: own, reason, .. }) if own == path => {
            Error::Model { path: path.to_owned(), reason: reason.clone() }
        }
        _ => Error::Model { path: path.to_owned(), reason: format!("{cause:#}") },
    }
}

/// Reads a GGUF file's metadata as the `config.json` that transformers would have.
#[doc(hidden)]
pub fn config_of_gguf(model: &Gguf) -> anyhow::Result<Value> {
    gguf_config::config(model, &model.metadata()?.into())
}

impl ModelFiles {
    /// Opens a GGUF file, any shard of a split one, or a folder with a `config.json` and `.safetensors` files.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            if path.is_dir() {
                return Self::of_folder(path);
            }
            let file = File::open(path)?;
            ensure!(path.is_file(), "it is a pipe or a device");
            if path.ends_with("config.json") || Format::of(&file)? != Format::Gguf {
                bail!("it is no GGUF file; for a Hugging Face model, give its folder");
            }
            Self::of_gguf(path)
        };
        open().map_err(|cause| refusal(path, &cause))
    }

    fn of_folder(folder: &Path) -> anyhow::Result<Self> {
        let file = folder.join("config.json");
        ensure!(file.exists(), "it has no config.json; give a GGUF file, or a Hugging Face model's folder");
        let json = read_text(&file)
            .and_then(|text| Ok(serde_json::from_str(&text)?))
            .context("cannot read its config.json")?;
        let config = Config::parse(&json)?;
        let shards = Shards::open(folder)?.context("it is no folder")?;
        let catalogue = Tensors::Folder(shards, Default::default()).catalogue(&config)?;
        Ok(Self { path: folder.to_owned(), metadata: None, config, catalogue })
    }

    fn of_gguf(path: &Path) -> anyhow::Result<Self> {
        const DIVISORS: &str = "rope_freqs.weight";
        let model = Gguf::open(path)?;
        let metadata = Value::from(model.metadata()?);
        let mut config = Config::parse(&gguf_config::config(&model, &metadata)?)?;
        let tensors = Tensors::Gguf(model, Rc::new(Container::open(path)?));
        // llama.cpp's converter reorders a Llama's queries and keys, and stores Llama 3's scaling as a tensor.
        config.rotary.is_interleaved = metadata["general.architecture"] == "llama";
        if tensors.holds(DIVISORS) {
            let divisors = tensors.entry(DIVISORS, &[config.head_size / 2])?.values()?;
            config.rotary.frequencies.iter_mut().zip(divisors).for_each(|(it, divisor)| *it /= f64::from(divisor));
        }
        Ok(Self { path: path.to_owned(), metadata: Some(metadata), catalogue: tensors.catalogue(&config)?, config })
    }

    /// The number of distinct tokens.
    pub fn vocabulary(&self) -> usize {
        self.config.vocabulary
    }

    /// The longest context that the model is made for.
    pub fn max_context(&self) -> usize {
        self.config.rotary.positions
    }

    /// The type of most of the layers' weights, such as `q4_k` or `bf16`.
    pub fn weight_type(&self) -> &'static str {
        self.catalogue.layers[0].gate_and_up[0].weight.format().map_or("bf16", |format| format.name())
    }

    /// Reads the tokenizer and the chat template, if the model has a tokenizer.
    pub fn text(&self) -> Result<Option<Text>> {
        self.metadata
            .as_ref()
            .map_or_else(|| Text::of_folder(&self.path), Text::of_gguf)
            .map_err(|cause| self.refusal(&cause))
    }

    pub(super) fn refusal(&self, cause: &anyhow::Error) -> Error {
        refusal(&self.path, cause)
    }
}
