//! Draws one case's arguments, on the host and on the device.

use std::ops::Range;

use tilewright_dsl::data::{Data, Schema};
use tilewright_dsl::parameter::{Access, Extent, Indirection, Kind};

use tilewright_dsl::{Array, Hosted};

use super::case::Strides;
use crate::device::Device;
use crate::launch::{IndirectMatrix, Pairing, Value, is_written, schema_of};
use crate::testing::Failure;
use crate::testing::guarded::{Guarded, Maker, Role, Spacing};
use crate::testing::indirect::{self, Patches};
use crate::testing::operands::{Signature, index_bound, integer_range, tensor_of, to_word};
use crate::testing::values::{Pattern, Values};
use crate::{DType, Order, rounding};

/// What a test's author has fixed about one argument.
#[derive(Default)]
pub(in crate::testing) struct Wishes {
    pub shape: Option<ShapeRule>,
    pub range: Option<Range<f64>>,
    pub is_permutation: bool,
    pub contents: Option<ContentRule>,
    pub halves: Option<Vec<u32>>,
}

/// The wishes for each of a kernel's or a family's parameters.
pub(in crate::testing) struct WishList {
    owner: &'static str,
    pub names: &'static [&'static str],
    kinds: &'static [Kind],
    pub all: Vec<Wishes>,
}

impl WishList {
    pub fn new(owner: &'static str, names: &'static [&'static str], kinds: &'static [Kind]) -> Self {
        Self { owner, names, kinds, all: kinds.iter().map(|_| Wishes::default()).collect() }
    }

    #[track_caller]
    fn position(&self, name: &str) -> usize {
        let Self { owner, names, .. } = self;
        let position = names.iter().position(|known| *known == name);
        position.unwrap_or_else(|| panic!("`{owner}` has no parameter `{name}`; it has {}", names.join(", ")))
    }

    #[track_caller]
    pub fn of(&mut self, name: &str) -> &mut Wishes {
        let position = self.position(name);
        &mut self.all[position]
    }

    /// Fixes the value of a number or a struct.
    #[track_caller]
    pub fn fix<T: Data>(&mut self, name: &str, value: T) {
        let (kind, mut halves) = (self.kinds[self.position(name)], Vec::new());
        assert!(schema_of(kind) == Some(T::SCHEMA), "`{name}` is a {kind:?}, not a {}", std::any::type_name::<T>());
        value.write(&mut |half| halves.push(half));
        self.of(name).halves = Some(halves);
    }
}

pub(in crate::testing) type ShapeRule = Box<dyn Fn(&[usize]) -> Vec<usize>>;
pub(in crate::testing) type ContentRule = Box<dyn Fn(&mut Array, &[usize])>;

pub(in crate::testing) enum Argument {
    Data(Schema, Vec<u32>),
    Tensor(Box<Guarded>),
    /// A gathered or im2col matrix, what it stands for, and how to describe it.
    Indirect(Box<IndirectMatrix>, Array, String),
    Absent,
}

impl Argument {
    pub fn value(&self) -> Value<'_> {
        match self {
            Self::Data(_, halves) => Value::Halves(halves),
            Self::Tensor(guarded) => Value::Tensor(&guarded.matrix),
            Self::Indirect(matrix, ..) => Value::Indirect(matrix),
            Self::Absent => Value::Absent,
        }
    }

    /// A tensor's name, shape and strides.
    pub fn describe(&self) -> Option<String> {
        match self {
            Self::Tensor(it) => {
                Some(format!("{} {:?} with strides {:?}", it.name, it.matrix.shape(), it.matrix.strides()))
            }
            Self::Indirect(.., description) => Some(description.clone()),
            _ => None,
        }
    }

