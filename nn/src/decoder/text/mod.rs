//! A model's tokenizer and chat template.

mod chat;
mod gguf;

use std::path::Path;

use anyhow::{Context, anyhow};
use serde_json::Value;
use tilewright::tensor_file::read_text;
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions, Tokenizer};

use self::chat::Chat;
pub use self::chat::Message;
use super::keys::get;
use crate::{Error, Result};

/// Turns text into a model's tokens, and back.
pub struct Text {
    tokenizer: Tokenizer,
    chat: Chat,
    /// The tokens that end a reply.
    stops: Vec<u32>,
}

/// Decodes tokens as they come. A character may take several.
pub struct TextStream<'a> {
    text: &'a Text,
    stream: DecodeStream,
    /// The tokens since the last that completed a character.
    pending: Vec<u32>,
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::BadInput { layer: "the tokenizer", reason: cause.to_string() }
}

fn parse_tokenizer(json: &str) -> anyhow::Result<Tokenizer> {
    tokenizers::from_str(json).map_err(|cause| anyhow!("cannot read its tokenizer: {cause}"))
}

impl Text {
    pub(super) fn of_folder(folder: &Path) -> anyhow::Result<Option<Self>> {
        let text = |name: &str| {
            let path = folder.join(name);
            path.exists().then(|| read_text(&path).with_context(|| format!("cannot read its {name}"))).transpose()
        };
        let json = |name: &str| {
            let parse = |text: String| serde_json::from_str(&text).with_context(|| format!("cannot read its {name}"));
            text(name)?.map_or(Ok(Value::Null), parse)
        };
        let Some(tokenizer) = text("tokenizer.json")? else { return Ok(None) };
        let settings = json("tokenizer_config.json")?;
        let token =
            |key: &str| settings[key].as_str().or(settings[key]["content"].as_str()).unwrap_or_default().to_owned();
        let named = settings["chat_template"].as_array().and_then(|all| all.iter().find(|it| it["name"] == "default"));
        let inline = named.map_or(&settings["chat_template"], |it| &it["template"]).as_str().map(str::to_owned);
        let chat = Chat {
            template: text("chat_template.jinja")?.or(inline),
            bos: token("bos_token"),
            eos: token("eos_token"),
        };
        let stops = get::<Value>(&json("generation_config.json")?, "eos_token_id")?
            .or(get(&json("config.json")?, "eos_token_id")?);
        let stops = stops.iter().flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
        let stops = stops.filter_map(|id| id.as_u64()?.try_into().ok()).collect();
        Ok(Some(Self { tokenizer: parse_tokenizer(&tokenizer)?, chat, stops }))
    }

    pub(super) fn of_gguf(metadata: &Value) -> anyhow::Result<Option<Self>> {
        let Some(vocabulary) = gguf::Vocabulary::read(metadata)? else { return Ok(None) };
        let tokenizer = parse_tokenizer(&vocabulary.tokenizer()?.to_string())?;
        let chat = Chat {
            template: get(metadata, "tokenizer.chat_template")?,
            bos: vocabulary.special("bos")?,
            eos: vocabulary.special("eos")?,
        };
        Ok(Some(Self { tokenizer, chat, stops: vocabulary.stops()? }))
    }

    fn encode_with(&self, text: &str, adds_specials: bool) -> Result<Vec<u32>> {
        let options =
            EncodeOptions::default().with_add_special_tokens(adds_specials).without_padding().without_truncation();
        Ok(self.tokenizer.encode(text, &options).wait().map_err(failure)?[0].ids().to_vec())
    }

    /// The tokens of a plain prompt, after any that the model puts at the beginning of a sequence.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_with(text, true)
    }

    /// The tokens of a conversation in the model's chat template, up to where the assistant's reply begins.
    pub fn encode_chat(&self, messages: &[Message<'_>]) -> Result<Vec<u32>> {
        let failure = |reason| Error::BadInput { layer: "the chat template", reason };
        self.encode_with(&self.chat.render(messages).map_err(failure)?, false)
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.tokenizer.decode(tokens, &DecodeOptions::default()).map_err(failure)
    }

    /// A decoder for the tokens that follow `prompt`.
    pub fn stream(&self, prompt: &[u32]) -> TextStream<'_> {
        let stream = self.tokenizer.decode_stream(prompt.to_vec(), DecodeOptions::default());
        TextStream { text: self, stream, pending: Vec::new() }
    }

    /// Whether `token` ends the model's reply.
    pub fn is_stop(&self, token: u32) -> bool {
        self.stops.contains(&token)
    }
}

impl TextStream<'_> {
    /// The text that `token` completes, which may be empty.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.pending.push(token);
        let piece = self.stream.step(&[token]).map_err(failure)?;
        Ok(piece.inspect(|_| self.pending.clear()).unwrap_or_default())
    }

    /// The text that is left if the last tokens end within a character, which then shows as U+FFFD.
    pub fn finish(self) -> Result<String> {
        self.text.decode(&self.pending)
    }
}
