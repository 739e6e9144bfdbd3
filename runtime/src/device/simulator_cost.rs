//! What work costs the simulator, so that a problem of many minutes is refused before it starts.
//!
//! The rates are nanoseconds of one core, with the checker on, measured on the stock kernels. An estimate is usually
//! within a factor of two.

use std::iter::Sum;
use std::ops::{Add, Mul};
use std::time::Duration;

use crate::{Accumulation, DType, GemmVariant, TileSpec};

const LAUNCH_NS: f64 = 1e6;
/// One element in one pass of a kernel that generates random numbers, copies, quantises or activates.
const ELEMENT_NS: f64 = 500.0;
/// One accumulator element of a tile, which is cleared, scaled and stored even if it lies outside the output.
const ACCUMULATOR_NS: f64 = 330.0;
/// A quantised weight, each time that a tile decodes it.
const DECODE_NS: f64 = 130.0;
/// A multiply-add of attention, with its share of the softmax.
const ATTENTION_NS: f64 = 3.0;
/// An element that the host converts, and a multiply-add of the f64 reference.
const HOST_ELEMENT_NS: f64 = 40.0;
const REFERENCE_NS: f64 = 1.0;

/// The depth of a GEMM's stage, along K.
const STAGE_BYTES: usize = 128;
/// The side of the square tiles of the attention kernels and the operand copy.
const SQUARE: usize = 64;
/// The multiples to which a convolution wgrad's rows and columns are padded, however few channels it has.
const WGRAD_TILE: [usize; 2] = [192, 32];

/// An amount of work for the simulator. Amounts add, and multiply by a count.
#[derive(Clone, Copy, Debug, Default)]
pub struct SimulatorCost {
    nanoseconds: f64,
    multiply_adds: f64,
}

/// The kind of instruction with which a kernel multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MmaKind {
    /// Hopper's `wgmma`, fed by TMA.
    Wgmma,
    /// The portable `mma.sync`, fed by `cp.async`.
    MmaSync,
    /// Exact f32, with no tensor cores.
    Fma,
}

/// The tiling of a GEMM, as far as it affects the time to simulate it.
#[derive(Clone, Copy, Debug)]
pub struct SimulatedTiling {
    /// The multiply instruction.
    pub multiplier: MmaKind,
    /// The type of A.
    pub dtype: DType,
    /// The rows and columns of a tile.
    pub tile: [usize; 2],
    /// Whether B holds quantised weights.
    pub decodes: bool,
}

fn count(sizes: &[usize]) -> f64 {
    sizes.iter().map(|&size| size as f64).product()
}

fn padded(size: usize, multiple: usize) -> f64 {
    count(&[size.div_ceil(multiple), multiple])
}

impl SimulatorCost {
    fn of(nanoseconds: f64) -> Self {
        Self { nanoseconds, multiply_adds: 0.0 }
    }

    fn products(multiply_adds: f64, each_ns: f64) -> Self {
        Self { nanoseconds: multiply_adds * each_ns, multiply_adds }
    }

    /// The fixed cost of launching `launches` small kernels.
    pub fn launches(launches: usize) -> Self {
        Self::of(launches as f64 * LAUNCH_NS)
    }

    /// One pass of a kernel over a tensor of this shape.
    pub fn elementwise(shape: &[usize]) -> Self {
        Self::of(count(shape) * ELEMENT_NS)
    }

    /// The host's conversion of a tensor of this shape.
    pub fn on_host(shape: &[usize]) -> Self {
        Self::of(count(shape) * HOST_ELEMENT_NS)
    }

    /// The copy of a batch of matrices that a GEMM cannot read in place.
    pub fn copy([batch, rows, cols]: [usize; 3]) -> Self {
        Self::elementwise(&[batch]) * padded(rows, SQUARE) * padded(cols, SQUARE)
    }

    /// The cost of checking this work against the f64 reference, for tensors of `shapes`. Large results are sampled.
    pub fn check(self, shapes: &[&[usize]]) -> Self {
        const SAMPLED_MULTIPLY_ADDS: f64 = (1u64 << 31) as f64;
        let reading: Self = shapes.iter().map(|shape| Self::on_host(shape)).sum();
        reading + Self::of(self.multiply_adds.min(SAMPLED_MULTIPLY_ADDS) * REFERENCE_NS)
    }

