//! Encoder-decoders.

use anyhow::Result;

use super::Source;
use crate::layer::{Heads, Layer, Mlp};
use crate::model::Model;

fn decoder_layer(hidden: usize, heads: Heads, mlp: Mlp) -> Layer {
    Layer::default().attention(hidden, heads).cross_attention(hidden, heads).mlp("mlp", hidden, mlp).in_stack("decoder")
}

pub fn t5(source: &Source<'_>) -> Result<Model> {
    let (keys, is_first) = (&source.keys, source.family == "t5");
    let (hidden, queries) = (keys.size("d_model", 512)?, keys.size("num_heads", if is_first { 8 } else { 6 })?);
    let heads = Heads::new(queries, queries, keys.size("d_kv", 64)?)?;
    let is_gated = keys.text("feed_forward_proj")?.map_or(!is_first, |kind| kind.starts_with("gated"));
    let mlp = Mlp { width: keys.size("d_ff", if is_first { 2048 } else { 1024 })?, is_gated };
    let encoders = keys.layers("num_layers", if is_first { 6 } else { 8 })?;
    let decoders = match keys.optional("num_decoder_layers")? {
        _ if source.class.ends_with("EncoderModel") => 0,
        Some(_) => keys.required_layers("num_decoder_layers")?,
        None => encoders,
    };
    let mut layers = vec![Layer::plain(hidden, heads, mlp).in_encoder(); encoders];
    layers.extend(vec![decoder_layer(hidden, heads, mlp); decoders]);
    let model = Model { hidden, layers, ..Model::default() };
    // Newer `transformers` releases save every T5 as tied, and mark an untied head with this key.
    let has_own_head = keys.flag("scale_decoder_outputs")? == Some(false);
    let is_tied = source.head(is_first).map(|is_tied| is_tied && !has_own_head);
    Ok(model.with_vocabulary(keys.size("vocab_size", if is_first { 32_128 } else { 250_112 })?, hidden, is_tied))
}

pub fn bart(source: &Source<'_>) -> Result<Model> {
    let keys = &source.keys;
    let hidden = keys.required("d_model")?;
    let sizes = |stack: &str| {
        let queries = keys.required(&format!("{stack}_attention_heads"))?;
        let mlp = Mlp { width: keys.required(&format!("{stack}_ffn_dim"))?, is_gated: false };
        anyhow::Ok((keys.required_layers(&format!("{stack}_layers"))?, Heads::across(hidden, queries, queries)?, mlp))
    };
    let (encoders, heads, mlp) = sizes("encoder")?;
    let mut layers = vec![Layer::plain(hidden, heads, mlp).in_encoder(); encoders];
    let (decoders, heads, mlp) = sizes("decoder")?;
    layers.extend(vec![decoder_layer(hidden, heads, mlp); decoders]);

    let mut model = Model { hidden, layers, ..Model::default() };
    let positions = match source.family {
        "whisper" => {
            model.left_out.push("the two convolutions before the encoder".to_owned());
            keys.or_default("max_source_positions", 1500)? + keys.or_default("max_target_positions", 448)?
        }
        // Each stack has a table, numbered from 2.
        "bart" | "mbart" => 2 * (keys.or_default("max_position_embeddings", 1024)? + 2),
        // Sinusoids are not learned.
        _ => 0,
    };
    model.add_table(positions, hidden);
    let mut vocabulary = keys.required("vocab_size")?;
    if keys.flag("share_encoder_decoder_embeddings")? == Some(false) {
        model.add_table(vocabulary, hidden);
        vocabulary = keys.or_default("decoder_vocab_size", vocabulary)?;
    }
    Ok(model.with_vocabulary(vocabulary, hidden, source.head(true)))
}
