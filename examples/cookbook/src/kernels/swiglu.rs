use tilewright_dsl::prelude::*;

gemm! {
    /// y = silu(gate) * up, where the rows of the weight alternate between gate and up. It can also save both.
    pub SwiGlu {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong },
            { shape: [128, 128], arch: sm_80 },
        ],
        strip_epilogue: |strip: Strip<64>, sums, y: HalfWideMut<bf16>, saved: Option<MatrixMut<bf16>>| {
            strip.store(saved, sums);
            let (gate, up) = sums.pairs();
            strip.store(y, gate.silu() * up);
        },
        reference: |sums, y, saved| {
            saved.into_iter().for_each(|saved| saved.copy_from_slice(sums));
            y.set_each(|row, col| math::exact::silu(sums[[row, 2 * col]]) * sums[[row, 2 * col + 1]]);
        },
    }
}
