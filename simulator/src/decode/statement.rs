//! An instruction as written, from which a decoder takes modifiers and operands.

use super::{Decoded, PerLane, lanes};
use crate::memory::space::Space;
use crate::numeric::narrow::Rounding;
use crate::numeric::types::Type;
use crate::program::{Address, Op, Register, SINK, Source};

/// An operand with its names looked up.
#[derive(Clone, Debug)]
pub(crate) enum Operand<'a> {
    /// A register, an integer or the address of a variable.
    Value(Source),
    /// A `0f` literal.
    Single(f32),
    /// A `0d` or decimal literal.
    Double(f64),
    /// `a.b0` or `a.h10`, which only video instructions take.
    Part(Register, &'a str),
    /// `_`
    Sink,
    /// `{a, b}`, or a call's `(a, b)`.
    List(Vec<Self>),
    /// `a|b`
    Pair(Box<[Self; 2]>),
    /// `[base + offset]`, or a tensor's `[map, {x, y}]`.
    Address { base: Source, offset: u64, coordinates: Vec<Self> },
    /// A name that is not declared, which is right only for a label.
    Name(&'a str),
}

impl Operand<'_> {
    /// The operand as a value of type `ty`, if it is a single value.
    pub fn source(&self, ty: Type) -> Option<Source> {
        Some(match *self {
            Self::Value(source) => source,
            Self::Single(x) if ty.bits == 64 => Source::Constant(f64::from(x).to_bits()),
            Self::Single(x) => Source::Constant(x.to_bits().into()),
            Self::Double(x) if ty.bits == 64 => Source::Constant(x.to_bits()),
            Self::Double(x) => Source::Constant((x as f32).to_bits().into()),
            Self::List(ref items) if items.len() == 1 => items[0].source(ty)?,
            _ => return None,
        })
    }
}

pub(crate) struct Statement<'a> {
    pub name: &'a str,
    /// The modifiers that no decoder has taken yet, in order.
    modifiers: Vec<&'a str>,
    pub(super) operands: Vec<Operand<'a>>,
}

fn register(operand: &Operand) -> Option<Register> {
    match operand {
        Operand::Value(Source::Register(register)) => Some(*register),
        Operand::Sink => Some(SINK),
        Operand::List(items) if items.len() == 1 => register(&items[0]),
        _ => None,
    }
}

fn undeclared<'a>(operands: &[Operand<'a>]) -> Option<&'a str> {
    operands.iter().find_map(|operand| match operand {
        Operand::Name(name) => Some(*name),
        Operand::List(items) | Operand::Address { coordinates: items, .. } => undeclared(items),
        Operand::Pair(items) => undeclared(&items[..]),
        _ => None,
    })
}

fn wrong_operand(index: usize, wanted: &str) -> String {
    format!("operand {} must be {wanted}", index + 1)
}

impl<'a> Statement<'a> {
    pub fn new(opcode: &'a str, operands: Vec<Operand<'a>>) -> Self {
        let mut parts = opcode.split('.');
        Self { name: parts.next().unwrap_or(opcode), modifiers: parts.collect(), operands }
    }

