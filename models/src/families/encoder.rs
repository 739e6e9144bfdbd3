//! Encoders: BERT and its kin, ESM, and the vision transformer.

use anyhow::Result;

use super::Source;
use crate::keys::Keys;
use crate::layer::{Heads, Layer, Mlp};
use crate::linear::{Linear, Sharding};
use crate::model::Model;

/// The keys of the hidden size, the heads, the MLP's width and the layers.
const BERT_KEYS: [&str; 4] = ["hidden_size", "num_attention_heads", "intermediate_size", "num_hidden_layers"];

fn stack(keys: &Keys<'_>, [hidden, heads, width, layers]: [&str; 4], is_gated: bool) -> Result<Model> {
    let (hidden, queries) = (keys.required(hidden)?, keys.required(heads)?);
    let mlp = Mlp { width: keys.required(width)?, is_gated };
    let layer = Layer::plain(hidden, Heads::across(hidden, queries, queries)?, mlp).uncached();
    Ok(Model { hidden, layers: vec![layer; keys.required_layers(layers)?], ..Model::default() })
}

/// Adds the embeddings and any masked-LM head, which has a square linear before the vocabulary projection.
fn with_vocabulary(source: &Source<'_>, mut model: Model) -> Result<Model> {
    let hidden = model.hidden;
    if source.has_lm_head() {
        model.outer.push(Linear::new("lm_head.dense", hidden, hidden, Sharding::Replicated));
    }
    Ok(model.with_vocabulary(source.keys.required("vocab_size")?, hidden, source.head(true)))
}

pub fn bert(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let mut model = stack(keys, BERT_KEYS, false)?;
    if keys.text("position_embedding_type")? != Some("rotary") {
        let positions = if source.family == "esm" { 1026 } else { 512 };
        model.add_table(keys.or_default("max_position_embeddings", positions)?, model.hidden);
    }
    if !matches!(source.family, "esm" | "mpnet") {
        model.add_table(keys.count_or_default("type_vocab_size", 2)?, model.hidden);
    }
    if source.family == "esm" {
        model.left_out.push("the contact head".to_owned());
    } else if !source.class.ends_with("ForMaskedLM") {
        model.left_out.push("any pooler, which takes one row of each sequence".to_owned());
    }
    if keys.flag("add_cross_attention")? == Some(true) {
        model.left_out.push("cross-attention to another model (`add_cross_attention`)".to_owned());
    }
    with_vocabulary(source, model)
}

pub fn distilbert(source: &Source<'_>) -> Result<Model> {
    let mut model = stack(&source.keys, ["dim", "n_heads", "hidden_dim", "n_layers"], false)?;
    model.add_table(source.keys.or_default("max_position_embeddings", 512)?, model.hidden);
    with_vocabulary(source, model)
}

pub fn modernbert(source: &Source<'_>) -> Result<Model> {
    with_vocabulary(source, stack(&source.keys, BERT_KEYS, true)?)
}

/// A vision transformer, whose tokens are image patches.
pub fn vit(source: &Source<'_>) -> Result<Model> {
    let mut model = stack(&source.keys, BERT_KEYS, false)?;
    model.left_out.push("the embeddings of patches and positions".to_owned());
    Ok(model)
}
