//! The PTX reader: text to a [`Program`](crate::program::Program).

mod body;
mod declaration;
mod lexer;
mod operand;
mod reader;
mod scope;
mod types;

pub(crate) use operand::Operand;
pub(crate) use reader::read;
pub(crate) use types::Type;

type Parsed<T = ()> = Result<T, crate::ParseError>;
