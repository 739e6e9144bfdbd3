//! The shared-memory layout of a box of dy and its patch of x, and the offset tables that the consumers read them by.
//!
//! An operand is a series of *panels*, each loaded by one copy. In NHWC a panel has a line of channels for each pixel,
//! in the order N, W, H. In CHWN it has a line of images for each channel, repeated for each position in W and H.

use tilewright_dsl::instruction::SharedAddr;
use tilewright_dsl::instruction::wgmma::Descriptor;
use tilewright_dsl::tile::conv::{MAX_STEPS, Panels, Reading, SLOT_CHANNELS, Tables};

use super::cut::Cut;
use super::problem::Shape;
use crate::launch::gcd;
use crate::{ImageLayout, WgradVariant};

/// The K extent of one MMA instruction, which is one *step*.
const STEP_BYTES: u32 = 32;
/// The widest TMA swizzle, and so the longest line in shared memory.
const MAX_LINE_BYTES: u32 = 128;
/// TMA's limits on a box's side, and on its element stride.
pub(super) const MAX_SIDE: u32 = 256;
const MAX_EVERY: usize = 8;

/// One operand's part of a stage. Pairs are along W and then H.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patch {
    pub panels: Panels,
    pub line_bytes: u32,
    /// The number of pixels in a panel. `every` is the element stride between them in the tensor.
    pub counts: [u32; 2],
    pub every: [u32; 2],
    /// The number of lines in a panel.
    pub lines: u32,
    /// The bytes from one pixel of dy to the next, along N, W and H, and from one tap to the next.
    pixel_bytes: [u32; 3],
    tap_bytes: [u32; 2],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stage {
    /// The layouts of x and of dy.
    pub patches: [Patch; 2],
    pub steps: u32,
    /// The box's images, columns and rows.
    extents: [u32; 3],
    element_bytes: u32,
    is_nhwc: bool,
}

/// The number of pixels that one MMA instruction reduces over.
pub(super) fn step_pixels(variant: &WgradVariant) -> u32 {
    STEP_BYTES / variant.inputs.0.bytes() as u32
}

impl Patch {
    /// `reach` is `[taps, stride, dilation]` along W and H. The panels start at or after byte `after` of the stage.
    fn new(variant: &WgradVariant, channels: u32, extents: [u32; 3], reach: [[u32; 3]; 2], after: u32) -> Option<Self> {
        let (mut counts, mut every, mut moves) = ([0; 2], [0; 2], [[0; 2]; 2]);
        for (axis, [taps, stride, dilation]) in reach.into_iter().enumerate() {
            let (stride, dilation) = (stride * u32::from(extents[axis + 1] > 1), dilation * u32::from(taps > 1));
            let last = u64::from(extents[axis + 1] - 1) * u64::from(stride) + u64::from(taps - 1) * u64::from(dilation);
            if last >= u64::from(MAX_SIDE) {
                return None;
            }
            let common = gcd(stride as usize, dilation as usize).max(1);
            every[axis] = (1..=MAX_EVERY.min(common)).rfind(|&every| common.is_multiple_of(every))? as u32;
            (counts[axis], moves[axis]) =
                (last as u32 / every[axis] + 1, [stride, dilation].map(|it| it / every[axis]));
        }
        let element_bytes = variant.inputs.0.bytes() as u32;
        let (line_bytes, panel_channels, place_lines, image_bytes) = if variant.layout == ImageLayout::Nhwc {
            let line_bytes = (channels * element_bytes).next_power_of_two().min(MAX_LINE_BYTES);
            (line_bytes, line_bytes / element_bytes, extents[0], line_bytes)
        } else {
            let even = channels.div_ceil(channels.div_ceil(MAX_SIDE)).next_multiple_of(SLOT_CHANNELS);
            (extents[0] * element_bytes, even, even, element_bytes)
        };
        let (lines, swizzle_bytes) = (place_lines * counts[0] * counts[1], 8 * line_bytes);
        let place_bytes = [place_lines * line_bytes, place_lines * line_bytes * counts[0]];
        let panels = Panels {
            count: channels.div_ceil(panel_channels),
            channels: panel_channels,
            first_byte: after.next_multiple_of(swizzle_bytes),
            pitch_bytes: lines
                .checked_mul(line_bytes)
                .filter(|&bytes| bytes < 1 << 20)?
                .next_multiple_of(swizzle_bytes),
        };
        let pixel_bytes = [image_bytes, moves[0][0] * place_bytes[0], moves[1][0] * place_bytes[1]];
        let tap_bytes = [0, 1].map(|axis| moves[axis][1] * place_bytes[axis]);
        Some(Self { panels, line_bytes, counts, every, lines, pixel_bytes, tap_bytes })
    }

    fn end(&self) -> u32 {
        self.panels.first_byte + self.panels.count * self.panels.pitch_bytes
    }

    /// The bytes that the patch's copies load into one stage.
    pub fn bytes(&self) -> u32 {
        self.panels.count * self.lines * self.line_bytes
    }

    /// The mask of the address bits that the patch's swizzle flips.
    pub fn swizzle(&self) -> u32 {
        self.line_bytes - 16
    }
}

