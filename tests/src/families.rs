//! Unusual tiles, and each kind of epilogue argument.

use tilewright_dsl::prelude::*;
use tilewright_dsl::weight_format::{BitField, BlockLayout, Factor, WeightFormat};

/// ggml's Q5_1, described as a user would.
pub const Q5_1: WeightFormat = WeightFormat::new(
    "q5_1",
    &BlockLayout::new(32, 24, BitField::new(8, 4, 16), Factor::at(0))
        .high_bits(BitField::new(4, 1, 1))
        .plus(Factor::at(2)),
);

gemm! {
    /// Every shape of cluster, number of consumers and width of output strip.
    pub OddTiles {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [64, 16], stages: 2 },
            { shape: [64, 48], stages: 3, schedule: PingPong, inputs: [(bf16, bf16), (e4m3, e4m3)] },
            { shape: [192, 96], stages: 3, cluster: [1, 2] },
            { shape: [256, 48], cluster: [2, 1], inputs: [(e4m3, e5m2)] },
            { shape: [128, 80], consumers: 1, inputs: [(e4m3, e4m3)] },
            { shape: [64, 64], cluster: [2, 2], layouts: [(RowMajor, ColMajor), (ColMajor, RowMajor)] },
            { shape: [64, 192], cluster: [4, 1], layouts: [(ColMajor, RowMajor)] },
            { shape: [128, 64], cluster: [1, 4], layouts: [(ColMajor, ColMajor)] },
            { shape: [64, 48], stages: 2, arch: sm_80, inputs: [(bf16, bf16), (f32, f32)] },
            { shape: [192, 64], arch: sm_80, layouts: [(ColMajor, RowMajor)] },
        ],
    }

    /// A number, and a vector along each axis.
    pub Affine {
        inputs: [(f16, f16), (e4m3, e4m3)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 64], cluster: [2, 1] }, { shape: [64, 96], arch: sm_80, inputs: [(f16, f16)] }],
        epilogue: |sum, at, alpha: f32, gain: PerRow<f32>, bias: PerColumn<bf16>| {
            math::silu(alpha * sum * gain.get(at) + bias.get(at))
        },
        reference: |sum, at, alpha, gain, bias| math::exact::silu(alpha * sum * gain[at.row] + bias[at.col]),
    }

    /// ReLU of a scaled sum, which it also saves, with its largest magnitude.
    pub Saving {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [128, 128] }],
        epilogue: SavingRelu,
        reference: |sum, _, factor, saved, peak| {
            saved.expect(sum * factor);
            peak.expect(sum * factor);
            math::exact::relu(sum * factor)
        },
    }

    /// The product of each sum and a gate, if there is one.
    pub Gated {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 48] }],
        epilogue: Gate,
        reference: |sum, _, gate| sum * gate.unwrap_or(1.0),
    }

    /// A vector along each axis, where the registers hold the tile's transpose.
    pub Decoding {
        inputs: [(f16, q4_0)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [32, 128], depth: 128 }, { shape: [32, 128], consumers: 1, arch: sm_80, inputs: [(bf16, q8_0)] }],
        epilogue: |sum, at, gain: PerRow<f32>, bias: PerColumn<bf16>| sum * gain.get(at) + bias.get(at),
        reference: |sum, at, gain, bias| sum * gain[at.row] + bias[at.col],
    }

    /// A format that the library does not have, and f16 tiles that round weights with offsets and multipliers.
    pub OwnFormats {
        inputs: [(bf16, Q5_1), (f16, q4_k)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [32, 64], accumulation: [Promoted, Fast] }],
    }

    /// As [`Saving`], with the same.
    pub SavingDecoded {
        inputs: [(bf16, q8_0)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 64] }],
        epilogue: SavingRelu,
        reference: |sum, _, factor, saved, peak| {
            saved.expect(sum * factor);
            peak.expect(sum * factor);
            math::exact::relu(sum * factor)
        },
    }

    /// Its reference is wrong in one column, which the property tests must notice.
    pub Misdescribed {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 32] }],
        epilogue: |sum, _| sum,
        reference: |sum, at| if at.col == 17 { sum + 1.0 } else { sum },
    }

    /// Its second output is not what its reference expects.
    pub WrongOutput {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 16], stages: 2 }],
        epilogue: SavingRelu,
        reference: |sum, _, factor, saved, peak| {
            saved.expect(-1000.0 * sum * factor);
            peak.expect(sum * factor);
            math::exact::relu(sum * factor)
        },
    }

    /// Its amax is twice what its reference expects.
    pub WrongAmax {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 16], stages: 2 }],
        epilogue: SavingRelu,
        reference: |sum, _, factor, saved, peak| {
            saved.expect(sum * factor);
            peak.expect(0.5 * sum * factor);
            math::exact::relu(sum * factor)
        },
    }

    /// Its reference says nothing of two outputs.
    pub SilentReference {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [{ shape: [64, 16], stages: 2 }],
        epilogue: SavingRelu,
        reference: |sum, _, factor, _, _| math::exact::relu(sum * factor),
    }
}

/// The epilogue of [`Saving`].
pub struct SavingRelu;

impl Epilogue for SavingRelu {
    type Arguments = (Scale, Output, AbsMax);

    #[inline(always)]
    fn finish<T: Tiling>((factor, saved, peak): &Self::Arguments, tile: Claim<'_, T>, sums: Fragments<T>) {
        let factor = factor.get(tile.consumer());
        let sums = sums.map(|sum, _| sum * factor);
        tile.store_beside(saved, &sums);
        peak.include(&sums);
        tile.store(sums.map(|sum, _| math::relu(sum)));
    }
}

/// The epilogue of [`Gated`].
pub struct Gate;

impl Epilogue for Gate {
    type Arguments = (Spread,);

    #[inline(always)]
    fn finish<T: Tiling>(&(gate,): &Self::Arguments, tile: Claim<'_, T>, sums: Fragments<T>) {
        tile.store_runs(sums, gate.is_given(), |run| gate.apply(run, |sum, gate| sum * gate));
    }
}
