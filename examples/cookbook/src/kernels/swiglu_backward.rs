use tilewright_dsl::prelude::*;

gemm! {
    /// The gradients of gate and up, interleaved as `SwiGlu` saved them. The product is the next layer's dgrad, dy.
    pub SwiGluBackward {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, RowMajor)],
        tiles: [{ shape: [128, 128], cluster: [2, 1], schedule: PingPong }, { shape: [128, 128], arch: sm_80 }],
        strip_epilogue: |strip: Strip<32>, dy, gradients: DoubleWideMut<bf16>, saved: DoubleWide<bf16>| {
            let (gate, up) = strip.load(saved);
            let sigmoid = gate.sigmoid();
            let (silu, slope) = (gate * sigmoid, sigmoid * gate.mul_add(1.0 - sigmoid, 1.0));
            strip.store(gradients, (dy * up * slope, dy * silu));
        },
        reference: |dy, gradients, saved| gradients.set_each(|row, col| {
            let (gate, up) = (saved[[row, col & !1]], saved[[row, col | 1]]);
            let sigmoid = math::exact::sigmoid(gate);
            dy[[row, col / 2]] * sigmoid * if col % 2 == 0 { up * (1.0 + gate * (1.0 - sigmoid)) } else { gate }
        }),
    }
}
