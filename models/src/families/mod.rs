//! What each `model_type` builds from its keys. The layers and the defaults are those of `transformers`.

mod decoder;
mod decoders;
mod encoder;
mod experts;
mod gemma4;
mod gpt;
mod mixer;
mod nemotron_h;
mod seq2seq;
mod windows;

use std::cell::RefCell;

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use crate::keys::Keys;
use crate::linear::{Linear, Sharding};
use crate::model::Model;

/// Where models of several parts keep their language model.
const TEXT_CONFIGS: &str = "text_config|llm_config|language_config";
/// Substrings of config keys, and the part of the model that such a key stands for.
const TOWERS: [(&[&str], &str); 3] = [
    (&["vision", "visual", "img_processor"], "the vision tower and its projector"),
    (&["audio", "speech"], "the audio tower"),
    (&["esmfold"], "the folding trunk"),
];
const TASK_HEADS: [&str; 4] = ["Classification", "ForQuestionAnswering", "ForMultipleChoice", "RewardModel"];

/// A language model's keys, and what the config around them says.
struct Source<'a> {
    keys: Keys<'a>,
    family: &'a str,
    /// The first entry of `architectures`, or the empty string.
    class: &'a str,
    /// The config's `tie_word_embeddings`.
    is_tied: Option<bool>,
}

pub fn read(config: &Map<String, Value>, model_type: Option<&str>) -> Result<Model> {
    let assumed = RefCell::default();
    let top = Keys::new(config, &assumed);
    let keys = top.child(TEXT_CONFIGS).unwrap_or(Keys::new(config, &assumed));
    let own = keys.text("model_type")?.filter(|name| !name.is_empty()).or(top.text("model_type")?);
    let Some(family) = model_type.or(own) else {
        bail!("{}; if it is built like a known one, say which, as in `--model-type llama`", keys.missing("model_type"));
    };
    let class = top.texts("architectures")?.and_then(|classes| classes.first().copied()).unwrap_or_default();
    let is_tied = top.flag("tie_word_embeddings")?.or(keys.flag("tie_word_embeddings")?);
    let source = Source { keys, family, class, is_tied };

    let mut model = source.model()?;
    family.clone_into(&mut model.family);
    if !source.has_lm_head() {
        model.left_out.push(format!("any head: {class:.60} has no LM head"));
    }
    for key in top.names().filter(|key| top.child(key).is_some()) {
        let tower = TOWERS.iter().find(|(words, _)| words.iter().any(|word| key.contains(word)));
        model.left_out.extend(tower.map(|(_, part)| format!("{part} (`{key:.60}`)")));
    }
    if let Some(layers @ 1..) = source.keys.count("num_nextn_predict_layers|mtp_num_hidden_layers|num_mtp_modules")? {
        model.left_out.push(format!("{layers} multi-token prediction layer{}", if layers == 1 { "" } else { "s" }));
    }
    if model_type.is_some() && model_type != own {
        model.assumed.push(format!("it is built as `{family}` is, as `--model-type` says"));
    }
    model.assumed.extend(assumed.take());
    model.checked()
}

impl Source<'_> {
    fn model(&self) -> Result<Model> {
        if let Some(family) = decoders::find(self.family) {
            return decoder::read(self, family);
        }
        match self.family {
            "gemma4" | "gemma4_text" => gemma4::read(self),
            "nemotron_h" => nemotron_h::read(self),
            "gpt2" | "gpt_bigcode" | "gptj" | "codegen" => gpt::gpt2(self),
            "gpt_neo" => gpt::neo(self),
            "opt" => gpt::opt(self),
            "bloom" => gpt::bloom(self),
            "falcon" | "RefinedWeb" | "RefinedWebModel" => gpt::falcon(self),
            "mpt" => gpt::mpt(self),
            "dbrx" => gpt::dbrx(self),
            "chatglm" => gpt::chatglm(self),
            "bert" | "roberta" | "xlm-roberta" | "camembert" | "megatron-bert" | "mpnet" | "esm" => encoder::bert(self),
            "distilbert" => encoder::distilbert(self),
            "modernbert" => encoder::modernbert(self),
            "vit" | "deit" => encoder::vit(self),
            "t5" | "mt5" | "umt5" => seq2seq::t5(self),
            "bart" | "mbart" | "marian" | "pegasus" | "m2m_100" | "whisper" => seq2seq::bart(self),
            unknown => bail!(
                "the architecture `{unknown:.60}` is unknown, and its layers are not guessed at; if it is built like a \
                 known one, say which, as in `--model-type llama`, or give its sizes with `--hidden`, `--mlp`, \
                 `--heads` and `--layers`"
            ),
        }
    }

    /// A bare class such as `BertModel` has no LM head, unless the model's own code gives it one.
    fn has_lm_head(&self) -> bool {
        let is_bare = self.class.ends_with("Model")
            && !["LMHead", "MTModel", "Chat"].iter().any(|word| self.class.contains(word))
            && !self.keys.is_nested();
        !is_bare && !TASK_HEADS.iter().any(|head| self.class.ends_with(head))
    }

    /// Whether the LM head is tied, if there is one.
    fn head(&self, is_tied_by_default: bool) -> Option<bool> {
        self.has_lm_head().then(|| self.is_tied.unwrap_or(is_tied_by_default))
    }
}

impl Model {
    /// Adds the token embeddings and, if `is_tied` is `Some`, an LM head that is tied to them or not.
    pub(crate) fn with_vocabulary(mut self, tokens: usize, width: usize, is_tied: Option<bool>) -> Self {
        self.add_table(tokens, width);
        let head = Linear::new("lm_head", width, tokens, Sharding::Vocabulary);
        self.outer.extend(is_tied.map(|is_tied| Linear { is_tied, ..head }));
        self
    }

    fn add_table(&mut self, rows: usize, width: usize) {
        self.embeddings += rows as u128 * width as u128;
    }
}
