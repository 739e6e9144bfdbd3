//! Recomputes the elements of dW that a NaN or an infinity in x has reached through a box's overhang.
//!
//! A box that overhangs dy's edge is filled with zeros, and zero times a non-finite x is NaN. Masking x would slow every
//! step of the mainloop, so the reduction kernel instead checks the sums that came out as NaN.

use tilewright_dsl::instruction::hint;
use tilewright_dsl::parameter::Format;
use tilewright_dsl::prelude::*;

/// The convolution, with pairs as \[W, H\], and the formats of x and dy.
#[derive(Clone, Copy, Debug, Parameter)]
pub struct Overhang {
    pub stride: [u32; 2],
    pub dilation: [u32; 2],
    pub padding: [u32; 2],
    pub x: Format,
    pub dy: Format,
}

/// x or dy as \[N, H, W, C, an element's bytes\], so that one kernel serves all types.
pub type Bytes = View<u8, 5>;

/// The element at `[n, h, w, c]`, or zero beyond the edge.
#[inline(always)]
fn element(tensor: &Bytes, format: Format, [n, h, w, c]: [u32; 4]) -> f32 {
    let mut bits = 0;
    // Unrolled, the loads' addresses would cost the whole kernel registers, and so resident blocks.
    for byte in 0..tensor.shape()[4] {
        hint::keep_loop_rolled();
        bits |= u32::from(tensor.load([n, h, w, c, byte])) << (8 * (byte % 4));
    }
    match format {
        Format::F32 => f32::from_bits(bits),
        Format::F16 => f16::from_bits(bits as u16).to_f32(),
        Format::BF16 => bf16::from_bits(bits as u16).to_f32(),
        Format::E4M3 => e4m3::from_bits(bits as u8).to_f32(),
        _ => e5m2::from_bits(bits as u8).to_f32(),
    }
}

impl Overhang {
    /// The position in x, along `axis`, that `tap` covers for this position in dy. The padding before x wraps around.
    #[inline(always)]
    fn covered(&self, axis: usize, position: u32, tap: [u32; 2]) -> u32 {
        (position * self.stride[axis] + tap[axis] * self.dilation[axis]).wrapping_sub(self.padding[axis])
    }

    /// Whether this channel of x has a NaN or an infinity below, or to the right of, all that `tap` covers.
    #[inline(always)]
    pub fn is_poisoned(&self, [x, dy]: &[Bytes; 2], tap: [u32; 2], channel: u32) -> bool {
        let ([images, height, width, ..], [_, down, across, ..]) = (x.shape(), dy.shape());
        let end = |axis: usize, outputs: u32| (self.covered(axis, outputs - 1, tap) as i32 + 1).max(0) as u32;
        let mut is_poisoned = false;
        for n in 0..images {
            for h in 0..height {
                for w in if h < end(1, down) { end(0, across) } else { 0 }..width {
                    hint::keep_loop_rolled();
                    is_poisoned |= !element(x, self.x, [n, h, w, channel]).is_finite();
                }
            }
        }
        is_poisoned
    }

    /// The unscaled gradient of one tap, for a channel of x and a channel of dy.
    #[inline(always)]
    pub fn direct_sum(&self, [x, dy]: &[Bytes; 2], tap: [u32; 2], [channel, filter]: [u32; 2]) -> f32 {
        let ([images, down, across, ..], mut sum) = (dy.shape(), 0.0f64);
        for n in 0..images {
            for h in 0..down {
                for w in 0..across {
                    hint::keep_loop_rolled();
                    let under = element(x, self.x, [n, self.covered(1, h, tap), self.covered(0, w, tap), channel]);
                    sum += f64::from(under) * f64::from(element(dy, self.dy, [n, h, w, filter]));
                }
                if sum.is_nan() {
                    return f32::NAN;
                }
            }
        }
        sum as f32
    }
}
