//! The PTX parser, which turns text into a [`Program`](crate::program::Program).

mod body;
mod declaration;
mod lexer;
mod operand;
mod reader;
mod scope;

pub(crate) use reader::read;

/// PTX text that is malformed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("PTX line {line}: {message}")]
#[non_exhaustive]
pub struct ParseError {
    /// The line of the PTX text, from 1.
    pub line: u32,
    /// What is wrong there.
    pub message: String,
}

type Parsed<T = ()> = Result<T, ParseError>;
