//! The copies that a quantiser makes of a tensor, and their layout in memory.

use super::{Quantizer, Recipe, Role, RowGroups, Scaled, Scales};
use crate::DType;
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::TiledScales;

/// Which copies of a tensor \[R, C\] to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Copies {
    /// \[R, C\], for a GEMM that reduces over C.
    Rowwise,
    /// The transpose \[C, R\], for a GEMM that reduces over R.
    Columnwise,
    /// Both, in one pass over the tensor.
    Both,
}

/// A tensor in low precision. Clones are cheap, and share the memory.
#[derive(Clone, Debug)]
pub struct Quantized {
    /// Rowwise and columnwise.
    pub(super) copies: [Option<Scaled>; 2],
    /// The shape of the source tensor.
    pub(super) shape: Vec<usize>,
    pub(super) form: Form,
    /// The number of per-tensor scales, and whether the rows are divided into groups.
    pub(super) groups: (usize, bool),
}

/// The properties of a recipe and a role that decide the types and shapes of the copies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Form {
    blocks: Blocks,
    dtype: DType,
    transforms: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Blocks {
    Tensor,
    Lines,
    Squares,
    Mx,
    Nv,
}

impl Quantized {
    /// The copy \[.., R, C\], whose blocks run along C.
    pub fn rowwise(&self) -> Option<&Scaled> {
        self.copies[0].as_ref()
    }

    /// The copy of the transpose \[.., C, R\], whose blocks run along R.
    pub fn columnwise(&self) -> Option<&Scaled> {
        self.copies[1].as_ref()
    }

    /// The shape of the tensor that it is made from.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }
}

impl Quantizer {
    /// Allocates the copies of a tensor \[R, C\] or \[G, R, C\]. A per-tensor scale covers all G matrices.
    pub fn allocate(&self, shape: &[usize], copies: Copies) -> Result<Quantized> {
        self.lay_out(Memory::New { stream: &self.stream, zeroes_padding: self.zeroes_padding }, shape, copies)
    }

    /// Rebuilds one copy of a tensor of `shape` from the whole allocations behind its [`Scaled::tensors`]. An fp8 buffer
    /// may be given as `u8`.
    #[doc(hidden)]
    pub fn adopt(&self, shape: &[usize], copy: Copies, buffers: &[Tensor]) -> Result<Scaled> {
        let [rowwise, columnwise] = self.lay_out(Memory::Given(buffers), shape, copy)?.copies;
        Ok(rowwise.or(columnwise).expect("there is at least one copy"))
    }

    fn lay_out(&self, memory: Memory<'_>, shape: &[usize], copies: Copies) -> Result<Quantized> {
        let form = Form::of(self.recipe, self.role);
        let (planes, rows, cols) = match *shape {
            [rows, cols] => (None, rows, cols),
            [planes, rows, cols] => (Some(planes), rows, cols),
            _ => {
                let reason = format!("a quantiser takes [R, C] or [G, R, C], not {shape:?}; reshape the tensor");
                return Err(Error::shape(reason));
            }
        };
        super::kernels::check_extents(shape)?;
        // The groups that each have their own scale are those of the rows, or else the matrices of a batch.
        let (groups, row_groups) = (self.groups, self.groups.and(self.rows.as_ref()));
        let fits = match row_groups {
            Some(it) => {
                planes.is_none() && (it.rows, Some(it.count())) == (rows, groups) && form.blocks != Blocks::Squares
            }
            None => groups.is_none_or(|count| planes == Some(count) && !shape.contains(&0)),
        };
        if !fits {
            return Err(Error::shape(format!("a tensor of {shape:?} does not have the groups of its quantiser")));
        }
        let batch = Batch { memory, planes, groups, tiles_scales: self.tiles_scales && !self.is_portable };
        // Both copies have the same scale.
        let single = (form.blocks == Blocks::Tensor).then(|| batch.tensor_scales()).transpose()?;
        let padded_rows = row_groups.map_or(rows, |it| RowGroups::padded_rows(rows, it.count()));
        let rowwise = (copies != Copies::Columnwise).then(|| form.allocate(batch, single.as_ref(), rows, cols, false));
        let columnwise = (copies != Copies::Rowwise).then(|| {
            let padding = row_groups.cloned();
            Ok(Scaled { padding, ..form.allocate(batch, single.as_ref(), cols, padded_rows, form.transforms)? })
        });
        let [rowwise, columnwise] = [rowwise, columnwise].map(Option::transpose);
        let groups = (groups.unwrap_or(1), row_groups.is_some());
        Ok(Quantized { copies: [rowwise?, columnwise?], shape: shape.to_vec(), form, groups })
    }
}

impl Form {
    pub fn of(recipe: Recipe, role: Role) -> Self {
        let blocks = match recipe {
            Recipe::Delayed(_) | Recipe::Current(_) => Blocks::Tensor,
            Recipe::Block(_) if recipe.has_squares(role) => Blocks::Squares,
            Recipe::Block(_) => Blocks::Lines,
            Recipe::Mxfp8(_) => Blocks::Mx,
            Recipe::Nvfp4(_) => Blocks::Nv,
        };
        Self { blocks, dtype: recipe.dtype(role), transforms: recipe.transforms(role) }
    }

