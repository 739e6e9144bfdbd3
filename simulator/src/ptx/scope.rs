//! Names, and the nested scopes that they live in.

use std::collections::HashMap;

use crate::numeric::types::Type;
use crate::program::{Register, Source, Width};

/// The type, vector length and alignment of a declaration.
#[derive(Clone, Copy)]
pub(super) struct Element<'a> {
    pub ty: Type,
    pub type_name: &'a str,
    pub is_pointer: bool,
    pub vector: u32,
    pub alignment: u32,
}

/// What a name stands for.
#[derive(Clone, Debug)]
pub(super) enum Symbol {
    Value(Source),
    Vector(Vec<Register>),
}

#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Symbol>,
    /// `%r<100>` as the prefix, the count, the width and the elements of each.
    ranges: HashMap<&'a str, (u32, Width, u32)>,
}

/// The open scopes, the module's first.
pub(super) struct Scopes<'a> {
    open: Vec<Scope<'a>>,
    /// The rows given out so far. A register of a range gets its row when it is first named.
    pub rows: u32,
}

impl<'a> Scopes<'a> {
    pub fn new(rows: u32) -> Self {
        Self { open: vec![Scope::default()], rows }
    }

    pub fn enter(&mut self) {
        self.open.push(Scope::default());
    }

    pub fn leave(&mut self) {
        self.open.pop();
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.open.last_mut().expect("the module's scope is never left")
    }

    /// A new register, or with several `elements` a vector of them.
    pub fn register(&mut self, width: Width, elements: u32) -> Symbol {
        let mut next = || {
            let row = self.rows;
            self.rows += 1 + u32::from(width == Width::Double);
            Register { row, width }
        };
        match elements {
            1 => Symbol::Value(Source::Register(next())),
            _ => Symbol::Vector((0..elements).map(|_| next()).collect()),
        }
    }

    pub fn declare(&mut self, name: &'a str, symbol: Symbol) {
        self.innermost().names.insert(name, symbol);
    }

    pub fn declare_range(&mut self, prefix: &'a str, count: u32, width: Width, elements: u32) {
        self.innermost().ranges.insert(prefix, (count, width, elements));
    }

    pub fn find(&mut self, name: &'a str) -> Option<Symbol> {
        let (prefix, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        let index = digits.parse::<u32>().ok();
        for depth in (0..self.open.len()).rev() {
            if let Some(symbol) = self.open[depth].names.get(name) {
                return Some(symbol.clone());
            }
            if let Some(&(count, width, elements)) = self.open[depth].ranges.get(prefix)
                && index.is_some_and(|index| index < count)
            {
                let symbol = self.register(width, elements);
                self.open[depth].names.insert(name, symbol.clone());
                return Some(symbol);
            }
        }
        None
    }
}
