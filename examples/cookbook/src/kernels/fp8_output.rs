use tilewright_dsl::prelude::*;

/// The greatest e4m3 value, and the least scale, whose reciprocal is still finite.
const FULL: f32 = 448.0;
const LEAST: f32 = 1e-30;

gemm! {
    /// The product in e4m3, with a scale for each block of 1x128, as the A of a block-scaled GEMM takes it.
    pub Fp8Output {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [192, 128], stages: 5, cluster: [1, 2], schedule: PingPong },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong },
            { shape: [64, 256], arch: sm_80 },
        ],
        strip_epilogue: |strip: Strip<128>, sums, y: MatrixMut<e4m3>, scales: PerRowMut<f32>| {
            let scale = (sums.abs().each_row().max() / FULL).maximum(LEAST);
            strip.store(y, sums * scale.recip());
            strip.store(scales, scale);
        },
        reference: |sums, y, scales| {
            let scale = |block: &[f64]| block.iter().fold(f64::from(LEAST), |most, sum| most.max(sum.abs() / f64::from(FULL)));
            scales.set_rows(|row| sums.row(row).chunks(128).map(scale));
            y.set_each(|row, col| sums[[row, col]] / scales[[row, col / 128]]);
        },
    }
}
