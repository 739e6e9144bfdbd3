//! Renders a conversation through a model's Jinja template, as transformers does.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind, Value};
use serde::Serialize;
use serde_json::json;

/// A template comes with a downloaded file, so its instructions are limited. Real ones take a few hundred a message.
const MAX_INSTRUCTIONS: u64 = 10_000_000;

/// One turn of a conversation.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Message<'a> {
    /// `system`, `user` or `assistant`.
    pub role: &'a str,
    /// What was said.
    pub content: &'a str,
}

pub struct Chat {
    pub template: Option<String>,
    pub bos: String,
    pub eos: String,
}

impl Chat {
    pub fn render(&self, messages: &[Message<'_>]) -> Result<String, String> {
        let template = self.template.as_deref().ok_or("the model has none; give it a plain prompt")?;
        let render = || {
            let mut environment = Environment::new();
            environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
            environment.set_fuel(Some(MAX_INSTRUCTIONS));
            environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
            environment.add_function("raise_exception", |reason: String| {
                Err::<(), _>(Error::new(ErrorKind::InvalidOperation, reason))
            });
            // Jinja's own filter escapes what HTML would misread, such as apostrophes, and transformers' does not.
            environment.add_filter("tojson", |value: Value| {
                serde_json::to_string(&value)
                    .map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))
            });
            // In Python, none is not iterable.
            environment.add_test("iterable", |value: Value| !value.is_none() && value.try_iter().is_ok());
            let values = json!({
                "messages": messages,
                "add_generation_prompt": true,
                "bos_token": self.bos,
                "eos_token": self.eos,
                "tools": null,
            });
            environment.render_str(template, Serde(values))
        };
        render().map_err(|cause| cause.to_string())
    }
}
