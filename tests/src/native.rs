//! Tiles for Ada and both Blackwells that the stock families do not have, and epilogues on them.

use tilewright_dsl::prelude::*;

use crate::families::SavingRelu;

gemm! {
    /// Other types, layouts and numbers of rows.
    pub Native {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 32], stages: 2, arch: sm_100a },
            { shape: [128, 32], stages: 2, cluster: [2, 1], arch: sm_100a },
            { shape: [64, 64], arch: sm_100a, layouts: [(ColMajor, ColMajor)] },
            { shape: [64, 48], arch: sm_100a, inputs: [(i8, i8), (e4m3, e5m2)] },
            { shape: [128, 64], arch: sm_100a, inputs: [(tf32, tf32)] },
            { shape: [128, 128], stages: 2, arch: sm_100a, inputs: [(mxfp8, mxfp8_e5m2)] },
            { shape: [64, 64], arch: sm_120a, inputs: [(i8, i8), (e4m3, e5m2)] },
            { shape: [64, 48], arch: sm_89, inputs: [(e5m2, e5m2)] },
        ],
    }

    /// An epilogue moves to another architecture by a tile.
    pub NativeSaving {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 128], cluster: [2, 1], arch: sm_100a }, { shape: [128, 64], arch: sm_120a }],
        epilogue: SavingRelu,
        reference: |sum, _, factor, saved, peak| {
            saved.expect(sum * factor);
            peak.expect(sum * factor);
            math::exact::relu(sum * factor)
        },
    }
}
