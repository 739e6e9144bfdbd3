//! The scale that a checkpoint stores beside an 8-bit tensor. The tensor stands for its elements times their scales.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use tilewright_dsl::DType;

use super::array::{Array, reserve};
use super::container::Container;
use super::encoding::Encoding;
use super::header::{Header, sum_over_axes};
use super::shards::Shards;

/// The side of a block of elements that share a scale.
pub const BLOCK: usize = 128;

/// The elements along one axis that share a scale.
#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    Element,
    Block,
    Axis,
}

impl Span {
    fn elements(self) -> usize {
        match self {
            Self::Element => 1,
            Self::Block => BLOCK,
            Self::Axis => usize::MAX,
        }
    }

    /// How many scales an axis of `len` elements has.
    pub fn scales(self, len: usize) -> usize {
        if self == Self::Axis { 1 } else { len.div_ceil(self.elements()) }
    }
}

pub struct StoredScale {
    /// One for each axis of the scaled tensor.
    pub spans: Vec<Span>,
    name: String,
    array: Array,
    /// The shape of the scaled tensor.
    shape: Vec<usize>,
}

/// The names that checkpoints give the scale of the tensor `name`. In spite of its name, `_scale_inv` also multiplies.
pub fn scale_names(name: &str) -> Vec<String> {
    let of_layer =
        name.strip_suffix(".weight").map(|layer| [format!("{layer}.scale_weight"), format!("{layer}.scale")]);
    [format!("{name}_scale"), format!("{name}_scale_inv")].into_iter().chain(of_layer.into_iter().flatten()).collect()
}

/// The tensors stored beside the tensor `name`: those of its own file, and of any other shards.
pub struct Neighbours<'a> {
    own: &'a Container,
    shards: Option<Shards>,
    name: &'a str,
}

impl<'a> Neighbours<'a> {
    pub fn new(own: &'a Container, shards: Option<Shards>, name: &'a str) -> Self {
        Self { own, shards, name }
    }

    fn holds(&self, name: &str) -> bool {
        self.own.names().contains(&name) || self.shards.as_ref().is_some_and(|shards| shards.holds(name))
    }

    fn array(&self, name: &str) -> Result<Array> {
        match &self.shards {
            Some(shards) if !self.own.names().contains(&name) => {
                Container::open(shards.find(Some(name))?.1)?.array(Some(name))
            }
            _ => self.own.array(Some(name)),
        }
    }

    /// The names of the scales that are known to lie beside the tensor.
    pub fn scales(&self) -> Vec<String> {
        scale_names(self.name).into_iter().filter(|name| self.holds(name)).collect()
    }

    /// Finds the scale of the tensor, whose header is `tensor`. A scale that cannot be applied is an error.
    pub fn scale(mut self, tensor: &Header) -> Result<Option<StoredScale>> {
        let is_quantized = [Encoding::Float(DType::E4M3), Encoding::Float(DType::E5M2), Encoding::Signed(1)];
        let is_quantized = is_quantized.contains(&tensor.encoding);
        if is_quantized && self.scales().is_empty() && !self.shards.as_ref().is_some_and(|shards| shards.is_indexed) {
            let around = Shards::around(&self.own.path, self.name).context("its scale may lie in another shard")?;
            self.shards = around.or(self.shards);
        }
        let name = match &self.scales()[..] {
            [] => return Ok(None),
            [only] => only.clone(),
            [first, second, ..] => bail!("both `{first}` and `{second}` lie beside it, and either could be its scale"),
        };
        let encoding = tensor.encoding;
        ensure!(
            is_quantized,
            "`{name}` lies beside it, but it holds {encoding}, and only e4m3, e5m2 and i8 take a scale"
        );
        let [second, global, zero] =
            ["scale_2", "global_scale", "zero_point"].map(|end| format!("{}_{end}", self.name));
        if let Some(other) = [second, global].iter().find(|other| self.holds(other)) {
            bail!("it has a second level of scales, `{other}`, which cannot be applied");
        }
        if self.holds(&zero) {
            let is_symmetric = self.array(&zero)?.values()?.iter().all(|&value| value == 0.0);
            ensure!(is_symmetric, "`{zero}` is not all zeros, and a zero point cannot be applied");
        }

        let array = self.array(&name).with_context(|| format!("its scale is `{name}`"))?;
        let Header { encoding, shape, .. } = &array.header;
        ensure!(matches!(encoding, Encoding::Float(_)), "its scale `{name}` holds {encoding}, and a scale is a float");
        let spans = spans(&tensor.shape, shape).with_context(|| {
            format!(
                "its scale `{name}` has shape {shape:?}, which for {:?} is neither one value, nor one for each row or \
                 column, nor one for each block of {BLOCK}",
                tensor.shape
            )
        })?;
        Ok(Some(StoredScale { spans, name, array, shape: tensor.shape.clone() }))
    }
}

