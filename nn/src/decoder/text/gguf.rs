//! A GGUF file's vocabulary, as the `tokenizer.json` that it was converted from.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value, json};

use crate::decoder::keys::get;

/// ggml's types of token.
const NORMAL: i32 = 1;
const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;
/// Control tokens that end a reply, whichever the file names as its end of sequence.
const STOPS: [&str; 5] = ["<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end_of_text|>", "<|endoftext|>"];

/// The patterns that cut text into words, which a GGUF file only names. Each is its model's published one.
const LLAMA_3: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const QWEN_2: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub struct Vocabulary<'a> {
    metadata: &'a Value,
    is_sentencepiece: bool,
    tokens: Vec<String>,
    types: Vec<i32>,
}

/// The parts in which kinds of tokenizer differ.
struct Pipeline {
    normalizer: Value,
    pre_tokenizer: Value,
    decoder: Value,
    merges: Vec<[String; 2]>,
    /// Whether a word that is in the vocabulary is one token, whatever the merges would make of it.
    prefers_words: bool,
    adds_bos: bool,
}

impl<'a> Vocabulary<'a> {
    pub fn read(metadata: &'a Value) -> Result<Option<Self>> {
        let is_sentencepiece = match get::<String>(metadata, "tokenizer.ggml.model")?.as_deref() {
            None | Some("none" | "no_vocab") => return Ok(None),
            Some("llama") => true,
            Some("gpt2") => false,
            Some(other) => bail!("its tokenizer is of the kind {other:?}, and only llama and gpt2 are read"),
        };
        let tokens: Vec<String> = get(metadata, "tokenizer.ggml.tokens")?.context("its tokenizer has no tokens")?;
        let types = get(metadata, "tokenizer.ggml.token_type")?.unwrap_or_else(|| vec![NORMAL; tokens.len()]);
        ensure!(types.len() == tokens.len(), "it has {} tokens, and types for {}", tokens.len(), types.len());
        Ok(Some(Self { metadata, is_sentencepiece, tokens, types }))
    }

    fn id(&self, name: &str) -> Result<Option<usize>> {
        Ok(get::<usize>(self.metadata, &format!("tokenizer.ggml.{name}_token_id"))?
            .filter(|&id| id < self.tokens.len()))
    }

    /// The text of a token such as `bos`, or nothing.
    pub fn special(&self, name: &str) -> Result<String> {
        Ok(self.id(name)?.map(|id| self.tokens[id].clone()).unwrap_or_default())
    }

    pub fn stops(&self) -> Result<Vec<u32>> {
        let known =
            (0..self.tokens.len()).filter(|&id| self.types[id] == CONTROL && STOPS.contains(&&*self.tokens[id]));
        Ok([self.id("eos")?, self.id("eot")?].into_iter().flatten().chain(known).map(|id| id as u32).collect())
    }

    fn byte_level(&self) -> Result<Pipeline> {
        let bytes = |cuts: bool| json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": cuts });
        let words = |pattern: &str| {
            vec![
                json!({ "type": "Split", "pattern": { "Regex": pattern }, "behavior": "Isolated", "invert": false }),
                bytes(false),
            ]
        };
        let (steps, is_like_llama_3, normalizer) = match get::<String>(self.metadata, "tokenizer.ggml.pre")?.as_deref()
        {
            Some("llama-bpe" | "llama3" | "llama-v3") => (words(LLAMA_3), true, Value::Null),
            Some("tekken") => (words(TEKKEN), true, Value::Null),
            Some("qwen2" | "deepseek-r1-qwen") => (words(QWEN_2), false, json!({ "type": "NFC" })),
            Some("smollm") => {
                (vec![json!({ "type": "Digits", "individual_digits": true }), bytes(true)], false, Value::Null)
            }
            None | Some("default" | "gpt-2") => (vec![bytes(true)], false, Value::Null),
            Some(other) => {
                bail!("its pre-tokenizer is {other:?}, and only llama-bpe, tekken, qwen2, smollm and gpt-2 are known")
            }
        };
        let merges: Vec<String> = get(self.metadata, "tokenizer.ggml.merges")?.unwrap_or_default();
        let pair = |merge: &String| merge.split_once(' ').map(|(left, right)| [left.to_owned(), right.to_owned()]);
        Ok(Pipeline {
            normalizer,
            pre_tokenizer: json!({ "type": "Sequence", "pretokenizers": steps }),
            decoder: bytes(true),
            merges: merges.iter().map(pair).collect::<Option<_>>().context("one of its merges is not two tokens")?,
            prefers_words: is_like_llama_3,
            adds_bos: is_like_llama_3,
        })
    }

