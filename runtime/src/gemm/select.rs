//! Chooses a variant: a pure function of the problem and a description of the device.
//!
//! Each candidate gets a modelled time: its waves of tiles, each as slow as the slowest of the tensor cores, shared
//! memory and the L2, plus the copies that it needs first.

use crate::{Accumulation, DType, DeviceDescription, GemmVariant, Order};

const CYCLES_A_MICROSECOND: f64 = 1700.0;
/// What an SM does in a cycle.
const MULTIPLY_ADDS_16_BIT: f64 = 2048.0;
const SHARED_BYTES: f64 = 128.0;
const LOAD_BYTES: f64 = 48.0;
const MAPPED_STORE_BYTES: f64 = 48.0;
const STRIDED_STORE_BYTES: f64 = 8.0;
/// What the whole device does in a cycle.
const L2_BYTES: f64 = 3300.0;
const MEMORY_BYTES: f64 = 1650.0;
const REPACK_BYTES: f64 = 400.0;
/// In cycles.
const LAUNCH: f64 = 3000.0;
const CLUSTER_LAUNCH: f64 = 600.0;
const TILE_TURNAROUND: f64 = 400.0;
/// The time of promoted 8-bit sums over that of fast ones.
const PROMOTION: f64 = 1.1;
/// The depth of a stage.
const K_BLOCK_BYTES: f64 = 128.0;

/// The layouts in which TMA can reach a matrix where it lies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reach {
    pub row_major: bool,
    pub col_major: bool,
}

impl Reach {
    fn has(self, order: Order) -> bool {
        if order == Order::RowMajor { self.row_major } else { self.col_major }
    }

    fn transposed(self) -> Self {
        Self { row_major: self.col_major, col_major: self.row_major }
    }
}

/// All that selection knows of a product.
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    /// M, N and K.
    pub shape: [usize; 3],
    pub inputs: (DType, DType),
    pub output: DType,
    pub accumulation: Accumulation,
    /// Of A, B and D.
    pub reach: [Reach; 3],
    /// Whether the transposed product is worth a look: it has no epilogue, and D's columns are its closer axis.
    pub may_transpose: bool,
}

impl Problem {
    /// Dᵀ = Bᵀ Aᵀ.
    fn transposed(&self) -> Self {
        let ([m, n, k], (a, b), [reach_a, reach_b, reach_d]) = (self.shape, self.inputs, self.reach);
        Self { shape: [n, m, k], inputs: (b, a), reach: [reach_b, reach_a, reach_d].map(Reach::transposed), ..*self }
    }

    /// Promoted sums also serve a caller who would accept fast ones.
    fn accepts(&self, variant: &GemmVariant) -> bool {
        variant.inputs == self.inputs && [self.accumulation, Accumulation::Promoted].contains(&variant.accumulation)
    }
}

/// A way to compute a product.
#[derive(Clone, Copy, Debug)]
pub(super) struct Choice<'a> {
    pub variant: &'a GemmVariant,
    pub transposed: bool,
}

/// The fastest of `variants` that has the problem's types and runs on the device. The first wins a tie.
pub(super) fn select<'a>(
    problem: &Problem,
    device: &DeviceDescription,
    variants: &'a [GemmVariant],
) -> Option<Choice<'a>> {
    let runs = |variant: &GemmVariant| variant.compiled.is_some_and(|compiled| device.runs(compiled.arch));
    let forms = [Some((*problem, false)), problem.may_transpose.then(|| (problem.transposed(), true))];
    let candidates = forms.into_iter().flatten().flat_map(|(form, transposed)| {
        let eligible = variants.iter().filter(move |variant| form.accepts(variant) && runs(variant));
        eligible.map(move |variant| (microseconds(&form, device, variant), Choice { variant, transposed }))
    });
    candidates.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, choice)| choice)
}

/// A cluster cannot span two groups of SMs. Pairs fill every group, and larger clusters leave about 10% idle.
fn resident_clusters(device: &DeviceDescription, cluster_blocks: u32) -> f64 {
    let usable = if cluster_blocks > 2 { device.sm_count * 10 / 11 } else { device.sm_count };
    (usable / cluster_blocks).max(1).into()
}

