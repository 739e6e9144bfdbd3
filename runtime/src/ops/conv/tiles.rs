//! Launches a wgrad variant, which leaves the partial sums of its tiles in the workspace.

use tilewright_dsl::parameter::{Format, OutputLayout, Writer};
use tilewright_dsl::tile::conv::{Geometry, PlainBoxes, SLOT_CHANNELS, Walk};
use tilewright_dsl::tile::{Partition, RasterOrder, Shares};
use tilewright_dsl::{Divisor, Plain};

use super::candidates::Choice;
use super::images::Images;
use super::problem::Shape;
use super::stage::{Patch, Stage};
use crate::device::{Device, Function, Stream, Tensor, TensorMapSpec};
use crate::error::{Error, Result};
use crate::launch::ALIGN_BYTES;
use crate::{ImageLayout, WgradVariant};

#[derive(Clone, Debug)]
pub(super) struct Tiles {
    variant: &'static WgradVariant,
    function: Function,
    patches: [Patch; 2],
    pub geometry: Geometry,
    pub blocks: u32,
}

impl Tiles {
    pub fn new(device: &Device, shape: &Shape, choice: &Choice) -> Result<Self> {
        let Choice { variant, cut, extents, parts, .. } = *choice;
        let function = device.function(variant.compiled.ok_or(Error::NotCompiled { kernel: variant.name })?)?;
        let stage = Stage::new(shape, variant, &cut, extents).expect("a box that does not fit is never weighed");
        let (cuts, [images, across, down]) = (cut.cuts(shape, variant), choice.box_counts(shape));
        let boxes = images * across * down;
        let walk = Walk {
            shares: parts * cuts.tiles.value,
            part_boxes: boxes / parts,
            longer_parts: boxes % parts,
            counts: if variant.layout == ImageLayout::Nhwc { [across, down] } else { [images, across] }
                .map(Divisor::new),
            extents,
            stride: shape.stride,
            dilation: shape.dilation,
            padding: shape.padding,
            panels: stage.patches.map(|patch| patch.panels),
            bytes: stage.patches.iter().map(Patch::bytes).sum(),
        };
        let geometry =
            Geometry { cuts, walk, reading: stage.reading(variant, &cut), tables: stage.tables(variant, &cut) };
        let blocks = function.resident_clusters(variant.tile).min(walk.shares);
        Ok(Self { variant, function, patches: stage.patches, geometry, blocks })
    }

    /// The workspace bytes of the partial sums of all tiles.
    pub fn bytes(&self) -> usize {
        let Geometry { cuts, walk, .. } = &self.geometry;
        walk.shares as usize * (cuts.slots * SLOT_CHANNELS * cuts.cols) as usize * size_of::<f32>()
    }

    /// Encodes an operand's tensor map, or for a portable kernel the `PlainBoxes` that replace it.
    fn map(&self, device: &Device, images: &Images, patch: &Patch) -> Result<[u64; 16]> {
        let (batch, channels) = (self.geometry.walk.extents[0], patch.panels.channels);
        let (axes, sides) = match self.variant.layout {
            ImageLayout::Nhwc => ([3, 0, 2, 1], [channels, batch]),
            _ => ([0, 3, 2, 1], [batch, channels]),
        };
        let (Images { address, dtype, .. }, dims) = (*images, axes.map(|axis| images.sizes[axis] as u32));
        let stride = |axis: usize| if images.sizes[axis] > 1 { images.strides_bytes[axis] } else { ALIGN_BYTES };
        let strides_bytes = [axes[1], axes[2], axes[3]].map(stride);
        if self.variant.tile.is_portable() {
            let boxes = PlainBoxes {
                address,
                strides_bytes,
                dims,
                counts: [patch.line_bytes / 16, sides[1], patch.counts[0]].map(Divisor::new),
                chunks: patch.lines * patch.line_bytes / 16,
                every: patch.every,
                element_bytes: dtype.bytes() as u32,
                swizzle: patch.swizzle(),
            };
            let half = |index: usize| u64::from(boxes.as_halves().get(index).copied().unwrap_or(0));
            return Ok(std::array::from_fn(|word| half(2 * word) | half(2 * word + 1) << 32));
        }
        let span = |axis: usize| (patch.counts[axis] - 1) * patch.every[axis] + 1;
        device.tensor_map(&TensorMapSpec {
            dtype,
            address,
            rank: 4,
            dims: [dims[0], dims[1], dims[2], dims[3], 1].map(u64::from),
            strides_bytes: [strides_bytes[0], strides_bytes[1], strides_bytes[2], 0],
            box_dims: [sides[0], sides[1], span(0), span(1), 1],
            element_strides: [1, 1, patch.every[0], patch.every[1], 1],
            swizzle_bytes: if patch.line_bytes > 16 { patch.line_bytes } else { 0 },
            span_bytes: images.span_bytes(),
        })
    }

    /// Queues the kernel, which writes partial sums at the address `to`. `uses` must include `to`'s tensor, x and dy.
    pub fn queue(&self, stream: &Stream, operands: &[Images; 2], to: u64, uses: &[&Tensor]) -> Result<()> {
        let (tile, cuts, mut words) = (self.variant.tile, &self.geometry.cuts, Writer::new(3));
        // Every tile kernel takes a partition, but this one ignores it and schedules by `geometry`.
        let order = RasterOrder { groups_columns: false, group: 1 };
        words.partition(Partition::new(tile, [tile.rows, tile.cols], Shares::new(tile, 1, 1, 1, 1), order));
        for (images, patch) in operands.iter().zip(&self.patches) {
            words.map(&self.map(stream.device(), images, patch)?);
        }
        let shape = [cuts.slots * SLOT_CHANNELS, cuts.cols];
        let strides = [cuts.cols, 1, shape[0] * shape[1]].map(u64::from);
        words.output(&[0; 16], OutputLayout { address: to, shape, strides, format: Format::F32, mapped: false });
        words.packed(self.geometry.as_halves());
        stream.launch(&self.function, [self.blocks, 1, 1], [tile.threads(), 1, 1], words.finish(), uses)
    }
}
