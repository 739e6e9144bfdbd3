//! Text to tokens.

use super::{ParseError, Parsed};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Token<'a> {
    /// A name, a directive with its dot, or an opcode with all its modifiers.
    Word(&'a str),
    Integer(u64),
    Single(f32),
    Double(f64),
    /// What stands between the quotes.
    Text(&'a str),
    Mark(char),
    End,
}

/// A cursor over the tokens of a module.
pub(super) struct Tokens<'a> {
    tokens: Vec<(Token<'a>, u32)>,
    position: usize,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

fn word_len(bytes: &[u8]) -> usize {
    let is_directive = bytes[0] == b'.';
    let mut len = 1;
    loop {
        match bytes[len..] {
            [byte, ..] if is_name_byte(byte) => len += 1,
            [b'.', ..] if !is_directive => len += 1,
            [b':', b':', ..] => len += 2,
            _ => return len,
        }
    }
}

fn number_len(bytes: &[u8]) -> usize {
    let is_decimal = !matches!(bytes, [b'0', b'x' | b'X' | b'f' | b'F' | b'd' | b'D', ..]);
    let continues = |at: usize| {
        let is_exponent_sign = is_decimal && matches!(bytes[at - 1..=at], [b'e' | b'E', b'+' | b'-']);
        is_name_byte(bytes[at]) || bytes[at] == b'.' || is_exponent_sign
    };
    (1..bytes.len()).find(|&at| !continues(at)).unwrap_or(bytes.len())
}

fn number(text: &str) -> Option<Token<'static>> {
    let integer = |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
    Some(match text.split_at_checked(2).unwrap_or(("", text)) {
        ("0x" | "0X", digits) => Token::Integer(integer(digits, 16)?),
        ("0b" | "0B", digits) => Token::Integer(integer(digits, 2)?),
        ("0f" | "0F", digits) => Token::Single(f32::from_bits(u32::from_str_radix(digits, 16).ok()?)),
        ("0d" | "0D", digits) => Token::Double(f64::from_bits(integer(digits, 16)?)),
        _ if text.contains(['.', 'e', 'E']) => Token::Double(text.parse().ok()?),
        _ => Token::Integer(integer(text, if text.starts_with('0') { 8 } else { 10 })?),
    })
}

/// The length of a string literal, with its quotes.
fn text_len(bytes: &[u8]) -> Option<usize> {
    let mut len = 1;
    loop {
        match bytes.get(len)? {
            b'"' => return Some(len + 1),
            b'\n' => return None,
            b'\\' => len += 2,
            _ => len += 1,
        }
    }
}

fn first_line(text: &str) -> &str {
    text.split_once('\n').map_or(text, |(line, _)| line)
}

impl<'a> Tokens<'a> {
    pub fn new(mut rest: &'a str) -> Parsed<Self> {
        let (mut tokens, mut line, mut is_inline_asm) = (Vec::new(), 1u32, false);
        while let Some(first) = rest.chars().next() {
            let error = move |message: String| ParseError { line, message };
            let bytes = rest.as_bytes();
            let (token, len) = match bytes {
                [b'\n', ..] => {
                    line = line.saturating_add(1);
                    (None, 1)
                }
                [b' ' | b'\t' | b'\r' | 0, ..] => (None, 1),
                [b'/', b'/', ..] => {
                    match first_line(rest).trim_end() {
                        "// begin inline asm" => is_inline_asm = true,
                        "// end inline asm" => is_inline_asm = false,
                        _ => {}
                    }
                    (None, first_line(rest).len())
                }
                // LLVM numbers the lines of inline assembly as if they stood in the source. Triton's do not.
                [b'.', b'l', b'o', b'c', b' ' | b'\t', ..] if is_inline_asm => (None, first_line(rest).len()),
                [b'/', b'*', ..] => {
                    let len = rest[2..].find("*/").ok_or_else(|| error("this comment never ends".into()))? + 4;
                    line = line.saturating_add(rest[..len].matches('\n').count() as u32);
                    (None, len)
                }
                [b'"', ..] => {
                    let len = text_len(bytes).ok_or_else(|| error("this string never ends".into()))?;
                    (Some(Token::Text(&rest[1..len - 1])), len)
                }
                [b'0'..=b'9', ..] => {
                    let text = &rest[..number_len(bytes)];
                    (Some(number(text).ok_or_else(|| error(format!("`{text}` is not a number")))?), text.len())
                }
                [byte, ..] if is_name_byte(*byte) || matches!(byte, b'.' | b'%') => {
                    let len = word_len(bytes);
                    (Some(Token::Word(&rest[..len])), len)
                }
                _ if first.is_ascii_punctuation() => (Some(Token::Mark(first)), 1),
                _ => return Err(error(format!("unexpected character {first:?}"))),
            };
            tokens.extend(token.map(|token| (token, line)));
            rest = &rest[len..];
        }
        tokens.push((Token::End, line));
        Ok(Self { tokens, position: 0 })
    }

    pub fn peek(&self) -> Token<'a> {
        self.tokens[self.position].0
    }

    pub fn next(&mut self) -> Token<'a> {
        let token = self.peek();
        self.position += usize::from(token != Token::End);
        token
    }

    /// The line of the next token.
    pub fn line(&self) -> u32 {
        self.tokens[self.position].1
    }

    /// An error at the last token taken.
    pub fn error<T>(&self, message: impl Into<String>) -> Parsed<T> {
        Err(ParseError { line: self.tokens[self.position.saturating_sub(1)].1, message: message.into() })
    }

    /// An error at the next token.
    pub fn expected<T>(&self, wanted: &str) -> Parsed<T> {
        let found = match self.peek() {
            Token::Word(word) => format!("`{word}`"),
            Token::Mark(mark) => format!("`{mark}`"),
            Token::Text(_) => "a string".to_owned(),
            Token::End => "the end of the text".to_owned(),
            _ => "a number".to_owned(),
        };
        Err(ParseError { line: self.line(), message: format!("expected {wanted}, found {found}") })
    }

    fn take_if(&mut self, token: Token) -> bool {
        let found = self.peek() == token;
        self.position += usize::from(found);
        found
    }

    pub fn take(&mut self, mark: char) -> bool {
        self.take_if(Token::Mark(mark))
    }

    pub fn take_word(&mut self, word: &str) -> bool {
        self.take_if(Token::Word(word))
    }

    pub fn expect(&mut self, mark: char) -> Parsed {
        if self.take(mark) { Ok(()) } else { self.expected(&format!("`{mark}`")) }
    }

    pub fn name(&mut self) -> Parsed<&'a str> {
        match self.peek() {
            Token::Word(word) if !word.starts_with('.') => {
                self.next();
                Ok(word)
            }
            _ => self.expected("a name"),
        }
    }

    /// One or more names, with commas between them.
    pub fn names(&mut self) -> Parsed<Vec<&'a str>> {
        let mut names = vec![self.name()?];
        while self.take(',') {
            names.push(self.name()?);
        }
        Ok(names)
    }

    pub fn integer(&mut self) -> Parsed<u64> {
        let negative = self.take('-');
        let Token::Integer(value) = self.peek() else { return self.expected("an integer") };
        self.next();
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    pub fn count(&mut self) -> Parsed<u32> {
        let value = self.integer()?;
        u32::try_from(value).or_else(|_| self.error(format!("{value} does not fit in 32 bits")))
    }

    /// Skips a directive that ends with its line.
    pub fn skip_line(&mut self, line: u32) {
        while self.line() == line && self.next() != Token::End {}
    }

    pub fn skip_past(&mut self, mark: char) -> Parsed {
        while !self.take(mark) {
            if self.next() == Token::End {
                return self.expected(&format!("`{mark}`"));
            }
        }
        Ok(())
    }
}