/// Matches the axes of a scale to those of its tensor. Missing axes are taken to be the last ones, so a vector has a
/// value per row or per matrix. If that does not fit and one axis is missing, it is taken to be the row axis.
fn spans(tensor: &[usize], scale: &[usize]) -> Option<Vec<Span>> {
    if scale.iter().all(|&size| size == 1) {
        return Some(vec![Span::Axis; tensor.len()]);
    }
    let missing = tensor.len().checked_sub(scale.len())?;
    let fit = |counts: Vec<usize>| {
        let span = |(axis, (&len, count)): (usize, (&usize, usize))| {
            let has_blocks = missing == 0 && axis + 2 >= tensor.len();
            let mut spans = [Span::Axis, Span::Element].into_iter().chain(has_blocks.then_some(Span::Block));
            spans.find(|span| span.scales(len) == count)
        };
        tensor.iter().zip(counts).enumerate().map(span).collect::<Option<Vec<_>>>()
    };
    let (ones, (front, last)) = (vec![1; missing], scale.split_at(scale.len() - 1));
    fit([scale, &ones].concat()).or_else(|| fit([front, &ones, last].concat()).filter(|_| missing == 1))
}

impl StoredScale {
    /// Reads the scales, and returns a function from a cell's linear position to its scale. The cells tile the tensor
    /// in the given order. `cells` has their span along each axis, which must not exceed the scale's own span.
    pub fn lookup(&self, cells: &[Span], column_major: bool) -> Result<impl Fn(usize) -> f64 + use<>> {
        let values = self.array.values().with_context(|| format!("cannot read `{}`", self.name))?;
        let (grid, counts) = (self.grid(cells), self.grid(&self.spans));
        let step = |axis: usize| {
            let cells_to_a_scale = self.spans[axis].elements() / cells[axis].elements();
            (cells_to_a_scale, counts[axis + 1..].iter().product::<usize>())
        };
        let steps: Vec<_> = (0..grid.len()).map(step).collect();
        Ok(move |position| {
            values[sum_over_axes(&grid, column_major, position, |axis, index| index / steps[axis].0 * steps[axis].1)]
        })
    }

    /// The number of cells along each axis of the scaled tensor, for cells with these spans.
    fn grid(&self, cells: &[Span]) -> Vec<usize> {
        cells.iter().zip(&self.shape).map(|(span, &len)| span.scales(len)).collect()
    }

    /// Broadcasts the scales to cells with these spans. Returns the grid's shape, and its scales in row-major order.
    pub fn spread(&self, cells: &[Span]) -> Result<(Vec<usize>, Vec<f32>)> {
        let (grid, scale_at) = (self.grid(cells), self.lookup(cells, false)?);
        let count = grid.iter().product();
        let mut values = reserve(count)?;
        values.extend((0..count).map(|position| scale_at(position) as f32));
        Ok((grid, values))
    }
}

impl fmt::Display for StoredScale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = match self.spans[..] {
            _ if self.spans.iter().all(|&span| span == Span::Axis) => "one value",
            _ if self.spans.contains(&Span::Block) => "one for each block",
            [.., Span::Axis, Span::Axis] => "one for each matrix",
            [.., Span::Element, Span::Axis] => "one for each row",
            [.., Span::Axis, Span::Element] => "one for each column",
            _ => "one for each element",
        };
        write!(f, "`{}` ({share})", self.name)
    }
}
