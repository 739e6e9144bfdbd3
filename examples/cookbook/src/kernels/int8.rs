use tilewright_dsl::prelude::*;

gemm! {
    /// A W8A8 linear layer: exact `i32` sums, times a scale for each token and one for each output channel.
    pub Int8Scaled {
        inputs: [(i8, i8)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 256], stages: 4, cluster: [2, 1] },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong },
            { shape: [128, 128], arch: sm_80 },
        ],
        epilogue: |sum, at, of_rows: PerRow<f32>, of_columns: PerColumn<f32>| sum * of_rows.get(at) * of_columns.get(at),
        reference: |sum, at, of_rows, of_columns| sum * of_rows[at.row] * of_columns[at.col],
    }
}