    /// Removes the label that a branch, or the prototype that a call, has as its last operand.
    pub fn take_label(&mut self) -> Option<&'a str> {
        let Some(&Operand::Name(label)) = self.operands.last() else { return None };
        let takes_label = matches!(self.name, "bra" | "brx") || (self.name == "call" && self.operands.len() > 1);
        takes_label.then(|| self.operands.pop()).map(|_| label)
    }

    pub fn undeclared(&self) -> Option<&'a str> {
        undeclared(&self.operands)
    }

    pub(super) fn finish(self) -> Decoded<()> {
        self.modifiers.first().map_or(Ok(()), |modifier| Err(format!("`.{modifier}` is not modelled here")))
    }

    pub(super) fn has(&self, modifier: &str) -> bool {
        self.modifiers.contains(&modifier)
    }

    pub(super) fn has_any_that(&self, holds: impl Fn(&str) -> bool) -> bool {
        self.modifiers.iter().any(|modifier| holds(modifier))
    }

    /// Takes the first modifier for which `meaning` returns a value, and returns that value.
    pub(super) fn take_with<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let mut modifiers = self.modifiers.iter().enumerate();
        let (index, found) = modifiers.find_map(|(index, modifier)| Some((index, meaning(modifier)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }

    pub(super) fn take(&mut self, modifier: &str) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    pub(super) fn take_any(&mut self, known: &[&str]) -> Option<&'a str> {
        self.take_with(|modifier| known.contains(&modifier).then_some(modifier))
    }

    pub(super) fn pick<T: Copy>(&mut self, table: &[(&str, T)]) -> Option<T> {
        self.take_with(|modifier| table.iter().find(|(name, _)| *name == modifier).map(|&(_, value)| value))
    }

    pub(super) fn ignore(&mut self, known: &[&str]) {
        self.modifiers.retain(|modifier| !known.contains(modifier));
    }

    pub(super) fn ignore_rest(&mut self) {
        self.modifiers.clear();
    }

    /// Takes the memory order and the scope, and says whether there was an order.
    pub(super) fn take_ordering(&mut self) -> bool {
        self.ignore(&["weak", "mmio", "cta", "cluster", "gpu", "sys"]);
        self.take_any(&["volatile", "relaxed", "acquire", "release", "acq_rel"]).is_some()
    }

    /// Drops cache operators, eviction priorities, and a cache policy with its operand.
    pub(super) fn ignore_caching(&mut self) {
        if self.take("L2::cache_hint") {
            self.operands.pop();
        }
        self.ignore(&["ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc"]);
        self.modifiers.retain(|modifier| !modifier.starts_with("L1::") && !modifier.starts_with("L2::"));
    }

    pub(super) fn is_float(&self) -> bool {
        self.modifiers.iter().any(|modifier| Type::named(modifier).is_some_and(|ty| ty.float().is_some()))
    }

    /// Takes the first type that is left.
    pub(super) fn ty(&mut self) -> Decoded<Type> {
        self.take_with(Type::named).ok_or_else(|| "its type is missing or not modelled".to_owned())
    }

    /// Takes the first state space that is left.
    pub(super) fn space(&mut self) -> Space {
        let space = self.take_with(|modifier| match modifier {
            "global" => Some(Space::Global),
            "const" => Some(Space::Constant),
            "shared" | "shared::cta" => Some(Space::Shared),
            "shared::cluster" => Some(Space::Cluster),
            "local" => Some(Space::Local),
            "param" | "param::entry" | "param::func" => Some(Space::Param),
            _ => None,
        });
        space.unwrap_or(Space::Generic)
    }

    pub(super) fn rounding(&mut self) -> Option<Rounding> {
        use Rounding::*;
        self.pick(&[("rn", NearestEven), ("rz", TowardZero), ("rm", Down), ("rp", Up)])
    }

    /// Takes `.v2`, `.v4` or `.v8`, and returns the number of elements.
    pub(super) fn vector_len(&mut self) -> usize {
        self.pick(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    /// Takes a vector length and a type. `.b128` is two 64-bit elements, as its registers are.
    pub(super) fn vector_type(&mut self) -> Decoded<(usize, Type)> {
        Ok(if self.take("b128") { (2, Type { bits: 64, ..Type::U32 }) } else { (self.vector_len(), self.ty()?) })
    }

    pub(super) fn expect_operands(&self, count: usize) -> Decoded<()> {
        let given = self.operands.len();
        if given == count { Ok(()) } else { Err(format!("it takes {count} operands here, not {given}")) }
    }

    pub(super) fn register(&self, index: usize) -> Decoded<Register> {
        self.operands.get(index).and_then(register).ok_or_else(|| wrong_operand(index, "a register"))
    }

    /// `a|b`, or `a` and the sink.
    pub(super) fn register_pair(&self, index: usize) -> Decoded<(Register, Register)> {
        match self.operands.get(index) {
            Some(Operand::Pair(pair)) => {
                register(&pair[0]).zip(register(&pair[1])).ok_or_else(|| wrong_operand(index, "two registers"))
            }
            _ => Ok((self.register(index)?, SINK)),
        }
    }

    /// The items of a list, or a lone operand.
    pub(super) fn items(&self, index: usize) -> &[Operand<'a>] {
        match self.operands.get(index) {
            Some(Operand::List(items)) => items,
            Some(operand) => std::slice::from_ref(operand),
            None => &[],
        }
    }

    pub(super) fn registers(&self, index: usize, len: usize) -> Decoded<Vec<Register>> {
        let registers: Option<Vec<_>> = self.items(index).iter().map(register).collect();
        registers.filter(|found| found.len() == len).ok_or_else(|| wrong_operand(index, &format!("{len} registers")))
    }

    pub(super) fn typed_source(&self, index: usize, ty: Type) -> Decoded<Source> {
        self.operands.get(index).and_then(|operand| operand.source(ty)).ok_or_else(|| wrong_operand(index, "a value"))
    }

    pub(super) fn source(&self, index: usize) -> Decoded<Source> {
        self.typed_source(index, Type::U32)
    }

    pub(super) fn sources(&self, index: usize, len: usize, ty: Type) -> Decoded<Vec<Source>> {
        let sources: Option<Vec<_>> = self.items(index).iter().map(|item| item.source(ty)).collect();
        sources.filter(|found| found.len() == len).ok_or_else(|| wrong_operand(index, &format!("{len} values")))
    }

    pub(super) fn constant(&self, index: usize) -> Decoded<u64> {
        match self.source(index)? {
            Source::Constant(value) => Ok(value),
            _ => Err(wrong_operand(index, "a constant")),
        }
    }

    pub(super) fn address(&self, index: usize, space: Space) -> Decoded<Address> {
        let Some(&Operand::Address { base, offset, .. }) = self.operands.get(index) else {
            return Err(wrong_operand(index, "an address"));
        };
        // A generic access to a variable by name goes to the variable's own space.
        let space = match (space, base) {
            (Space::Generic, Source::Frame(_)) => Space::Local,
            (Space::Generic, Source::Shared(_) | Source::Dynamic(_)) => Space::Shared,
            _ => space,
        };
        Ok(Address { space, base, offset })
    }

    pub(super) fn coordinates(&self, index: usize, rank: usize) -> Decoded<Vec<Source>> {
        let sources = match self.operands.get(index) {
            Some(Operand::Address { coordinates, .. }) if coordinates.len() == rank => {
                coordinates.iter().map(|coordinate| coordinate.source(Type::U32)).collect()
            }
            _ => None,
        };
        sources.ok_or_else(|| wrong_operand(index, &format!("a tensor map and {rank} coordinates")))
    }

    /// The `count` operands after the first, which must be all that there are.
    pub(super) fn inputs(&self, count: usize, ty: Type) -> Decoded<Vec<Source>> {
        self.expect_operands(count + 1)?;
        (1..=count).map(|index| self.typed_source(index, ty)).collect()
    }

    /// The instruction that sets its first operand to a function of the `count` others.
    pub(super) fn compute(&self, count: usize, ty: Type, function: impl PerLane) -> Decoded {
        Ok(Op::Compute { inputs: self.inputs(count, ty)?, outputs: vec![(self.register(0)?, lanes(function))] })
    }

    /// [`compute`](Self::compute), applied to each element of a packed type.
    pub(super) fn compute_each(&self, count: usize, ty: Type, element: impl PerLane) -> Decoded {
        self.compute(count, ty, move |operands| ty.each(operands, &element))
    }
}
