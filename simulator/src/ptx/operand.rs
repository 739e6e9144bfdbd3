//! Parses the operands of an instruction.

use super::Parsed;
use super::lexer::Token;
use super::reader::Reader;
use super::scope::Symbol;
use crate::decode::Operand;
use crate::program::{Source, Special};

impl<'a> Reader<'a> {
    pub(super) fn operand(&mut self) -> Parsed<Operand<'a>> {
        if self.tokens.take('{') {
            return self.list('}').map(Operand::List);
        }
        if self.tokens.take('(') {
            return self.list(')').map(Operand::List);
        }
        if self.tokens.take('[') {
            return self.address();
        }
        let first = self.scalar()?;
        Ok(if self.tokens.take('|') { Operand::Pair(Box::new([first, self.scalar()?])) } else { first })
    }

    fn list(&mut self, close: char) -> Parsed<Vec<Operand<'a>>> {
        let mut items = Vec::new();
        while !self.tokens.take(close) {
            if !items.is_empty() {
                self.tokens.expect(',')?;
            }
            items.push(self.scalar()?);
        }
        Ok(items)
    }

    fn address(&mut self) -> Parsed<Operand<'a>> {
        let base = match self.scalar()? {
            Operand::Value(base) => base,
            Operand::Name(name) => return self.tokens.error(format!("`{name}` is not declared")),
            _ => return self.tokens.error("an address needs a register, a variable or an integer"),
        };
        let offset = self.offset()?;
        let mut coordinates = Vec::new();
        while self.tokens.take(',') {
            coordinates = if self.tokens.take('{') { self.list('}')? } else { vec![self.scalar()?] };
        }
        self.tokens.expect(']')?;
        Ok(Operand::Address { base, offset, coordinates })
    }

    /// The sum of any terms like `+ 16`.
    pub(super) fn offset(&mut self) -> Parsed<u64> {
        let mut sum = 0u64;
        while self.tokens.take('+') || self.tokens.peek() == Token::Mark('-') {
            sum = sum.wrapping_add(self.tokens.integer()?);
        }
        Ok(sum)
    }

    pub(super) fn scalar(&mut self) -> Parsed<Operand<'a>> {
        if self.tokens.take('!') {
            let name = self.tokens.name()?;
            return match self.named(name) {
                Operand::Value(Source::Register(register)) => Ok(Operand::Value(Source::Negated(register))),
                _ => self.tokens.error(format!("`{name}` is not a declared predicate")),
            };
        }
        let negative = self.tokens.take('-');
        let operand = match self.tokens.peek() {
            Token::Integer(n) => Operand::Value(Source::Constant(if negative { n.wrapping_neg() } else { n })),
            Token::Single(x) => Operand::Single(if negative { -x } else { x }),
            Token::Double(x) => Operand::Double(if negative { -x } else { x }),
            Token::Word(name) if !negative && !name.starts_with('.') => self.named(name),
            _ => return self.tokens.expected("an operand"),
        };
        self.tokens.next();
        Ok(Operand::Value(match operand {
            Operand::Value(Source::Constant(base)) => Source::Constant(base.wrapping_add(self.offset()?)),
            Operand::Value(Source::Frame(base)) => Source::Frame(base.wrapping_add(self.offset()? as u32)),
            Operand::Value(Source::Shared(base)) => Source::Shared(base.wrapping_add(self.offset()? as u32)),
            Operand::Value(Source::Dynamic(base)) => Source::Dynamic(base.wrapping_add(self.offset()? as u32)),
            other => return Ok(other),
        }))
    }

    fn named(&mut self, name: &'a str) -> Operand<'a> {
        let value = |register| Operand::Value(Source::Register(register));
        match self.scopes.find(name) {
            Some(Symbol::Value(source)) => return Operand::Value(source),
            Some(Symbol::Vector(registers)) => return Operand::List(registers.into_iter().map(value).collect()),
            None => {}
        }
        if let Some((vector, field)) = name.split_once('.')
            && let Some(Symbol::Vector(registers)) = self.scopes.find(vector)
            && let Some(index) = ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|&known| known == field)
            && let Some(&register) = registers.get(index % 4)
        {
            return value(register);
        }
        if let Some((whole, selector)) = name.split_once('.')
            && selector.strip_prefix(['b', 'h']).is_some_and(|digits| digits.parse::<u16>().is_ok())
            && let Some(Symbol::Value(Source::Register(register))) = self.scopes.find(whole)
        {
            return Operand::Part(register, selector);
        }
        match name {
            "_" => Operand::Sink,
            "WARP_SZ" => Operand::Value(Source::Constant(32)),
            _ => Special::named(name).map_or(Operand::Name(name), |special| Operand::Value(Source::Special(special))),
        }
    }
}
