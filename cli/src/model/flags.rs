//! The ways to give a model on the command line.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::keys::MOST_SIZE;
use super::layer::{Heads, Layer, Mlp};
use super::linear::Routing;
use super::presets::Preset;
use super::{MOST_LAYERS, Model, config_file, families};

#[derive(clap::Args)]
pub struct ModelFlags {
    /// A Hugging Face config.json, or the folder that holds one
    #[arg(value_name = "CONFIG", conflicts_with_all = ["model", "Sizes"])]
    config: Option<PathBuf>,
    /// A well-known model, in place of a config
    #[arg(long, ignore_case = true, conflicts_with = "Sizes")]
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
    /// Heads of keys and values [default: heads]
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
    /// Experts in place of each MLP
    #[arg(long, value_name = "N", value_parser = positive, requires = "top_k")]
    experts: Option<usize>,
    /// The experts that each token goes to
    #[arg(long, value_name = "N", value_parser = positive, requires = "experts")]
    top_k: Option<usize>,
}

/// Reads a size, whose thousands may be set apart as in `15,872` or `15_872`.
pub fn positive(text: &str) -> Result<usize, String> {
    let is_grouped = text.split([',', '_']).skip(1).all(|digits| digits.len() == 3);
    let size = text.replace([',', '_'], "").parse().ok().filter(|size| is_grouped && (1..=MOST_SIZE).contains(size));
    size.ok_or_else(|| format!("give a whole number from 1 to {MOST_SIZE}"))
}

impl ModelFlags {
    /// The model, and what to call it.
    pub fn load(&self) -> Result<(String, Model)> {
        if let Some(given) = &self.config {
            let path = config_file::locate(given);
            let name = given.display().to_string();
            if Preset::from_str(&name, true).is_ok() && !given.exists() {
                bail!("there is no file {name}; for the preset, give `--model {name}`");
            }
            let model = config_file::read(&path).and_then(|config| families::read(&config, self.model_type.as_deref()));
            return Ok((name, model.with_context(|| format!("cannot read a model from {}", path.display()))?));
        }
        if let Some(preset) = self.model {
            let name = preset.to_possible_value().expect("no preset is hidden").get_name().to_owned();
            return Ok((name, families::read(preset.config().as_object().expect("a config is an object"), None)?));
        }
        let hidden = self.sizes.hidden.context(
            "give a model: a config.json or its folder, a preset such as `--model esm2-15b`, or sizes with `--hidden`",
        )?;
        self.sizes.model(hidden)
    }
}

impl Sizes {
    fn model(&self, hidden: usize) -> Result<(String, Model)> {
        let layers = self.layers.unwrap_or(1);
        ensure!(layers <= MOST_LAYERS, "`--layers` is {layers}, but at most {MOST_LAYERS} are read");
        let (queries, keys) = (self.heads.unwrap_or(1), self.kv_heads.or(self.heads).unwrap_or(1));
        let heads = match self.head_size {
            Some(size) => Heads::new(queries, keys, size),
            None => Heads::across(hidden, queries, keys),
        }?;
        let mlp = Mlp { width: self.mlp.unwrap_or(4 * hidden), is_gated: self.gated };
        let mut layer = Layer::default().attention(hidden, heads);
        // Heads that fill the hidden size give the same shapes, however many they are.
        layer.heads = self.heads.and(layer.heads);
        let layer = match self.experts.zip(self.top_k) {
            Some((experts, chosen)) => {
                ensure!(chosen <= experts, "`--top-k` is {chosen}, but there are only {experts} experts");
                let routing = Routing { experts, chosen };
                layer.router(hidden, routing).experts(hidden, routing, mlp)
            }
            None => layer.mlp("mlp", hidden, mlp),
        };
        let mut model = Model { family: "custom".to_owned(), hidden, layers: vec![layer; layers], ..Model::default() };
        match self.vocab {
            Some(vocabulary) => model.add_vocabulary(vocabulary, hidden, Some(false)),
            None => model.left_out.push("the embeddings and the LM head, as `--vocab` is not given".to_owned()),
        }
        Ok((format!("hidden {hidden}, MLP {}", mlp.width), model.checked()?))
    }
}
