//! The ways to give a model on the command line.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tilewright::gguf::Gguf;
use tilewright::tensor_file::Format;
use tilewright_models::{Heads, MAX_SIZE, Model, Preset, Routing};

use tilewright_nn::decoder::config_of_gguf;

use crate::choice::one_of;

#[derive(clap::Args)]
pub struct ModelFlags {
    /// A Hugging Face config.json, the folder that holds one, or a GGUF file
    #[arg(value_name = "CONFIG", conflicts_with_all = ["model", "Sizes"])]
    config: Option<PathBuf>,
    /// A well-known model, in place of a config
    #[arg(long, ignore_case = true, conflicts_with = "Sizes")]
    #[arg(value_parser = one_of(Preset::ALL.map(|preset| (preset.name, preset))))]
    model: Option<Preset>,
    /// Read the config as this architecture, whatever its own model_type
    #[arg(long, value_name = "TYPE", requires = "config")]
    model_type: Option<String>,
    #[command(flatten)]
    sizes: Sizes,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A model by its sizes")]
struct Sizes {
    /// The hidden size
    #[arg(long, value_name = "N", value_parser = positive, aliases = ["hidden-size", "hidden_size"])]
    hidden: Option<usize>,
    /// The width of the MLP, or of each expert [default: 4 x hidden]
    #[arg(long, value_name = "N", value_parser = positive, aliases = ["intermediate-size", "intermediate_size"])]
    mlp: Option<usize>,
    /// The MLP has a gate, as SwiGLU does
    #[arg(long)]
    gated: bool,
    /// Attention heads [default: as many as fill the hidden size]
    #[arg(long, value_name = "N", value_parser = positive, alias = "num_attention_heads")]
    heads: Option<usize>,
    /// Key-value heads [default: heads]
    #[arg(long, value_name = "N", value_parser = positive, requires = "heads")]
    kv_heads: Option<usize>,
    /// The size of a head [default: hidden / heads]
    #[arg(long, value_name = "N", value_parser = positive, requires = "heads", alias = "head-dim")]
    head_size: Option<usize>,
    /// Layers [default: 1]
    #[arg(long, value_name = "N", value_parser = positive, alias = "num_hidden_layers")]
    layers: Option<usize>,
    /// The size of the vocabulary [default: no embeddings and no LM head]
    #[arg(long, value_name = "N", value_parser = positive)]
    vocab: Option<usize>,
    /// The number of experts that replace each MLP
    #[arg(long, value_name = "N", value_parser = positive, requires = "top_k")]
    experts: Option<usize>,
    /// The number of experts that each token is routed to
    #[arg(long, value_name = "N", value_parser = positive, requires = "experts")]
    top_k: Option<usize>,
}

/// Parses a positive size, which may have thousands separators, as in `15,872` or `15_872`.
pub fn positive(text: &str) -> Result<usize, String> {
    let is_grouped = text.split([',', '_']).skip(1).all(|digits| digits.len() == 3);
    let size = text.replace([',', '_'], "").parse().ok().filter(|size| is_grouped && (1..=MAX_SIZE).contains(size));
    size.ok_or_else(|| format!("give a whole number from 1 to {MAX_SIZE}"))
}

/// As [`positive`], or 0.
pub fn count(text: &str) -> Result<usize, String> {
    if text == "0" { Ok(0) } else { positive(text) }
}

fn is_gguf(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| Format::of(&file).is_ok_and(|format| format == Format::Gguf))
}

impl ModelFlags {
    /// The list of the model's tensors, if it is given as a GGUF file.
    pub fn gguf(&self) -> Result<Option<Gguf>> {
        Ok(self.config.as_deref().filter(|path| is_gguf(path)).map(Gguf::open).transpose()?)
    }
    /// Returns the model's display name, and the model.
    pub fn load(&self) -> Result<(String, Model)> {
        if let Some(given) = &self.config {
            let name = given.display().to_string();
            if Preset::ALL.iter().any(|preset| preset.name.eq_ignore_ascii_case(&name)) && !given.exists() {
                bail!("there is no file {name}; for the preset, give `--model {name}`");
            }
            if let Some(file) = self.gguf()? {
                let model =
                    config_of_gguf(&file).and_then(|it| tilewright_models::from_json(it, self.model_type.as_deref()));
                return model.with_context(|| format!("cannot read a model from {name}")).map(|model| (name, model));
            }
            return Ok((name, tilewright_models::from_config(given, self.model_type.as_deref())?));
        }
        if let Some(preset) = self.model {
            return Ok((preset.name.to_owned(), preset.model()?));
        }
        let hidden = self.sizes.hidden.context(
            "give a model: a config.json or its folder, a preset such as `--model esm2-15b`, or sizes with `--hidden`",
        )?;
        self.sizes.model(hidden)
    }
}

impl Sizes {
    fn model(&self, hidden: usize) -> Result<(String, Model)> {
        let heads = self.heads.map(|queries| {
            let keys = self.kv_heads.unwrap_or(queries);
            self.head_size.map_or_else(|| Heads::across(hidden, queries, keys), |size| Heads::new(queries, keys, size))
        });
        let sizes = tilewright_models::Sizes {
            hidden,
            mlp: self.mlp.unwrap_or(4 * hidden),
            is_gated: self.gated,
            heads: heads.transpose()?,
            layers: self.layers.unwrap_or(1),
            vocabulary: self.vocab,
            routing: self.experts.zip(self.top_k).map(|(experts, chosen)| Routing { experts, chosen }),
        };
        Ok((format!("hidden {hidden}, MLP {}", sizes.mlp), sizes.model()?))
    }
}
