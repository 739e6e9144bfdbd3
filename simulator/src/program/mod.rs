//! The decoded form of a module, which the machine runs.

mod facts;
mod op;
mod retry;
mod special;
mod tensor_memory;

use std::collections::HashMap;
use std::ops::Range;

pub(crate) use facts::{Dataflow, Facts, Fence, Proxy, Scope};
pub(crate) use op::*;
pub(crate) use retry::relax_first_loads;
pub(crate) use special::Special;
pub(crate) use tensor_memory::{Tcgen05, TcgenA, TcgenCopy, TcgenMma, Transfer};

use crate::card::{Feature, Target};
use crate::finding::SourceLocation;
use crate::memory::space::Space;

/// One value for each lane of a warp.
pub(crate) type Lanes = [u64; 32];

/// The lanes whose bits are set, in order.
#[inline]
pub(crate) fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % 32);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// A row of the register file, or two rows for 64 bits. A predicate is the lowest bit of its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Register {
    pub row: u32,
    pub width: Width,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Width {
    Predicate,
    Byte,
    Half,
    Word,
    Double,
}

impl Width {
    /// The bits that a register of this width has. The others in its row are arbitrary.
    pub fn mask(self) -> u64 {
        match self {
            Self::Predicate => 1,
            Self::Byte => 0xFF,
            Self::Half => 0xFFFF,
            Self::Word => 0xFFFF_FFFF,
            Self::Double => u64::MAX,
        }
    }

    /// The masks of the low and of the high half.
    pub fn halves(self) -> [u64; 2] {
        let low = self.mask() >> (self.mask().count_ones() / 2);
        [low, self.mask() & !low]
    }
}

/// The register that receives what is written to `_`.
pub(crate) const SINK: Register = Register { row: 0, width: Width::Word };
/// The carry flag of `add.cc` and its like.
pub(crate) const CARRY: Register = Register { row: 1, width: Width::Word };

/// Where an operand's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Register(Register),
    /// The opposite of a predicate.
    Negated(Register),
    Constant(u64),
    Special(Special),
    /// The local address of this offset in the running function's frame.
    Frame(u32),
    /// The address of this offset in the block's own shared memory.
    Shared(u32),
    /// The address of this offset in the block's dynamic shared memory.
    Dynamic(u32),
}

impl Source {
    #[inline]
    pub fn register(self) -> Option<Register> {
        if let Self::Register(register) | Self::Negated(register) = self { Some(register) } else { None }
    }

    pub fn is_predicate(self) -> bool {
        matches!(self, Self::Register(Register { width: Width::Predicate, .. }) | Self::Negated(_))
    }
}

/// `[base + offset]` in a state space.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub space: Space,
    pub base: Source,
    pub offset: u64,
}

/// What a `.loc` directive says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    pub file: u32,
    pub line: u32,
    pub column: u32,
}

/// A position in another file than the kernel's, and the frame of the position that it is inlined at, if that is one too.
#[derive(Clone, Copy)]
pub(crate) struct InlinedFrame {
    pub position: Position,
    pub caller: Option<usize>,
}

pub(crate) struct Instruction {
    pub op: Op,
    pub facts: Facts,
    pub guard: Option<Source>,
    /// The line of the PTX text.
    pub line: u32,
    pub position: Option<Position>,
    /// The index in [`Program::frames`] of the innermost line that was inlined at `position`.
    pub inlined: Option<usize>,
}

impl Instruction {
    /// What counters are grouped by: the source file and line, or failing that, the PTX line.
    pub fn line_key(&self) -> Result<(u32, u32), u32> {
        self.position.map(|position| (position.file, position.line)).ok_or(self.line)
    }
}

/// A parameter's or a result's place in its function's frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub offset: u32,
    pub bytes: u32,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Function {
    pub name: String,
    /// The first instruction; `None` if the function is only declared.
    pub start: Option<u32>,
    pub parameters: Vec<Slot>,
    pub results: Vec<Slot>,
    pub rows: Range<u32>,
    /// Parameters, results, local variables and the arguments of its own calls.
    pub frame_bytes: u32,
}

