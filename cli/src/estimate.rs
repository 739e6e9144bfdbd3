//! What `gemm`, `grouped` and `wgrad` would cost the simulator in all, before any tensor is made.

use tilewright::recipe::Pass;
use tilewright::simulator_cost::{MmaKind, SimulatedTiling, SimulatorCost};
use tilewright::{Convolution, DType, ImageLayout};

use crate::convolution::Layer;
use crate::groups::Groups;
use crate::precision::Precision;

/// Kernels read an operand without a copy only if its rows are multiples of this many bytes.
const ALIGN_BYTES: usize = 16;
/// The shortest side of any tile, apart from the narrow tiles for skinny GEMMs.
const WIDE_TILE: usize = 64;
/// The usual tile of a grouped GEMM. Even the smallest group occupies whole tiles.
const GROUP_TILE: [usize; 2] = [64, 128];

/// The settings that affect the cost, apart from the shapes.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub precision: Precision,
    pub is_portable: bool,
    /// Whether the inputs are random, and not read from files.
    pub is_random: bool,
    pub is_checked: bool,
}

impl Estimate {
    /// `shapes` are the stored shapes of A, B and D, and `transposed` says which operands are stored transposed.
    pub fn gemm(self, [batch, m, n, k]: [usize; 4], shapes: [&[usize]; 3], transposed: [bool; 2]) -> SimulatorCost {
        // Narrow tiles exist only for two K-major operands.
        let output = if transposed == [false, true] { [m, n] } else { [m, n].map(|size| size.max(WIDE_TILE)) };
        self.with_the_rest(self.tiling(output).gemm([batch, m, n, k]) + self.copies(shapes), shapes)
    }

    pub fn grouped(self, groups: &Groups) -> SimulatorCost {
        let (shapes, &Groups { n, k, .. }) = (groups.shapes(), groups);
        let shapes = shapes.each_ref().map(Vec::as_slice);
        let of_rows = SimulatedTiling { tile: GROUP_TILE, ..self.tiling(GROUP_TILE) };
        let group = |&size: &i32| {
            let rows = if groups.is_masked { groups.rows } else { size as usize };
            match groups.pass {
                Pass::Fprop => of_rows.gemm([1, rows, n, k]),
                Pass::Dgrad => of_rows.gemm([1, rows, k, n]),
                Pass::Wgrad => self.tiling([n, k].map(|size| size.max(WIDE_TILE))).gemm([1, n, k, rows]),
            }
        };
        self.with_the_rest(groups.sizes.iter().map(group).sum::<SimulatorCost>() + self.copies(shapes), shapes)
    }

    pub fn wgrad(self, layer: &Layer) -> SimulatorCost {
        let (Convolution { filter: [r, s], groups, layout, .. }, [x, dy, dw]) = (layer.convolution, layer.shapes);
        let ([.., channels], [n, p, q, filters]) = (layout.to_nhwc(x), layout.to_nhwc(dy));
        let rows = r.saturating_mul(s).saturating_mul(channels.div_ceil(16)).saturating_mul(16);
        let products =
            SimulatorCost::wgrad(self.multiplier(), [rows, filters / groups], n as f64 * p as f64 * q as f64);
        // The tiles of a portable kernel are often only a third full.
        let products = if self.multiplier() == MmaKind::Wgmma { products } else { products * 3.0 };
        let chunk = ALIGN_BYTES / self.dtype().bytes();
        let is_copied = |shape: &[usize; 4]| layout == ImageLayout::Nchw || !shape[3].is_multiple_of(chunk);
        let copy = |[a, b, c, line]: [usize; 4]| SimulatorCost::elementwise(&[a, b, c, line.div_ceil(chunk), chunk]);
        let copies = [x, dy].into_iter().filter(is_copied).map(copy).sum();
        // Split-K stores partial sums, which a reduction kernel then reads, adds and stores.
        self.with_the_rest(products + copies + SimulatorCost::elementwise(&dw) * 3.0, layer.shapes())
    }

    /// Adds to `kernels` the cost of creating the operands, and of reading and checking the result.
    fn with_the_rest(self, kernels: SimulatorCost, shapes @ [a, b, d]: [&[usize]; 3]) -> SimulatorCost {
        let make = if self.is_random { SimulatorCost::elementwise } else { SimulatorCost::on_host };
        let mut work = kernels + make(a) + make(b) + SimulatorCost::on_host(d);
        if self.precision.recipe.is_some() {
            // One pass finds the amax, and another quantises.
            work = work + (SimulatorCost::elementwise(a) + SimulatorCost::elementwise(b)) * 2.0;
        }
        if self.precision.weights.is_some() && self.is_random {
            work = work + SimulatorCost::elementwise(b);
        }
        if self.is_checked { work + kernels.check(&shapes) } else { work }
    }

    /// The cost of copying operands whose rows are not 16-byte aligned. A single vector needs no copy.
    fn copies(self, [a, b, _]: [&[usize]; 3]) -> SimulatorCost {
        let copy = |shape: &[usize]| {
            let [ref batch @ .., rows, cols] = *shape else { return SimulatorCost::default() };
            let batch: usize = batch.iter().product();
            let is_aligned = cols.is_multiple_of(ALIGN_BYTES / self.dtype().bytes());
            let is_vector = batch == 1 && rows.min(cols) == 1;
            if is_aligned || is_vector { SimulatorCost::default() } else { SimulatorCost::copy([batch, rows, cols]) }
        };
        copy(a) + copy(b)
    }

    /// The type that the kernel multiplies.
    fn dtype(self) -> DType {
        match self.precision.recipe {
            Some(recipe) if recipe.is_emulated() => DType::BF16,
            Some(_) => DType::E4M3,
            None => self.precision.inputs[0],
        }
    }

    fn multiplier(self) -> MmaKind {
        MmaKind::new(self.dtype(), self.precision.accumulation, self.is_portable)
    }

    fn tiling(self, output: [usize; 2]) -> SimulatedTiling {
        SimulatedTiling {
            decodes: self.precision.weights.is_some(),
            ..SimulatedTiling::typical(self.multiplier(), self.dtype(), output)
        }
    }
}
