//! The `models` suite: the three passes of published models' dense linear layers.

use tilewright::recipe::Pass;

use crate::harness::case::{Case, Precision};

/// Each weight as [out, in], with the output head last. A shape that two models share is listed once. Q, K and V are one
/// layer, and so are a gated MLP's gate and up projections.
#[rustfmt::skip]
const WEIGHTS: &[[usize; 2]] = &[
    // T5-small
    [1536, 512], [512, 512], [1024, 512], [2048, 512], [512, 2048], [32128, 512],
    // ESM2-150M
    [1920, 640], [640, 640], [2560, 640], [640, 2560], [33, 640],
    // BERT-base, and GPT-2's head
    [2304, 768], [768, 768], [3072, 768], [768, 3072], [30522, 768], [50257, 768],
    // Llama-3.1-8B
    [6144, 4096], [4096, 4096], [28672, 4096], [4096, 14336], [128_256, 4096],
    // Qwen3-8B
    [24576, 4096], [4096, 12288], [151_936, 4096],
    // Qwen3-30B-A3B
    [5120, 2048], [2048, 4096], [128, 2048], [151_936, 2048],
    // Gemma-4-26B-A4B
    [8192, 2816], [2816, 4096], [9216, 2816], [2816, 8192], [4224, 2816], [2816, 2112], [128, 2816], [262_144, 2816],
    // DeepSeek-V2-Lite
    [3072, 2048], [576, 2048], [4096, 512], [2048, 2048], [21888, 2048], [2048, 10944], [64, 2048], [5632, 2048],
    [2048, 2816], [102_400, 2048],
    // DeepSeek-V3
    [1536, 7168], [24576, 1536], [576, 7168], [32768, 512], [7168, 16384], [36864, 7168], [7168, 18432], [256, 7168],
    [4096, 7168], [7168, 2048], [129_280, 7168],
];

/// Each layer runs at one pair of token counts, and the next layer at the next pair. All six would take thrice as long.
const TOKENS: [[usize; 2]; 3] = [[1000, 8192], [2048, 32768], [4096, 16384]];
/// About 15 ms in bf16. A case is launched some 300 times, so the tokens of a larger GEMM are halved until it fits.
const MAX_FLOPS: usize = 10_000_000_000_000;
/// cuBLASLt's fp8 kernels need sizes that are multiples of this, so fp8 training pads its tokens and vocabulary.
const FP8_MULTIPLE: usize = 16;

pub(super) fn cases(precision: Precision) -> Vec<Case> {
    let mut cases = Vec::new();
    for (&[outputs, inputs], counts) in WEIGHTS.iter().zip(TOKENS.iter().cycle()) {
        for mut tokens in *counts {
            while 2 * tokens * outputs * inputs > MAX_FLOPS {
                tokens /= 2;
            }
            for case in passes([tokens, outputs, inputs], precision) {
                if !cases.contains(&case) {
                    cases.push(case);
                }
            }
        }
    }
    cases
}

/// Forward, dgrad and wgrad. In fp8 all three are K-major, as the recipes keep a transposed copy of each operand.
fn passes(layer: [usize; 3], precision: Precision) -> [Case; 3] {
    let cases = Pass::ALL.map(|pass| Case::of_pass(pass, layer, precision));
    let padded = |case: Case| Case::new(case.shape.map(|size| size.next_multiple_of(FP8_MULTIPLE)), precision);
    if precision.dtype().is_fp8() { cases.map(padded) } else { cases }
}

#[cfg(test)]
mod tests {
    use tilewright::Order::ColMajor;

    use super::*;

    #[test]
    fn an_output_head_has_three_passes_which_fp8_pads_and_keeps_k_major() {
        let names = |precision| passes([1000, 50257, 768], precision).map(|case| case.name());
        assert_eq!(names(Precision::Bf16), ["1000x50257x768", "1000x768x50257-dgrad", "50257x768x1000-wgrad"]);
        assert_eq!(names(Precision::E4m3), ["1008x50272x768", "1008x768x50272", "50272x768x1008"]);
    }

    #[test]
    fn tokens_run_from_1000_to_32768_and_no_case_is_too_long_to_time() {
        let cases = cases(Precision::Bf16);
        let tokens = || cases.iter().filter(|case| case.layouts.1 == ColMajor).map(|case| case.shape[0]);
        assert_eq!((tokens().min(), tokens().max()), (Some(1000), Some(32768)));
        assert!(cases.iter().all(|case| case.flops() <= MAX_FLOPS as f64));
    }
}
