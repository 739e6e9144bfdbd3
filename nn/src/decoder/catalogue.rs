//! Finds each of a model's tensors under its file's name for it, and checks its type and shape. No data is read.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use tilewright::DType;
use tilewright::gguf::Gguf;
use tilewright::tensor_file::{Container, Encoding, Shards};

use super::config::{Config, LayerConfig};
use super::stored::{Entry, Source};

/// A tensor's name in a GGUF file, and in transformers.
type Names<'a> = [&'a str; 2];

pub enum Tensors {
    Gguf(Gguf, Rc<Container>),
    Folder(Shards, RefCell<HashMap<PathBuf, Rc<Container>>>),
}

pub struct Projection {
    pub weight: Entry,
    pub bias: Option<Entry>,
}

pub struct LayerEntries {
    pub attention_norm: Entry,
    pub qkv: [Projection; 3],
    pub head_norms: Option<[Entry; 2]>,
    pub output: Projection,
    pub mlp_norm: Entry,
    pub router: Option<Entry>,
    pub gate_and_up: [Projection; 2],
    pub down: Projection,
}

pub struct Catalogue {
    pub embedding: Entry,
    pub layers: Vec<LayerEntries>,
    pub norm: Entry,
    /// With none, the embedding is the head too.
    pub head: Option<Entry>,
}

fn extents(shape: &[usize]) -> [usize; 3] {
    std::array::from_fn(|axis| (axis + shape.len()).checked_sub(3).map_or(1, |axis| shape[axis]))
}

impl Tensors {
    fn name<'a>(&self, [gguf, transformers]: Names<'a>) -> &'a str {
        if let Self::Gguf(..) = self { gguf } else { transformers }
    }

    pub fn holds(&self, name: &str) -> bool {
        match self {
            Self::Gguf(model, _) => model.tensor(name).is_ok(),
            Self::Folder(shards, _) => shards.holds(name),
        }
    }

    pub fn entry(&self, name: &str, shape: &[usize]) -> Result<Entry> {
        ensure!(self.holds(name), "it lacks the tensor `{name}`");
        let container = match self {
            Self::Gguf(_, container) => container.clone(),
            Self::Folder(shards, opened) => {
                let (file, mut opened) = (shards.find(Some(name))?.1, opened.borrow_mut());
                if !opened.contains_key(file) {
                    opened.insert(file.to_owned(), Rc::new(Container::open(file)?));
                }
                opened[file].clone()
            }
        };
        let header = container.array(Some(name))?.header;
        ensure!(header.shape == shape, "`{name}` has shape {:?}, and its config needs {shape:?}", header.shape);
        let source = match (header.encoding, self) {
            (Encoding::Blocks(_), Self::Gguf(model, _)) => Source::Blocks(model.tensor(name)?.clone()),
            (Encoding::Float(DType::BF16 | DType::F16 | DType::F32 | DType::F64), _) => {
                let name = name.to_owned();
                Source::Floats(vec![Box::new(move || container.array(Some(&name)))])
            }
            (other, _) => bail!("`{name}` holds {other}, and weights are bf16, f16, f32 or a GGUF file's blocks"),
        };
        Ok(Entry { source, shape: extents(shape) })
    }

    fn weight(&self, stem: &str, shape: &[usize]) -> Result<Entry> {
        self.entry(&format!("{stem}.weight"), shape)
    }

    fn projection(&self, stem: &str, shape: [usize; 2], needs_bias: bool) -> Result<Projection> {
        let (weight, bias) = (self.weight(stem, &shape)?, format!("{stem}.bias"));
        Ok(Projection {
            weight,
            bias: (needs_bias || self.holds(&bias)).then(|| self.entry(&bias, &shape[..1])).transpose()?,
        })
    }

    /// A GGUF file stacks the experts, and transformers saves each on its own.
    fn experts(&self, prefix: &str, role: &str, shape @ [count, rows, cols]: [usize; 3]) -> Result<Entry> {
        if let Self::Gguf(..) = self {
            return self.weight(&format!("{prefix}.ffn_{role}_exps"), &shape);
        }
        let mut arrays = Vec::new();
        for expert in 0..count {
            let entry = self.weight(&format!("{prefix}.mlp.experts.{expert}.{role}_proj"), &[rows, cols])?;
            let Source::Floats(own) = entry.source else { unreachable!("only a GGUF file has blocks") };
            arrays.extend(own);
        }
        Ok(Entry { source: Source::Floats(arrays), shape })
    }

    fn layer(&self, config: &Config, index: usize, LayerConfig { experts, .. }: LayerConfig) -> Result<LayerEntries> {
        let Config { hidden, heads, kv_heads, head_size, .. } = *config;
        let prefix = format!("{}.{index}", self.name(["blk", "model.layers"]));
        let stem = |names: Names<'_>| format!("{prefix}.{}", self.name(names));
        let attention = |role: &str, heads: usize| {
            let stem = stem([&format!("attn_{role}"), &format!("self_attn.{role}_proj")]);
            self.projection(&stem, [heads * head_size, hidden], config.has_qkv_bias)
        };
        let head_norm = |role: &str| {
            self.weight(&stem([&format!("attn_{role}_norm"), &format!("self_attn.{role}_norm")]), &[head_size])
        };
        let mlp = |role: &str| {
            let width = experts.map_or(config.mlp_width, |experts| experts.width);
            let shape @ [rows, cols] = if role == "down" { [hidden, width] } else { [width, hidden] };
            match experts {
                Some(experts) => {
                    Ok(Projection { weight: self.experts(&prefix, role, [experts.count, rows, cols])?, bias: None })
                }
                None => self.projection(&stem([&format!("ffn_{role}"), &format!("mlp.{role}_proj")]), shape, false),
            }
        };
        Ok(LayerEntries {
            attention_norm: self.weight(&stem(["attn_norm", "input_layernorm"]), &[hidden])?,
            qkv: [attention("q", heads)?, attention("k", kv_heads)?, attention("v", kv_heads)?],
            head_norms: if config.has_head_norms { Some([head_norm("q")?, head_norm("k")?]) } else { None },
            output: self.projection(&stem(["attn_output", "self_attn.o_proj"]), [hidden, heads * head_size], false)?,
            mlp_norm: self.weight(&stem(["ffn_norm", "post_attention_layernorm"]), &[hidden])?,
            router: experts
                .map(|it| self.weight(&stem(["ffn_gate_inp", "mlp.gate"]), &[it.count, hidden]))
                .transpose()?,
            gate_and_up: [mlp("gate")?, mlp("up")?],
            down: mlp("down")?,
        })
    }

    pub fn catalogue(&self, config: &Config) -> Result<Catalogue> {
        let (table, head) = ([config.vocabulary, config.hidden], self.name(["output", "lm_head"]));
        let layers = config.layers.iter().enumerate().map(|(index, &layer)| self.layer(config, index, layer));
        let beyond = format!(
            "{}.{}.{}.weight",
            self.name(["blk", "model.layers"]),
            config.layers.len(),
            self.name(["attn_norm", "input_layernorm"])
        );
        ensure!(!self.holds(&beyond), "it has more than the {} layers of its config", config.layers.len());
        Ok(Catalogue {
            embedding: self.weight(self.name(["token_embd", "model.embed_tokens"]), &table)?,
            layers: layers.collect::<Result<_>>()?,
            norm: self.weight(self.name(["output_norm", "model.norm"]), &[config.hidden])?,
            head: (!config.is_tied)
                .then(|| self.weight(head, &table).context("its embeddings are not tied"))
                .transpose()?,
        })
    }
}