    /// SentencePiece stores no merges: any two tokens merge into a third, in the order of the thirds' scores.
    fn sentencepiece(&self) -> Result<Pipeline> {
        let scores: Vec<f32> = get(self.metadata, "tokenizer.ggml.scores")?.unwrap_or_default();
        let pieces = self.tokens.iter().enumerate().filter(|&(id, _)| self.types[id] == NORMAL);
        let ids: HashMap<&str, usize> = pieces.map(|(id, token)| (token.as_str(), id)).collect();
        let mut merges = Vec::new();
        for (&token, &id) in &ids {
            let halves = token.char_indices().skip(1).map(|(at, _)| token.split_at(at));
            merges.extend(halves.filter_map(|(left, right)| Some([id, *ids.get(left)?, *ids.get(right)?])));
        }
        let score = |merge: &[usize; 3]| scores.get(merge[0]).copied().unwrap_or(0.0);
        merges.sort_by(|a, b| score(b).total_cmp(&score(a)).then(a.cmp(b)));
        let replace = |from: &str, to: &str| json!({ "type": "Replace", "pattern": { "String": from }, "content": to });
        let (mut normalizers, mut decoders) = (
            vec![replace(" ", "▁")],
            vec![replace("▁", " "), json!({ "type": "ByteFallback" }), json!({ "type": "Fuse" })],
        );
        if get(self.metadata, "tokenizer.ggml.add_space_prefix")? != Some(false) {
            normalizers.insert(0, json!({ "type": "Prepend", "prepend": "▁" }));
            decoders.push(json!({ "type": "Strip", "content": " ", "start": 1, "stop": 0 }));
        }
        Ok(Pipeline {
            normalizer: json!({ "type": "Sequence", "normalizers": normalizers }),
            pre_tokenizer: Value::Null,
            decoder: json!({ "type": "Sequence", "decoders": decoders }),
            merges: merges.iter().map(|&[_, left, right]| [left, right].map(|id| self.tokens[id].clone())).collect(),
            prefers_words: false,
            adds_bos: true,
        })
    }

    pub fn tokenizer(&self) -> Result<Value> {
        let pipeline = if self.is_sentencepiece { self.sentencepiece() } else { self.byte_level() }?;
        let added = self
            .tokens
            .iter()
            .zip(&self.types)
            .enumerate()
            .filter(|(_, it)| matches!(*it.1, UNKNOWN | CONTROL | USER_DEFINED));
        let added = added.map(|(id, (token, &kind))| {
            json!({
                "id": id, "content": token, "special": kind != USER_DEFINED,
                "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
            })
        });
        let adds_bos = get(self.metadata, "tokenizer.ggml.add_bos_token")?.unwrap_or(pipeline.adds_bos);
        let post_processor = self.id("bos")?.filter(|_| adds_bos).map(|id| {
            let bos = &self.tokens[id];
            let [first, a, b] = [("SpecialToken", bos.as_str()), ("Sequence", "A"), ("Sequence", "B")]
                .map(|(kind, id)| json!({ kind: { "id": id, "type_id": 0 } }));
            json!({
                "type": "TemplateProcessing", "single": [first, a], "pair": [first, a, b],
                "special_tokens": { bos: { "id": bos, "ids": [id], "tokens": [bos] } },
            })
        });
        let vocabulary: Map<_, _> = self.tokens.iter().cloned().zip((0..).map(|id: usize| Value::from(id))).collect();
        let unknown = self.types.iter().position(|&kind| kind == UNKNOWN).map(|id| &self.tokens[id]);
        Ok(json!({
            "version": "1.0",
            "added_tokens": added.collect::<Value>(),
            "normalizer": pipeline.normalizer,
            "pre_tokenizer": pipeline.pre_tokenizer,
            "post_processor": post_processor,
            "decoder": pipeline.decoder,
            "model": {
                "type": "BPE", "vocab": vocabulary, "merges": pipeline.merges, "unk_token": unknown,
                "fuse_unk": self.is_sentencepiece, "byte_fallback": self.is_sentencepiece, "ignore_merges": pipeline.prefers_words,
            },
        }))
    }
}
