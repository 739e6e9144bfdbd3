//! The two GEMMs of an MLP whose epilogues fuse GELU and its derivative.

use tilewright_dsl::prelude::*;

gemm! {
    /// GELU(x Wᵀ + bias). Also stores the pre-activation, for the backward pass.
    pub FusedGelu {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong },
            { shape: [64, 64], stages: 12 },
            { shape: [128, 128], arch: sm_80 },
        ],
        epilogue: SavingGelu,
        reference: |sum, at, bias, before| {
            before.expect(sum + bias[at.col]);
            math::exact::gelu(sum + bias[at.col])
        },
    }

    /// dy W times GELU's derivative at the saved pre-activation. The output may overwrite the pre-activation.
    pub FusedGeluGradient {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, RowMajor)],
        tiles: [
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong },
            { shape: [64, 64], stages: 12 },
            { shape: [128, 128], arch: sm_80 },
        ],
        epilogue: ThroughGelu,
        reference: |sum, _, before| sum * before.map_or(1.0, math::exact::gelu_slope),
    }
}

/// The epilogue of [`FusedGelu`].
pub struct SavingGelu;

impl Epilogue for SavingGelu {
    type Arguments = (PerColumn<bf16>, Output);

    #[inline(always)]
    fn finish<T: Tiling>((bias, before): &Self::Arguments, tile: Claim<'_, T>, sums: Fragments<T>) {
        let sums = sums.map(|sum, at| sum + bias.get(at));
        tile.store_beside(before, &sums);
        tile.store(sums.map(|sum, _| math::gelu(sum)));
    }
}

/// The epilogue of [`FusedGeluGradient`].
pub struct ThroughGelu;

impl Epilogue for ThroughGelu {
    type Arguments = (Spread,);

    #[inline(always)]
    fn finish<T: Tiling>(&(before,): &Self::Arguments, tile: Claim<'_, T>, sums: Fragments<T>) {
        let (combine, has_pairs) = (|sum, before| sum * math::gelu_slope(before), before.has_pairs(&sums));
        let sums = if has_pairs { before.apply_pairs(&tile, sums, combine) } else { sums };
        tile.store_runs(sums, !has_pairs, |run| before.apply(run, combine));
    }
}