    /// The argument as it was drawn.
    pub fn hosted(&self) -> Hosted {
        let vector = |values: Vec<f64>| Array::new(&[values.len()], values);
        match self {
            Self::Data(Schema::Number(dtype), halves) => {
                let word = halves.iter().rfold(0, |word, &half| word << 32 | u64::from(half));
                Some(vector(vec![rounding::widen(*dtype, word)]))
            }
            Self::Data(_, halves) => Some(vector(halves.iter().map(|&half| half.into()).collect())),
            Self::Tensor(guarded) => Some(Array::new(guarded.matrix.shape(), guarded.initial_values())),
            Self::Indirect(_, exact, _) => Some(exact.clone()),
            Self::Absent => None,
        }
    }
}

/// The arguments for an output of shape `output`, or `None` if an integer tensor would have no valid index to hold.
pub(in crate::testing) fn draw(
    device: &Device,
    kernel: &Signature,
    wishes: &[Wishes],
    (output, strides, seed): (&[usize], Strides, u64),
) -> Result<Option<Vec<Argument>>, Failure> {
    let (mut values, maker) = (Values(seed), Maker { device, guards: true, planes: None });
    let pairs = draw_pairs(kernel.kinds, output[output.len().max(2) - 2], &mut values);
    let shaped = |((&kind, wishes), &(depth, _)): ((&Kind, &Wishes), &(usize, _))| {
        let (dtype, usual) = tensor_of(kernel, kind.direct(), output, depth)?;
        Some((dtype, wishes.shape.as_ref().map_or(usual, |rule| rule(output))))
    };
    let tensors: Vec<_> = kernel.kinds.iter().zip(wishes).zip(&pairs).map(shaped).collect();
    let shapes = kernel.kinds.iter().zip(&tensors).filter_map(|(&kind, tensor)| Some((kind, &tensor.as_ref()?.1[..])));
    let bound = index_bound(output[output.len() - 1], shapes);
    let mut arguments = Vec::new();
    for (((&kind, name), wishes), tensor) in kernel.kinds.iter().zip(kernel.names).zip(wishes).zip(tensors) {
        let Some((dtype, shape)) = tensor else {
            let schema = schema_of(kind).ok_or_else(|| format!("no values can be drawn for {name}, a {kind:?}"))?;
            let halves = match (&wishes.halves, &wishes.range, schema) {
                (Some(halves), ..) => halves.clone(),
                (_, Some(range), Schema::Number(dtype)) => {
                    let word = values.within(dtype, range, 1)[0];
                    [word as u32, (word >> 32) as u32][..schema.halves()].to_vec()
                }
                _ => values.halves(schema),
            };
            arguments.push(Argument::Data(schema, halves));
            continue;
        };
        if let Kind::Indirect(_, order, _) = kind {
            let (matrix, exact, how) = match (pairs[arguments.len()].1, order) {
                (Some(patches), _) => {
                    let (matrix, exact) = patches.make(&maker, dtype, &mut values)?;
                    (matrix, exact, format!("under {}", patches.convolution))
                }
                (None, Order::RowMajor) => {
                    let (matrix, exact) = indirect::gathered(&maker, dtype, [shape[0], shape[1]], &mut values)?;
                    (matrix, exact, "by rows".to_owned())
                }
                (None, Order::ColMajor) => {
                    let (matrix, lines) = indirect::gathered(&maker, dtype, [shape[1], shape[0]], &mut values)?;
                    let mut exact = Array::new(&shape, lines.to_vec());
                    exact.set_each(|row, col| lines[[col, row]]);
                    (matrix.t(), exact, "by columns".to_owned())
                }
            };
            let description = format!("{name} {shape:?}, from {:?} {how}", matrix.source.shape());
            arguments.push(Argument::Indirect(Box::new(matrix), exact, description));
            continue;
        }
        if matches!(kind, Kind::Optional(_)) && values.below(3) == 0 {
            arguments.push(Argument::Absent);
            continue;
        }
        let (kind, count) = (kind.given(), shape.iter().product());
        let mut words = match &wishes.range {
            _ if wishes.is_permutation => values.permutation(count),
            Some(range) => values.within(dtype, range, count),
            None if kind == Kind::Scale => vec![values.scalar(dtype)],
            None if kind == Kind::AbsMax => vec![0],
            // Tensor cores sum small integers exactly, in every type.
            None if dtype.is_float() && kernel.has_tensor_cores => values.floats(dtype, Pattern::Integers, count),
            None if dtype.is_float() => values.floats(dtype, Pattern::Normal, count),
            None if bound == 0 && count > 0 && !is_written(kind) => return Ok(None),
            None => values.within(dtype, &integer_range(dtype, bound.max(1)), count),
        };
        if let Some(rule) = &wishes.contents {
            let drawn = words.iter().map(|&word| rounding::widen(dtype, word)).collect();
            let mut array = Array::new(&shape, drawn);
            rule(&mut array, output);
            words = array.iter().map(|&value| to_word(dtype, value)).collect();
        }
        let is_arranged = wishes.is_permutation || wishes.contents.is_some();
        let may_repeat = !is_arranged && matches!(kind, Kind::Tensor(_, Extent::Matrix, Access::Read));
        let (strides, offset) = lay_out((kind, dtype, &shape), strides, may_repeat, &mut values);
        let role = if is_written(kind) { Role::Updated } else { Role::Read };
        arguments.push(Argument::Tensor(Box::new(maker.make_strided(
            (name, role),
            dtype,
            (&shape, &strides, offset),
            words,
        )?)));
    }
    Ok(Some(arguments))
}

