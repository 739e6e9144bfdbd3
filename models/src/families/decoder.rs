//! Llama-style decoders: each layer has attention or another token mixer, and then an MLP or experts.

use anyhow::{Result, bail};

use super::decoders::Decoder;
use super::experts::{EXPERTS, Experts};
use super::mixer::{self, Mixer};
use super::{Source, windows};
use crate::layer::{Layer, Mlp};
use crate::model::Model;

pub fn read(source: &Source<'_>, family: Decoder) -> Result<Model> {
    let (keys, [hidden, width, layers, queries, vocabulary]) = (&source.keys, family.sizes);
    let (hidden, layers) = (keys.size("hidden_size", hidden)?, keys.layers("num_hidden_layers", layers)?);
    let queries = keys.size("num_attention_heads", queries)?;
    let heads = || mixer::heads(keys, hidden, queries, family.key_heads, family.head_size);
    // The first half of each layer. Latent attention reads no `heads`.
    let mixers = match family.mixer {
        Mixer::Attention => vec![Layer::default().attention(hidden, heads()?); layers],
        Mixer::Latent => vec![mixer::latent(keys, hidden, queries)?; layers],
        Mixer::Indexed => mixer::indexed(keys, hidden, mixer::latent(keys, hidden, queries)?, layers)?,
        Mixer::Delta => mixer::delta(keys, hidden, heads()?, layers)?,
    };
    let mixture = family.experts.map(|(kind, defaults)| kind.read(keys, defaults, layers)).transpose()?;
    if let (None, Some(experts @ 2..)) = (&mixture, keys.count(EXPERTS)?) {
        bail!(
            "it has {experts} experts, but `{}` has none; name another architecture with `--model-type`",
            source.family
        );
    }
    let is_llama4 = matches!(family.experts, Some((Experts::Llama4, _)));
    let width_key = if is_llama4 { "intermediate_size_mlp" } else { "intermediate_size" };

    let mut model = Model { hidden, ..Model::default() };
    for (index, (mixer, window)) in mixers.into_iter().zip(windows::read(source, layers)?).enumerate() {
        let layer = Layer { window, ..mixer };
        model.layers.push(match mixture.as_ref().filter(|mixture| mixture.is_in[index]) {
            Some(mixture) => mixture.add_to(layer, hidden),
            None => layer.mlp("mlp", hidden, Mlp { width: keys.size(width_key, width)?, is_gated: family.is_gated }),
        });
    }
    Ok(model.with_vocabulary(keys.size("vocab_size", vocabulary)?, hidden, source.head(family.is_tied)))
}