    /// A convolution's weight gradient, as a GEMM with M = `rows`, N = `cols` and K = `pixels`.
    pub fn wgrad(multiplier: MmaKind, [rows, cols]: [usize; 2], pixels: f64) -> Self {
        let each_ns = match multiplier {
            MmaKind::Wgmma => 2.0,
            MmaKind::MmaSync => 4.5,
            MmaKind::Fma => 30.0,
        };
        Self::products(padded(rows, WGRAD_TILE[0]) * padded(cols, WGRAD_TILE[1]) * pixels, each_ns)
    }

    /// Attention with `products` GEMMs of the size of QKᵀ: 2 in the forward pass, and 7 in the backward pass.
    pub fn attention([batch, queries, cols]: [usize; 3], keys: usize, products: usize) -> Self {
        let elements = count(&[batch, cols]) * padded(queries, SQUARE);
        Self::of(2.0 * elements * ACCUMULATOR_NS)
            + Self::products(elements * padded(keys, SQUARE) * products as f64, ATTENTION_NS)
    }

    /// The estimated time to simulate the work.
    pub fn time(self) -> Duration {
        Duration::try_from_secs_f64(self.nanoseconds / 1e9).unwrap_or(Duration::MAX)
    }

    pub(crate) fn multiply_adds(self) -> u64 {
        self.multiply_adds as u64
    }
}

impl MmaKind {
    /// The instruction that the stock kernels use for these inputs.
    pub fn new(dtype: DType, accumulation: Accumulation, is_portable: bool) -> Self {
        match dtype {
            DType::F32 if accumulation != Accumulation::Tf32 => Self::Fma,
            _ if is_portable => Self::MmaSync,
            _ => Self::Wgmma,
        }
    }
}

impl SimulatedTiling {
    /// The tiling of a variant.
    pub fn of(variant: &GemmVariant) -> Self {
        let (dtype, TileSpec { rows, cols, weights, .. }) = (variant.inputs.0, variant.tile);
        let multiplier = MmaKind::new(dtype, variant.accumulation, variant.tile.uses_mma_sync());
        Self { multiplier, dtype, tile: [rows as usize, cols as usize], decodes: weights.is_some() }
    }

    /// An approximation of the tiling that the selector will choose for an M by N output.
    pub fn typical(multiplier: MmaKind, dtype: DType, [m, n]: [usize; 2]) -> Self {
        let least = match multiplier {
            MmaKind::Fma => [128, 128],
            _ if m >= n => [64, 16],
            _ => [16, 64],
        };
        let tile = [(m, least[0]), (n, least[1])].map(|(size, least)| size.clamp(least, 128).next_power_of_two());
        Self { multiplier, dtype, tile, decodes: false }
    }

    /// A batch of GEMMs, padded to whole tiles and stages.
    pub fn gemm(self, [batch, m, n, k]: [usize; 4]) -> SimulatorCost {
        let (loaded_byte_ns, multiply_add_ns) = match self.multiplier {
            MmaKind::Wgmma => (18.0, 1.0),
            MmaKind::MmaSync => (80.0, 4.0),
            MmaKind::Fma => (80.0, 12.0),
        };
        let [rows, cols] = self.tile.map(|side| side as f64);
        let depth = padded(k, STAGE_BYTES / self.dtype.bytes());
        let loads = SimulatorCost::of((rows + cols) * depth * self.dtype.bytes() as f64 * loaded_byte_ns);
        let decoding = SimulatorCost::of(if self.decodes { cols * depth * DECODE_NS } else { 0.0 });
        let products = SimulatorCost::products(rows * cols * depth, multiply_add_ns);
        let tile = loads + decoding + products + SimulatorCost::of(rows * cols * ACCUMULATOR_NS);
        tile * count(&[batch, m.div_ceil(self.tile[0]), n.div_ceil(self.tile[1])])
    }
}

impl Add for SimulatorCost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            nanoseconds: self.nanoseconds + other.nanoseconds,
            multiply_adds: self.multiply_adds + other.multiply_adds,
        }
    }
}

impl Mul<f64> for SimulatorCost {
    type Output = Self;

    fn mul(self, times: f64) -> Self {
        Self { nanoseconds: self.nanoseconds * times, multiply_adds: self.multiply_adds * times }
    }
}

impl Sum for SimulatorCost {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}
