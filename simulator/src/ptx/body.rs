//! The body of a function: nested blocks, labels and instructions.

use std::collections::HashMap;

use super::lexer::Token;
use super::reader::Reader;
use super::{ParseError, Parsed};
use crate::decode::{self, Operand, Statement};
use crate::program::{Control, InlinedFrame, Instruction, Op, Position, Source, Special};

const MAX_NESTING: usize = 256;

#[derive(Clone)]
enum Label<'a> {
    Code(u32),
    /// A `.branchtargets` list.
    Table(Vec<&'a str>),
}

/// A `{ }` block. It outlives its closing brace, as a branch may come before its label.
struct Braces<'a> {
    parent: Option<usize>,
    labels: HashMap<&'a str, Label<'a>>,
}

#[derive(Default)]
struct Body<'a> {
    braces: Vec<Braces<'a>>,
    current: usize,
    /// Each branch, with the block that it stands in and the label that it names.
    branches: Vec<(usize, usize, &'a str)>,
    position: Option<Position>,
    inlined: Option<usize>,
    /// For each position that a `.loc` named, the position that findings report for it. If that is a caller's, the
    /// position's own frame too.
    reported: HashMap<Position, (Position, Option<usize>)>,
}

impl<'a> Body<'a> {
    fn find(&self, from: usize, name: &str) -> Option<&Label<'a>> {
        std::iter::successors(Some(from), |&index| self.braces[index].parent)
            .find_map(|index| self.braces[index].labels.get(name))
    }

    fn targets(&self, from: usize, name: &str) -> Option<Vec<u32>> {
        let code = |name| if let Label::Code(pc) = self.find(from, name)? { Some(*pc) } else { None };
        match self.find(from, name)? {
            Label::Code(pc) => Some(vec![*pc]),
            Label::Table(names) => names.iter().map(|name| code(name)).collect(),
        }
    }
}

impl<'a> Reader<'a> {
    /// Reads a body up to its closing brace, and returns the frame's size. The parameters end at `frame_end`.
    pub(super) fn body(&mut self, mut frame_end: u32) -> Parsed<u32> {
        let root = Braces { parent: None, labels: HashMap::new() };
        let mut body = Body { braces: vec![root], ..Body::default() };
        let (mut frame_bytes, mut outer_frame_ends) = (frame_end, Vec::new());
        loop {
            let line = self.tokens.line();
            if self.tokens.take('{') {
                if outer_frame_ends.len() == MAX_NESTING {
                    return self.tokens.error(format!("blocks are nested more than {MAX_NESTING} deep"));
                }
                body.braces.push(Braces { parent: Some(body.current), labels: HashMap::new() });
                body.current = body.braces.len() - 1;
                outer_frame_ends.push(frame_end);
                self.scopes.enter();
            } else if self.tokens.take('}') {
                let (Some(parent), Some(end)) = (body.braces[body.current].parent, outer_frame_ends.pop()) else {
                    let (op, Body { position, inlined, .. }) = (Op::Control(Control::Return), &body);
                    let (facts, position, inlined) = (Default::default(), *position, *inlined);
                    let instruction = Instruction { op, facts, guard: None, line, position, inlined };
                    self.program.instructions.push(instruction);
                    return self.link(&body).map(|()| frame_bytes);
                };
                (body.current, frame_end) = (parent, end);
                self.scopes.leave();
            } else if self.tokens.take_word(".local") || self.tokens.take_word(".param") {
                self.variables(|reader, _, variable| reader.place(variable, &mut frame_end).map(Source::Frame))?;
                frame_bytes = frame_bytes.max(frame_end);
            } else if !self.tokens.take(';') {
                self.statement(&mut body)?;
            }
        }
    }

    fn statement(&mut self, body: &mut Body<'a>) -> Parsed {
        let line = self.tokens.line();
        let guard = if self.tokens.take('@') { Some(self.guard()?) } else { None };
        let Token::Word(word) = self.tokens.peek() else { return self.tokens.expected("an instruction") };
        self.tokens.next();
        match word {
            ".reg" => self.registers(),
            ".shared" => self.shared_variables(false),
            ".global" | ".const" => self.module_variables(word == ".const"),
            ".pragma" => self.tokens.skip_past(';'),
            ".file" => self.file(),
            ".loc" => self.locate(body, line),
            _ if word.starts_with('.') => self.tokens.error(format!("`{word}` cannot stand in a function")),
            _ if self.tokens.take(':') => self.label(body, word),
            _ => self.instruction(body, word, guard, line),
        }
    }

