//! The top level of a module: directives, variables and the heads of functions.

use std::collections::HashMap;

use super::Parsed;
use super::lexer::{Token, Tokens};
use super::scope::{Element, Scopes, Symbol};
use crate::card::Target;
use crate::memory::space::{FUNCTION_BYTES, FUNCTION_WINDOW, PARAM_BASE, SHARED_BASE};
use crate::program::{Bounds, CARRY, Entry, Function, Param, Program, Slot, Source, relax_first_loads};

pub(super) struct Reader<'a> {
    pub tokens: Tokens<'a>,
    pub scopes: Scopes<'a>,
    pub program: Program,
    /// The size of the `.global` and `.const` variables so far.
    pub variable_bytes: u32,
    /// The end of the shared variables that every kernel can reach.
    shared_end: u32,
    /// The end of the shared variables that the kernel being read declares for itself.
    kernel_shared_end: Option<u32>,
    functions: HashMap<&'a str, usize>,
}

/// Reads a whole module.
pub(crate) fn read(text: &str) -> Parsed<Program> {
    let mut reader = Reader {
        tokens: Tokens::new(text)?,
        scopes: Scopes::new(CARRY.row + 1),
        program: Program { dynamic_alignment: 16, ..Program::default() },
        variable_bytes: 0,
        shared_end: SHARED_BASE,
        kernel_shared_end: None,
        functions: HashMap::new(),
    };
    if reader.tokens.peek() != Token::Word(".version") {
        return reader.tokens.expected("`.version`, with which PTX begins");
    }
    while reader.tokens.peek() != Token::End {
        reader.item()?;
    }
    for entry in &mut reader.program.entries {
        entry.shared_end = entry.shared_end.max(reader.shared_end);
    }
    reader.program.variables.sort_by_key(|variable| variable.address);
    reader.program.rows = reader.scopes.rows;
    relax_first_loads(&mut reader.program.instructions);
    Ok(reader.program)
}

/// A parameter of a kernel or function, or a function's result.
#[derive(Clone, Copy)]
struct Parameter<'a> {
    name: &'a str,
    element: Element<'a>,
    address: Source,
    slot: Slot,
}

impl Parameter<'_> {
    fn of_kernel(&self) -> Param {
        Param {
            name: self.name.to_owned(),
            type_name: self.element.type_name.to_owned(),
            bytes: self.slot.bytes as usize,
            alignment: self.element.alignment as usize,
            is_pointer: self.element.is_pointer,
            offset: self.slot.offset as usize,
        }
    }
}

impl<'a> Reader<'a> {
    fn item(&mut self) -> Parsed {
        let is_extern = self.tokens.take_word(".extern");
        let Token::Word(directive) = self.tokens.peek() else { return self.tokens.expected("a directive") };
        self.tokens.next();
        match directive {
            ".version" => _ = self.tokens.next(),
            ".target" => {
                self.program.target = self.tokens.names()?.into_iter().find_map(Target::named).unwrap_or_default()
            }
            ".address_size" if self.tokens.integer()? == 64 => {}
            ".address_size" => return self.tokens.error("only 64-bit addresses are supported"),
            ".visible" | ".weak" | ".common" => {}
            ".file" => self.file()?,
            ".section" => self.tokens.skip_past('}')?,
            ".pragma" => self.tokens.skip_past(';')?,
            ".alias" => self.alias()?,
            ".global" | ".const" => self.module_variables(directive == ".const")?,
            ".shared" => self.shared_variables(is_extern)?,
            ".entry" => self.kernel()?,
            ".func" => self.function()?,
            _ => return self.tokens.error(format!("`{directive}` is not a directive that the simulator knows")),
        }
        Ok(())
    }

    pub(super) fn file(&mut self) -> Parsed {
        let (line, index) = (self.tokens.line(), self.tokens.count()?);
        let mut path = String::new();
        // LLVM may give the directory and the name apart.
        while let Token::Text(part) = self.tokens.peek() {
            self.tokens.next();
            let part = part.replace("\\\\", "\\");
            path = if path.is_empty() || part.starts_with('/') { part } else { format!("{path}/{part}") };
        }
        self.program.files.insert(index, path);
        self.tokens.skip_line(line);
        Ok(())
    }

    fn alias(&mut self) -> Parsed {
        let alias = self.tokens.name()?;
        self.tokens.expect(',')?;
        let target = self.tokens.name()?;
        let (Some(&alias), Some(&target)) = (self.functions.get(alias), self.functions.get(target)) else {
            return self.tokens.error("both sides of `.alias` must be declared functions");
        };
        self.program.functions[alias] = self.program.functions[target].clone();
        self.tokens.expect(';')
    }

    pub(super) fn shared_variables(&mut self, is_extern: bool) -> Parsed {
        self.variables(|reader, _, variable| {
            if is_extern {
                reader.program.dynamic_alignment = reader.program.dynamic_alignment.max(variable.alignment);
                return Ok(Source::Dynamic(0));
            }
            let past_kernels = || reader.program.entries.iter().map(|entry| entry.shared_end);
            let mut end = reader.kernel_shared_end.unwrap_or_else(|| past_kernels().fold(reader.shared_end, u32::max));
            let offset = reader.place(variable, &mut end)?;
            *reader.kernel_shared_end.as_mut().unwrap_or(&mut reader.shared_end) = end;
            Ok(Source::Shared(offset))
        })
    }

