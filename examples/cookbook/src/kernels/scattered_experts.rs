use tilewright_dsl::prelude::*;

grouped_gemm! {
    /// The experts' down projection, which scales each row by its routing weight and stores it at its token's slot.
    pub ScatteredExperts {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong },
            { shape: [128, 128], arch: sm_80 },
        ],
        strip_epilogue: |strip: Strip<64>, sums, y: TableMut<bf16>, slots: PerRow<i32>, weights: PerRow<f32>| {
            strip.store(y.rows_at(strip.load(slots)), sums * strip.load(weights));
        },
        reference: |sums, y, slots, weights| {
            for (row, slot) in slots.iter().enumerate().filter(|(_, slot)| **slot >= 0.0) {
                y.row_mut(*slot as usize).iter_mut().zip(sums.row(row)).for_each(|(y, sum)| *y = sum * weights[row]);
            }
        },
    }
}