    fn position(&mut self) -> Parsed<Position> {
        Ok(Position { file: self.tokens.count()?, line: self.tokens.count()?, column: self.tokens.count()? })
    }

    /// The rest of a `.loc`. Code inlined from another file, such as a library, is reported at the line that calls it.
    fn locate(&mut self, body: &mut Body<'a>, line: u32) -> Parsed {
        let own = self.position()?;
        let (mut reported, mut inlined) = (own, None);
        if self.tokens.take(',') {
            while self.tokens.line() == line && self.tokens.peek() != Token::End {
                if self.tokens.next() == Token::Word("inlined_at") {
                    let call = self.position()?;
                    let (caller, frame) = body.reported.get(&call).copied().unwrap_or((call, None));
                    if caller.file != own.file || own.line == 0 {
                        (reported, inlined) = (caller, Some(self.program.frames.len()));
                        self.program.frames.push(InlinedFrame { position: own, caller: frame });
                    }
                    break;
                }
            }
        }
        body.reported.insert(own, (reported, inlined));
        (body.position, body.inlined) = ((reported.line != 0).then_some(reported), inlined);
        Ok(())
    }

    fn guard(&mut self) -> Parsed<Source> {
        match self.scalar()? {
            Operand::Value(source) if source.is_predicate() => Ok(source),
            _ => self.tokens.error("a guard must be a declared predicate"),
        }
    }

    fn label(&mut self, body: &mut Body<'a>, name: &'a str) -> Parsed {
        if self.tokens.take_word(".callprototype") || self.tokens.take_word(".calltargets") {
            return self.tokens.skip_past(';');
        }
        let label = if self.tokens.take_word(".branchtargets") {
            Label::Table(self.tokens.names()?)
        } else {
            Label::Code(self.program.instructions.len() as u32)
        };
        match body.braces[body.current].labels.insert(name, label) {
            Some(_) => self.tokens.error(format!("the label `{name}` is defined twice")),
            None => Ok(()),
        }
    }

    fn instruction(&mut self, body: &mut Body<'a>, opcode: &'a str, guard: Option<Source>, line: u32) -> Parsed {
        let mut operands = Vec::new();
        while !self.tokens.take(';') {
            if !operands.is_empty() && !self.tokens.take(',') {
                return self.tokens.expected("`,` or `;`");
            }
            operands.push(self.operand()?);
        }
        for operand in &operands {
            match operand {
                Operand::Value(Source::Special(Special::ReservedShared(_))) => self.program.uses_reserved_shared = true,
                Operand::Value(Source::Special(Special::GridWorkspace { .. })) => {
                    self.program.uses_grid_workspace = true
                }
                _ => {}
            }
        }
        let mut statement = Statement::new(opcode, operands);
        if let Some(label) = statement.take_label().filter(|_| statement.name != "call") {
            body.branches.push((self.program.instructions.len(), body.current, label));
        }
        if let Some(name) = statement.undeclared() {
            return Err(ParseError { line, message: format!("`{name}` is not declared") });
        }
        let facts = decode::facts(&statement, opcode);
        if let Some(feature) = decode::feature(&statement).filter(|&feature| !self.program.uses(feature)) {
            self.program.features.push((feature, self.program.instructions.len() as u32));
        }
        let op = decode::decode(statement).unwrap_or_else(|reason| Op::Unsupported(format!("`{opcode}`: {reason}")));
        let Body { position, inlined, .. } = *body;
        self.program.instructions.push(Instruction { op, facts, guard, line, position, inlined });
        Ok(())
    }

    fn link(&mut self, body: &Body) -> Parsed {
        for &(pc, from, name) in &body.branches {
            let Instruction { op, line, .. } = &mut self.program.instructions[pc];
            let missing = || ParseError { line: *line, message: format!("no label `{name}` is in scope") };
            let found = body.targets(from, name).ok_or_else(missing)?;
            if let Op::Control(Control::Branch { targets, .. }) = op {
                *targets = found;
            }
        }
        Ok(())
    }
}