    fn allocate(
        self,
        batch: Batch<'_>,
        single: Option<&Tensor<f32>>,
        rows: usize,
        len: usize,
        is_transformed: bool,
    ) -> Result<Scaled> {
        let len = if is_transformed { len.next_multiple_of(16) } else { len };
        let bytes = if self.blocks == Blocks::Nv { len.div_ceil(2) } else { len };
        let data = batch.matrices(Buffer::Data, self.dtype, [rows, bytes], if bytes >= 128 { 128 } else { 16 })?;
        // The scales are stored column-major, so that a tile's scales fill whole memory sectors.
        let of_lines = |dtype, long, align| {
            batch.matrices(Buffer::BlockScales, dtype, [len.div_ceil(long), rows], align).map(|all| all.t())
        };
        let scales = match self.blocks {
            Blocks::Tensor => Scales::Tensor(single.expect("the caller has made it").clone()),
            Blocks::Lines => Scales::Lines(of_lines(DType::F32, 128, 4)?.typed()?),
            Blocks::Squares => Scales::Squares(
                batch.matrices(Buffer::BlockScales, DType::F32, [rows.div_ceil(128), len.div_ceil(128)], 4)?.typed()?,
            ),
            Blocks::Mx if batch.tiles_scales => {
                Scales::Tiled { blocks: batch.tiled_scales(DType::U8, [rows, len.div_ceil(32)])?, tensor: None }
            }
            Blocks::Nv if batch.tiles_scales => Scales::Tiled {
                blocks: batch.tiled_scales(DType::E4M3, [rows, len.div_ceil(16)])?,
                tensor: Some(batch.tensor_scales()?),
            },
            Blocks::Mx => Scales::Mx(of_lines(DType::U8, 32, 32)?.typed()?),
            Blocks::Nv => {
                Scales::Nv { blocks: of_lines(DType::E4M3, 16, 32)?.typed()?, tensor: batch.tensor_scales()? }
            }
        };
        Ok(Scaled { data, scales, len, is_transformed, padding: None })
    }
}

/// Where the buffers of a quantised tensor come from.
#[derive(Clone, Copy)]
enum Memory<'a> {
    New {
        stream: &'a Stream,
        zeroes_padding: bool,
    },
    /// The existing buffers of one copy, in the order of [`Buffer`], without any that the recipe lacks.
    Given(&'a [Tensor]),
}

#[derive(Clone, Copy, Debug)]
enum Buffer {
    Data,
    BlockScales,
    TensorScale,
}

impl Memory<'_> {
    fn buffer(self, which: Buffer, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let given = match (self, which) {
            (Self::New { stream, .. }, _) => return stream.empty(dtype, shape),
            (Self::Given(all), Buffer::Data) => all.first(),
            (Self::Given(all), Buffer::BlockScales) => all.get(1),
            (Self::Given(all), Buffer::TensorScale) => all.iter().skip(1).next_back(),
        };
        let has_type = |it: &Tensor| it.dtype() == dtype || (it.dtype() == DType::U8 && dtype.is_fp8());
        match given.filter(|it| has_type(it) && it.shape() == shape && it.is_row_major()) {
            Some(it) => it.reinterpret(dtype, shape, it.strides(), 0),
            None => Err(Error::shape(format!(
                "the buffers do not match the shape and recipe: {which:?} must be a contiguous {shape:?} of {dtype}, not {given:?}"
            ))),
        }
    }
}

#[derive(Clone, Copy)]
struct Batch<'a> {
    memory: Memory<'a>,
    planes: Option<usize>,
    groups: Option<usize>,
    tiles_scales: bool,
}

impl Batch<'_> {
    /// The tensor cores read the padding of a tile, which no cast writes, so it is zeroed here.
    fn tiled_scales(self, dtype: DType, matrix: [usize; 2]) -> Result<TiledScales> {
        let shape: Vec<usize> = self.planes.into_iter().chain(matrix).collect();
        let scales =
            TiledScales::over(dtype, &shape, |shape| self.memory.buffer(Buffer::BlockScales, DType::U8, shape))?;
        if let Memory::New { stream, .. } = self.memory
            && scales.has_padding()
        {
            stream.fill(scales.tiles.as_any(), 0)?;
        }
        Ok(scales)
    }
    fn tensor_scales(self) -> Result<Tensor<f32>> {
        let shape = [self.groups.unwrap_or(1), 1, 1];
        self.memory
            .buffer(Buffer::TensorScale, DType::F32, &shape[..if self.groups.is_some() { 3 } else { 1 }])?
            .typed()
    }

    /// Row-major, with a pitch that is a multiple of `align` elements.
    fn matrices(self, which: Buffer, dtype: DType, [rows, cols]: [usize; 2], align: usize) -> Result<Tensor> {
        let shape: Vec<usize> = self.planes.into_iter().chain([rows, cols.max(1).next_multiple_of(align)]).collect();
        let whole = self.memory.buffer(which, dtype, &shape)?;
        if let Memory::New { stream, zeroes_padding: true } = self.memory
            && shape[shape.len() - 1] != cols
        {
            stream.fill(&whole, 0)?;
        }
        whole.narrow(shape.len() - 1, ..cols)
    }
}