/// For each parameter, the K of its pair of operands, and its convolution if it is an im2col matrix of `rows` rows.
fn draw_pairs(kinds: &[Kind], rows: usize, values: &mut Values) -> Vec<(usize, Option<Patches>)> {
    let (mut pairs, mut pairing) = (Vec::<(usize, _)>::new(), Pairing::default());
    let (mut first, mut depth) = (0, 1 + values.below(300));
    for &kind in kinds {
        if pairing.starts_a_pair(kind.direct()) {
            (first, depth) = (pairs.len(), 1 + values.below(300));
        }
        let mut patches = None;
        if let Kind::Indirect(dtype, _, Indirection::Im2col) = kind {
            depth = patches.insert(Patches::draw(dtype, rows, values)).depth();
            pairs[first..].iter_mut().for_each(|pair| pair.0 = depth);
        }
        pairs.push((depth, patches));
    }
    pairs
}

/// A tensor's strides, and its offset from an aligned address.
fn lay_out(
    (kind, dtype, shape): (Kind, DType, &[usize]),
    strides: Strides,
    may_repeat: bool,
    values: &mut Values,
) -> (Vec<usize>, usize) {
    let aligned = Spacing::Aligned { extra_chunks: 1 };
    let (spacing, is_column_major) = match (kind, strides) {
        (Kind::Lhs(_, order) | Kind::Rhs(_, order), _) => (aligned, order == Order::ColMajor),
        (Kind::Panels(_) | Kind::PanelsMut(..), _) | (Kind::Tensor(..) | Kind::Output, Strides::Padded) => {
            (aligned, false)
        }
        (Kind::Tensor(..) | Kind::Output, Strides::Mixed) => {
            let scattered =
                Spacing::Scattered { offset: values.below(8), step: 1 + values.below(2), gap: values.below(4) };
            let spacing = if may_repeat && values.below(6) == 0 { Spacing::Broadcast } else { scattered };
            (spacing, shape.len() > 1 && values.below(4) == 0)
        }
        (_, Strides::Shifted | Strides::Mixed) => (Spacing::Scattered { offset: 1, step: 1, gap: 0 }, false),
        _ => (Spacing::Dense, false),
    };
    // The axes, from the one with the least stride up.
    let mut order: Vec<usize> = (0..shape.len()).rev().collect();
    if is_column_major {
        order.swap(0, 1);
    }
    let (mut pitch, step, offset) = spacing.lines(dtype, shape[order[0]].max(1));
    let mut strides = vec![step; shape.len()];
    for &axis in &order[1..] {
        strides[axis] = pitch;
        pitch *= shape[axis].max(1);
    }
    (strides, offset)
}