impl Stage {
    /// `None` if the box does not fit a stage. The box must hold whole steps, each within one row or of whole rows.
    pub fn new(shape: &Shape, variant: &WgradVariant, cut: &Cut, extents: [u32; 3]) -> Option<Self> {
        let steps = extents.iter().product::<u32>() / step_pixels(variant);
        let dy = Patch::new(variant, variant.tile.cols, extents, [[1; 3]; 2], 0)?;
        let reach = [0, 1].map(|axis| [cut.taps[axis], shape.stride[axis], shape.dilation[axis]]);
        let x = Patch::new(variant, cut.tap_slots * SLOT_CHANNELS, extents, reach, dy.end())?;
        let (element_bytes, is_nhwc) = (variant.inputs.0.bytes() as u32, variant.layout == ImageLayout::Nhwc);
        let fits = steps as usize <= MAX_STEPS && x.end() <= variant.tile.patch_bytes;
        fits.then_some(Self { patches: [x, dy], steps, extents, element_bytes, is_nhwc })
    }

    /// The byte offset within a panel of one of the box's pixels.
    fn pixel_offset(&self, patch: &Patch, pixel: u32) -> u32 {
        let ([images, cols, _], bytes) = (self.extents, patch.pixel_bytes);
        pixel % images * bytes[0] + pixel / images % cols * bytes[1] + pixel / (images * cols) * bytes[2]
    }

    /// The byte offset of channel `16 * sixteenth` of the first pixel.
    fn channel_offset(&self, patch: &Patch, sixteenth: u32) -> u32 {
        let (channel, panels) = (sixteenth * SLOT_CHANNELS, patch.panels);
        let channel_bytes = if self.is_nhwc { self.element_bytes } else { patch.line_bytes };
        channel / panels.channels * panels.pitch_bytes + channel % panels.channels * channel_bytes
    }

    /// The byte offset of the row that a lane passes to `ldmatrix`, or for `f32` of the lane's first word.
    fn lane_offset(&self, patch: &Patch, lane: u32) -> u32 {
        let (pixel, byte) = match (self.is_nhwc, self.element_bytes) {
            (false, _) => return lane % 16 * patch.line_bytes + lane / 16 * 16,
            (true, 1) => (lane, 0),
            (true, 2) => (lane % 8 + lane / 16 * 8, lane / 8 % 2 * 16),
            (true, _) => (lane % 4, lane / 4 * 4),
        };
        self.pixel_offset(patch, pixel) + byte
    }

    /// The degree of the bank conflict in reading 8 lines of x: 1, unless a stride maps several to the same banks.
    pub fn conflicts(&self) -> u32 {
        if !self.is_nhwc || self.extents[0] >= 8 {
            return 1;
        }
        let (x, mut banks) = (&self.patches[0], [0; 8]);
        (0..8).for_each(|pixel| banks[(self.pixel_offset(x, pixel) / x.line_bytes % 8) as usize] += 1);
        banks.into_iter().fold(1, u32::max)
    }

    pub fn reading(&self, variant: &WgradVariant, cut: &Cut) -> Reading {
        let dy = &self.patches[1];
        let (line_bytes, leading_bytes, stride_bytes) = match (self.is_nhwc, self.element_bytes) {
            // fp8 dy is read in the layout into which the producer's warps have transposed it.
            (true, 1) => (16, 16 * variant.tile.cols, 128),
            (true, _) => (dy.line_bytes, dy.panels.pitch_bytes, 8 * dy.line_bytes),
            (false, _) => (dy.line_bytes, 16, 8 * dy.line_bytes),
        };
        Reading {
            steps: self.steps,
            slots: cut.slots(),
            swizzles: self.patches.map(|patch| patch.swizzle()),
            four_pixels: self.patches.map(|patch| self.pixel_offset(&patch, 4)),
            descriptor: Descriptor::new(SharedAddr(0), line_bytes, leading_bytes, stride_bytes),
        }
    }

    pub fn tables(&self, variant: &WgradVariant, cut: &Cut) -> Tables {
        let [x, dy] = &self.patches;
        let step = |step: usize| {
            let pixel = step as u32 % self.steps * step_pixels(variant);
            [x, dy].map(|patch| patch.panels.first_byte + self.pixel_offset(patch, pixel))
        };
        let slot = |slot: usize| {
            let slot = if (slot as u32) < cut.slots() { slot as u32 } else { 0 };
            let (tap, sixteenth) = (slot / cut.tap_slots, slot % cut.tap_slots);
            self.channel_offset(x, sixteenth) + tap % cut.taps[0] * x.tap_bytes[0] + tap / cut.taps[0] * x.tap_bytes[1]
        };
        Tables {
            steps: std::array::from_fn(step),
            lanes: std::array::from_fn(|lane| [x, dy].map(|patch| self.lane_offset(patch, lane as u32))),
            slots: std::array::from_fn(slot),
            columns: std::array::from_fn(|sixteenth| self.channel_offset(dy, sixteenth as u32)),
        }
    }
}
