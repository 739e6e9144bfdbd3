use tilewright_dsl::prelude::*;

gemm! {
    /// The log-sum-exp of every 64 logits in a row. The logits themselves are never stored.
    pub PartialLogSumExp {
        inputs: [(bf16, bf16)],
        layouts: [(RowMajor, ColMajor)],
        tiles: [
            { shape: [128, 192], stages: 5, cluster: [2, 1], schedule: PingPong },
            { shape: [128, 128], cluster: [2, 1], schedule: PingPong },
            { shape: [128, 128], arch: sm_80 },
        ],
        strip_epilogue: |strip: Strip<64>, logits, partials: PerRowMut<f32>| {
            let most = logits.each_row().max();
            strip.store(partials, most + (logits - most).exp().each_row().sum().ln());
        },
        reference: |logits, partials| partials.set_rows(|row| {
            logits.row(row).chunks(64).map(|part| part.iter().map(|logit| logit.exp()).sum::<f64>().ln())
        }),
    }
}

/// Each row's log-sum-exp. Of the partial results above, it is that of all the logits.
#[kernel]
pub fn log_sum_exp(row: Row<8>, x: Matrix<f32>, totals: PerRowMut<f32>) {
    let values = row.load(x);
    let most = values.max();
    row.store(totals, most + (values - most).exp().sum().ln());
}
