//! Variables: their types, sizes and initial values.

use super::Parsed;
use super::lexer::Token;
use super::reader::Reader;
use super::scope::{Element, Symbol};
use crate::decode::Operand;
use crate::memory::space::{CONSTANT_WINDOW, VARIABLE_WINDOW};
use crate::numeric::types::Type;
use crate::program::{Source, Variable, Width};

const MAX_VARIABLE_BYTES: u32 = 1 << 30;
/// Module variables lie this far apart, so that an overrun of one does not land in the next.
const VARIABLE_GAP_BYTES: u64 = 1 << 16;

/// One declared name.
pub(super) struct Declared<'a> {
    pub name: &'a str,
    pub bytes: u32,
    pub alignment: u32,
}

impl<'a> Reader<'a> {
    pub(super) fn element(&mut self) -> Parsed<Element<'a>> {
        let (mut ty, mut vector, mut alignment, mut is_pointer) = (None, 1, 1, false);
        while let Token::Word(word) = self.tokens.peek()
            && let Some(word) = word.strip_prefix('.')
        {
            self.tokens.next();
            match word {
                "align" => match self.tokens.count()? {
                    // After `.ptr`, `.align` describes the pointee.
                    _ if is_pointer => {}
                    bytes if bytes.is_power_of_two() && bytes <= 1 << 16 => alignment = bytes,
                    bytes => return self.tokens.error(format!("{bytes} is not a power of two up to 65536")),
                },
                "ptr" => is_pointer = true,
                "global" | "shared" | "const" | "local" if is_pointer => {}
                "attribute" => self.tokens.skip_past(')')?,
                "v2" => vector = 2,
                "v4" => vector = 4,
                "b128" => (ty, vector) = (Type::named("b64").zip(Some(word)), 2),
                _ if Type::named(word).is_some() => ty = Type::named(word).zip(Some(word)),
                _ => return self.tokens.error(format!("`.{word}` is not a type that the simulator knows")),
            }
        }
        let Some((ty, type_name)) = ty else { return self.tokens.expected("a type") };
        Ok(Element { ty, type_name, is_pointer, vector, alignment: alignment.max(ty.bytes() * vector) })
    }

    pub(super) fn declared(&mut self, element: Element) -> Parsed<Declared<'a>> {
        let name = self.tokens.name()?;
        let mut bytes = element.ty.bytes() * element.vector;
        while self.tokens.take('[') {
            let len = if self.tokens.peek() == Token::Mark(']') { 0 } else { self.tokens.count()? };
            bytes = bytes.saturating_mul(len);
            self.tokens.expect(']')?;
        }
        if bytes > MAX_VARIABLE_BYTES {
            return self.tokens.error(format!("`{name}` is larger than 1 GiB"));
        }
        Ok(Declared { name, bytes, alignment: element.alignment })
    }

    /// Places a variable at `*end` or after, and returns its offset.
    pub(super) fn place(&self, variable: &Declared, end: &mut u32) -> Parsed<u32> {
        let offset = end.next_multiple_of(variable.alignment);
        *end = offset + variable.bytes;
        if *end > MAX_VARIABLE_BYTES {
            return self.tokens.error(format!("with `{}`, the variables are larger than 1 GiB", variable.name));
        }
        Ok(offset)
    }

    /// The rest of a `.reg` statement.
    pub(super) fn registers(&mut self) -> Parsed {
        let element = self.element()?;
        let width = match element.ty.bits {
            1 => Width::Predicate,
            8 if element.ty.bytes() == 1 => Width::Byte,
            8 | 16 if element.ty.bytes() == 2 => Width::Half,
            64 => Width::Double,
            _ => Width::Word,
        };
        loop {
            let name = self.tokens.name()?;
            if self.tokens.take('<') {
                let count = self.tokens.count()?;
                self.tokens.expect('>')?;
                self.scopes.declare_range(name, count, width, element.vector);
            } else {
                let symbol = self.scopes.register(width, element.vector);
                self.scopes.declare(name, symbol);
            }
            if !self.tokens.take(',') {
                return self.tokens.expect(';');
            }
        }
    }

    /// The rest of a statement that declares variables; `locate` gives each its address.
    pub(super) fn variables(
        &mut self,
        mut locate: impl FnMut(&mut Self, Element, &Declared<'a>) -> Parsed<Source>,
    ) -> Parsed {
        let element = self.element()?;
        loop {
            let variable = self.declared(element)?;
            let address = locate(self, element, &variable)?;
            self.scopes.declare(variable.name, Symbol::Value(address));
            if !self.tokens.take(',') {
                return self.tokens.expect(';');
            }
        }
    }

    /// The rest of a `.global` or `.const` statement.
    pub(super) fn module_variables(&mut self, is_constant: bool) -> Parsed {
        self.variables(|reader, element, variable| {
            let window = if is_constant { CONSTANT_WINDOW } else { VARIABLE_WINDOW };
            let gaps = (reader.program.variables.len() as u64 + 1) * VARIABLE_GAP_BYTES;
            let address = (window + gaps + u64::from(reader.variable_bytes)).next_multiple_of(VARIABLE_GAP_BYTES);
            // An initialiser may hold the variable's own address.
            reader.scopes.declare(variable.name, Symbol::Value(Source::Constant(address)));
            let initial = if reader.tokens.take('=') { reader.initialiser(element.ty)? } else { Vec::new() };
            if variable.bytes != 0 && initial.len() > variable.bytes as usize {
                return reader.tokens.error(format!("`{}` has more initial values than elements", variable.name));
            }
            let bytes = variable.bytes.max(initial.len().min(MAX_VARIABLE_BYTES as usize) as u32);
            let mut end = reader.variable_bytes;
            reader.place(&Declared { bytes, ..*variable }, &mut end)?;
            reader.variable_bytes = end;
            reader.program.variables.push(Variable { address, bytes, initial });
            Ok(Source::Constant(address))
        })
    }

    fn initialiser(&mut self, ty: Type) -> Parsed<Vec<u8>> {
        let (mut bytes, mut depth) = (Vec::new(), 0usize);
        loop {
            while self.tokens.take('{') {
                depth += 1;
            }
            if self.tokens.peek() != Token::Mark('}') {
                bytes.extend_from_slice(&self.initial_value(ty)?.to_le_bytes()[..ty.bytes() as usize]);
            }
            while depth > 0 && self.tokens.take('}') {
                depth -= 1;
            }
            if depth == 0 {
                return Ok(bytes);
            }
            self.tokens.expect(',')?;
        }
    }

    fn initial_value(&mut self, ty: Type) -> Parsed<u64> {
        let value = self.initial_term(ty)?;
        if !self.tokens.take('(') {
            return Ok(value);
        }
        // `0xFF00(name)` selects one byte of an address.
        let whole = self.initial_term(ty)?;
        self.tokens.expect(')')?;
        Ok((whole & value).unbounded_shr(value.trailing_zeros()))
    }

    fn initial_term(&mut self, ty: Type) -> Parsed<u64> {
        // A module variable's address is generic already.
        let is_wrapped = self.tokens.take_word("generic") && self.tokens.take('(');
        let value = match self.scalar()? {
            Operand::Name(name) => return self.tokens.error(format!("`{name}` is not declared")),
            operand => match operand.source(ty) {
                Some(Source::Constant(value)) => value,
                _ => return self.tokens.error("an initial value must be a number or a global address"),
            },
        };
        if is_wrapped {
            self.tokens.expect(')')?;
        }
        Ok(value.wrapping_add(self.offset()?))
    }
}