/// A kernel's launch bounds, from directives such as `.maxntid`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bounds {
    pub max_block: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub cluster: Option<[u32; 3]>,
    pub needs_cluster: bool,
    pub max_cluster_blocks: Option<u32>,
    pub registers: Option<u32>,
    pub blocks_per_sm: Option<u32>,
}

/// A kernel that can be launched.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) name: String,
    pub(crate) param_sizes: Vec<usize>,
    pub(crate) params: Vec<Param>,
    pub(crate) function: usize,
    pub(crate) bounds: Bounds,
    /// The end of the static shared variables.
    pub(crate) shared_end: u32,
}

impl Entry {
    /// The kernel's name, as [`Gpu::launch`](crate::Gpu::launch) takes it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size in bytes of each parameter.
    pub fn param_sizes(&self) -> &[usize] {
        &self.param_sizes
    }

    /// The parameters, as they are declared.
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    /// The block size that `.reqntid` requires.
    pub fn required_block(&self) -> Option<[u32; 3]> {
        self.bounds.block
    }

    /// The block size whose thread count `.maxntid` sets as the limit.
    pub fn largest_block(&self) -> Option<[u32; 3]> {
        self.bounds.max_block
    }
}

/// One parameter of a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// The name in the PTX.
    pub name: String,
    /// The PTX type with no dot, such as `u64`. A struct is an array of `b8`.
    pub type_name: String,
    /// The size of the whole parameter.
    pub bytes: usize,
    /// The alignment in bytes.
    pub alignment: usize,
    /// Whether it is marked `.ptr`. Some compilers mark no pointers.
    pub is_pointer: bool,
    pub(crate) offset: usize,
}

/// A `.global` or `.const` variable. Its bytes after `initial` are zero.
pub(crate) struct Variable {
    pub address: u64,
    pub bytes: u32,
    pub initial: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Program {
    /// The code of all functions. Each function ends with a return.
    pub instructions: Vec<Instruction>,
    pub functions: Vec<Function>,
    pub entries: Vec<Entry>,
    /// In order of address.
    pub variables: Vec<Variable>,
    pub files: HashMap<u32, String>,
    pub frames: Vec<InlinedFrame>,
    pub target: Target,
    /// Each feature that the code uses, with the first instruction that does.
    pub features: Vec<(Feature, u32)>,
    /// Whether the code asks where the system's part of shared memory is.
    pub uses_reserved_shared: bool,
    /// Whether the code asks where the workspace of a cooperative launch is.
    pub uses_grid_workspace: bool,
    /// The size of a warp's register file.
    pub rows: u32,
    pub dynamic_alignment: u32,
    /// The PTX, for reports to quote.
    pub text: String,
}

impl Program {
    pub fn uses(&self, feature: Feature) -> bool {
        self.features.iter().any(|&(used, _)| used == feature)
    }

    fn resolve(&self, Position { file, line, column }: Position) -> Option<SourceLocation> {
        Some(SourceLocation { file: self.files.get(&file)?.clone(), line, column })
    }

    pub fn location(&self, pc: u32) -> Option<SourceLocation> {
        self.resolve(self.instructions[pc as usize].position?)
    }

    /// The lines that an instruction was inlined from, innermost first, and then its [`location`](Self::location).
    pub fn locations(&self, pc: u32) -> Vec<SourceLocation> {
        let Some(location) = self.location(pc) else { return Vec::new() };
        let frames = std::iter::successors(self.instructions[pc as usize].inlined, |&index| self.frames[index].caller);
        let positions = frames.map(|index| self.frames[index].position).filter(|position| position.line != 0);
        positions.filter_map(|position| self.resolve(position)).chain([location]).collect()
    }
}