    /// A list of parameters, if there is one. Each is placed at `*end` or after, and `address` says how it is reached.
    fn parameters(&mut self, end: &mut u32, address: fn(u32) -> Source) -> Parsed<Vec<Parameter<'a>>> {
        let mut parameters = Vec::new();
        let has_list = self.tokens.take('(');
        while has_list && !self.tokens.take(')') {
            if !parameters.is_empty() {
                self.tokens.expect(',')?;
            }
            if !self.tokens.take_word(".param") {
                return self.tokens.expected("`.param`");
            }
            let element = self.element()?;
            let variable = self.declared(element)?;
            let offset = self.place(&variable, end)?;
            let slot = Slot { offset, bytes: variable.bytes };
            parameters.push(Parameter { name: variable.name, element, address: address(offset), slot });
        }
        Ok(parameters)
    }

    fn extents(&mut self) -> Parsed<[u32; 3]> {
        let mut extents = [self.tokens.count()?, 1, 1];
        for extent in &mut extents[1..] {
            if self.tokens.take(',') {
                *extent = self.tokens.count()?;
            }
        }
        Ok(extents)
    }

    fn bounds(&mut self) -> Parsed<Bounds> {
        let mut bounds = Bounds::default();
        while let Token::Word(directive) = self.tokens.peek() {
            self.tokens.next();
            match directive {
                ".maxntid" => bounds.max_block = Some(self.extents()?),
                ".reqntid" => bounds.block = Some(self.extents()?),
                ".reqnctapercluster" => bounds.cluster = Some(self.extents()?),
                ".maxclusterrank" => bounds.max_cluster_blocks = Some(self.tokens.count()?),
                ".maxnreg" => bounds.registers = Some(self.tokens.count()?),
                ".minnctapersm" => bounds.blocks_per_sm = Some(self.tokens.count()?),
                ".explicitcluster" => bounds.needs_cluster = true,
                ".noreturn" => {}
                ".pragma" => self.tokens.skip_past(';')?,
                _ => return self.tokens.error(format!("`{directive}` is not a directive that the simulator knows")),
            }
        }
        Ok(bounds)
    }

    /// The index of the function with this name, which is the same for its declaration and its definition.
    fn function_index(&mut self, name: &'a str) -> usize {
        let next = self.program.functions.len();
        let index = *self.functions.entry(name).or_insert(next);
        if index == next {
            self.program.functions.push(Function { name: name.to_owned(), ..Function::default() });
            let address = FUNCTION_WINDOW + FUNCTION_BYTES * index as u64;
            self.scopes.declare(name, Symbol::Value(Source::Constant(address)));
        }
        index
    }

    /// Reads a body, if one follows, and says whether one did.
    fn define(&mut self, index: usize, parameters: &[Parameter<'a>], frame_bytes: u32) -> Parsed<bool> {
        if self.tokens.take(';') {
            return Ok(false);
        }
        self.tokens.expect('{')?;
        if self.program.functions[index].start.is_some() {
            return self.tokens.error(format!("`{}` is defined twice", self.program.functions[index].name));
        }
        self.scopes.enter();
        for &Parameter { name, address, .. } in parameters {
            self.scopes.declare(name, Symbol::Value(address));
        }
        let (start, first_row) = (self.program.instructions.len() as u32, self.scopes.rows);
        let frame_bytes = self.body(frame_bytes)?;
        self.scopes.leave();
        let function = &mut self.program.functions[index];
        (function.start, function.rows, function.frame_bytes) = (Some(start), first_row..self.scopes.rows, frame_bytes);
        Ok(true)
    }

    fn kernel(&mut self) -> Parsed {
        let name = self.tokens.name()?;
        let function = self.function_index(name);
        let parameters = self.parameters(&mut 0, |offset| Source::Constant(PARAM_BASE + u64::from(offset)))?;
        let bounds = self.bounds()?;
        self.kernel_shared_end = Some(self.shared_end);
        let is_defined = self.define(function, &parameters, 0)?;
        let shared_end = self.kernel_shared_end.take().unwrap_or(self.shared_end);
        if is_defined {
            self.program.entries.push(Entry {
                name: name.to_owned(),
                param_sizes: parameters.iter().map(|parameter| parameter.slot.bytes as usize).collect(),
                params: parameters.iter().map(Parameter::of_kernel).collect(),
                function,
                bounds,
                shared_end,
            });
        }
        Ok(())
    }

    fn function(&mut self) -> Parsed {
        let mut frame_bytes = 0;
        let results = self.parameters(&mut frame_bytes, Source::Frame)?;
        let name = self.tokens.name()?;
        let index = self.function_index(name);
        let parameters = self.parameters(&mut frame_bytes, Source::Frame)?;
        self.bounds()?;
        let function = &mut self.program.functions[index];
        function.results = results.iter().map(|result| result.slot).collect();
        function.parameters = parameters.iter().map(|parameter| parameter.slot).collect();
        self.define(index, &[results, parameters].concat(), frame_bytes).map(drop)
    }
}
