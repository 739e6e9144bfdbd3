//! Grouped families with unusual tiles, and with each kind of epilogue argument.

use tilewright_dsl::prelude::*;

use crate::families::{Gate, SavingRelu};

grouped_gemm! {
    /// Clusters and schedules that no stock variant has.
    pub OddGroups {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [192, 48], stages: 3, cluster: [1, 2] },
            { shape: [64, 64], stages: 2, cluster: [2, 2], layouts: [(RowMajor, RowMajor)] },
            { shape: [64, 64], stages: 2, cluster: [2, 2], layouts: [(ColMajor, RowMajor)], groups: [K] },
            { shape: [64, 64], stages: 3, cluster: [4, 1] },
            { shape: [64, 48], stages: 3, schedule: PingPong, inputs: [(e4m3, e4m3)], groups: [M, K] },
            { shape: [64, 64], arch: sm_80, schedule: Unified },
            { shape: [64, 64], arch: sm_80, schedule: Unified, layouts: [(ColMajor, RowMajor)], groups: [K] },
        ],
    }

    /// A number, and a vector along each axis of the output.
    pub GroupedAffine {
        inputs: [(f16, f16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [64, 64], stages: 3, cluster: [2, 1] },
            { shape: [64, 64], stages: 3, groups: [K], layouts: [(ColMajor, RowMajor)] },
        ],
        epilogue: |sum, at, alpha: f32, gain: PerRow<f32>, bias: PerColumn<bf16>| {
            math::silu(alpha * sum * gain.get(at) + bias.get(at))
        },
        reference: |sum, at, alpha, gain, bias| math::exact::silu(alpha * sum * gain[at.row] + bias[at.col]),
    }

    /// ReLU of a scaled sum, which it also saves, with its largest magnitude.
    pub GroupedSaving {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 64], stages: 3 }],
        epilogue: SavingRelu,
        reference: |sum, _, factor, saved, peak| {
            saved.expect(sum * factor);
            peak.expect(sum * factor);
            math::exact::relu(sum * factor)
        },
    }

    /// The product of each sum and a gate, which may differ between groups.
    pub GroupedGated {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 48], stages: 3 }],
        epilogue: Gate,
        reference: |sum, _, gate| sum * gate.unwrap_or(1.0),
    }

    /// Its reference is wrong in one row, which the property tests must notice.
    pub GroupedMisdescribed {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 32], stages: 2 }],
        epilogue: |sum, _| sum,
        reference: |sum, at| if at.row == 70 { sum + 1.0 } else { sum },
    }
}
