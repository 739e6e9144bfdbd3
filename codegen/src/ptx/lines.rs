//! PTX as LLVM prints it: one statement a line, with a function's closing brace alone in the first column.

use crate::error::Place;

pub(super) struct Line<'a> {
    pub text: &'a str,
    /// The author's line that it came from.
    pub place: Option<Place>,
}

impl<'a> Line<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, place: None }
    }

    /// Opcodes, directives, registers, symbols and numbers.
    pub fn words(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let separates = |letter: char| !(letter.is_ascii_alphanumeric() || "_$%.:".contains(letter));
        self.text.split(separates).filter(|word| !word.is_empty())
    }

    pub fn opcode(&self) -> &'a str {
        self.words().next().unwrap_or_default()
    }

    pub fn is_instruction(&self) -> bool {
        self.text.starts_with('\t') && !self.text.trim_start().starts_with(['.', '}', '/'])
    }

    /// The destination and source of a plain copy or address conversion.
    pub fn copy(&self) -> Option<(&'a str, &'a str)> {
        let mut words = self.words();
        let copies = matches!(words.next()?, "mov.b32" | "mov.b64" | "cvta.global.u64");
        let (to, from) = (words.next()?, words.next()?);
        (copies && words.next().is_none() && !self.text.contains('{')).then_some((to, from))
    }

    /// The name of the module's variable that it declares, and its initial values.
    pub fn variable(&self) -> Option<(&'a str, impl Iterator<Item = &'a str> + use<'a>)> {
        let mut words = self.words();
        (self.text.starts_with(".global ")).then_some(())?;
        let name = words.nth(4)?;
        // Skip an array's length.
        Some((name, words.skip(usize::from(self.text.contains('['))).filter(|word| *word != "generic")))
    }
}
