//! PTX as LLVM prints it: one statement a line, with a function's closing brace alone in the first column.

use crate::location::Location;

#[derive(Clone)]
pub(super) struct Line<'a> {
    pub text: &'a str,
    /// The author's source line that this PTX line came from.
    pub location: Option<Location>,
    /// The fetched crate that this PTX line came from.
    pub dependency: Option<&'a str>,
}

impl<'a> Line<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, location: None, dependency: None }
    }

    /// Opcodes, directives, registers, symbols and numbers.
    pub fn words(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        // Cargo leaves a build script unoptimised, and `str::split` then takes minutes over the stock kernels.
        let (text, bytes, mut end) = (self.text, self.text.as_bytes(), 0);
        let len = bytes.len();
        std::iter::from_fn(move || {
            let mut start = end;
            while end < len {
                match bytes[end] {
                    b'a'..=b'z' | b'0'..=b'9' | b'A'..=b'Z' | b'%' | b'.' | b'_' | b'$' | b':' => {}
                    _ if start < end => break,
                    _ => start += 1,
                }
                end += 1;
            }
            if start < end { Some(&text[start..end]) } else { None }
        })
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

    /// The name and the initial values of the global variable that this line declares, if it declares one.
    pub fn variable(&self) -> Option<(&'a str, impl Iterator<Item = &'a str> + use<'a>)> {
        let mut words = self.words();
        (self.text.starts_with(".global ")).then_some(())?;
        let name = words.nth(4)?;
        // Skip an array's length.
        Some((name, words.skip(usize::from(self.text.contains('['))).filter(|word| *word != "generic")))
    }
}