fn microseconds(problem: &Problem, device: &DeviceDescription, variant: &GemmVariant) -> f64 {
    let ([m, n, k], tile) = (problem.shape.map(|size| size as f64), variant.tile);
    let [rows, cols, along_m, along_n] = [tile.rows, tile.cols, tile.cluster[0], tile.cluster[1]].map(f64::from);
    let (input_bytes, output_bytes) = (problem.inputs.0.bytes() as f64, problem.output.bytes() as f64);

    let promotes = problem.inputs.0.is_fp8() && variant.accumulation == Accumulation::Promoted;
    let multiply = rows * cols * K_BLOCK_BYTES / (2.0 * MULTIPLY_ADDS_16_BIT);
    // Each band of 64 rows reads all of B's tile.
    let shared = rows / 64.0 * (64.0 + cols) * K_BLOCK_BYTES / SHARED_BYTES;
    let loaded_bytes = (rows.min(m) / along_n + cols.min(n) / along_m) * K_BLOCK_BYTES;
    let store_rate = if problem.reach[2].row_major { MAPPED_STORE_BYTES } else { STRIDED_STORE_BYTES };
    let finish = TILE_TURNAROUND + rows * cols * output_bytes / store_rate;
    let wave = |clusters: f64| {
        let load = loaded_bytes / LOAD_BYTES.min(L2_BYTES / (clusters * along_m * along_n));
        let stage = multiply.max(shared).max(load) * if promotes { PROMOTION } else { 1.0 };
        (k * input_bytes / K_BLOCK_BYTES).ceil() * stage + finish
    };
    let tiles = (m / (rows * along_m)).ceil() * (n / (cols * along_n)).ceil();
    let resident = resident_clusters(device, tile.cluster_blocks());
    let (full_waves, left_over) = ((tiles / resident).floor(), tiles % resident);
    let waves = full_waves * wave(resident) + if left_over > 0.0 { wave(left_over) } else { 0.0 };

    let operands = [(m * k, problem.reach[0].has(variant.layouts.0)), (k * n, problem.reach[1].has(variant.layouts.1))];
    let copies = operands.into_iter().filter(|(_, in_place)| !in_place);
    let repack: f64 = copies.map(|(elements, _)| LAUNCH + elements * input_bytes / REPACK_BYTES).sum();
    let memory = ((m + n) * k * input_bytes + m * n * output_bytes) / MEMORY_BYTES;
    let launch = LAUNCH + if tile.cluster_blocks() > 1 { CLUSTER_LAUNCH } else { 0.0 };
    // The two overlap, but not perfectly.
    (repack + launch + waves.max(memory) + 0.1 * waves.min(memory)) / CYCLES_A_MICROSECOND
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROWS: Reach = Reach { row_major: true, col_major: false };
    const COLS: Reach = Reach { row_major: false, col_major: true };

    fn choose(shape: [usize; 3], dtype: DType, accumulation: Accumulation, reach: [Reach; 3]) -> Choice<'static> {
        let (inputs, may_transpose) = ((dtype, dtype), reach[2].col_major);
        let problem = Problem { shape, inputs, output: DType::BF16, accumulation, reach, may_transpose };
        select(&problem, &DeviceDescription::h100(), crate::gemm_variants()).unwrap()
    }

    #[test]
    fn a_large_product_gets_a_larger_tile_than_a_small_one() {
        let area = |size| {
            let tile = choose([size; 3], DType::BF16, Accumulation::Promoted, [ROWS, COLS, ROWS]).variant.tile;
            tile.rows * tile.cols
        };
        assert!(area(8192) >= 128 * 256 && area(512) <= 128 * 64, "{} and {}", area(8192), area(512));
    }

    #[test]
    fn operands_are_read_where_they_lie() {
        for (a, b) in [(ROWS, ROWS), (ROWS, COLS), (COLS, ROWS), (COLS, COLS)] {
            let layouts = choose([1000; 3], DType::F16, Accumulation::Promoted, [a, b, ROWS]).variant.layouts;
            assert!(a.has(layouts.0) && b.has(layouts.1));
        }
    }

    #[test]
    fn sums_are_fast_only_when_asked() {
        for mode in [Accumulation::Promoted, Accumulation::Fast] {
            assert_eq!(choose([4096; 3], DType::E4M3, mode, [ROWS, COLS, ROWS]).variant.accumulation, mode);
        }
    }

    #[test]
    fn a_column_major_output_is_the_transposed_product() {
        assert!(choose([2048; 3], DType::BF16, Accumulation::Promoted, [ROWS, COLS, COLS]).transposed);
    }
}
