//! ggml's types.

use crate::{DType, WeightFormat};

#[derive(Clone, Copy, Debug)]
pub(super) struct Coding(pub u32);

/// Each type's id, name, values per block and bytes per block.
#[rustfmt::skip]
const TYPES: [(u32, &str, u64, u64); 33] = [
    (0, "F32", 1, 4), (1, "F16", 1, 2), (2, "Q4_0", 32, 18), (3, "Q4_1", 32, 20),
    (6, "Q5_0", 32, 22), (7, "Q5_1", 32, 24), (8, "Q8_0", 32, 34), (10, "Q2_K", 256, 84),
    (11, "Q3_K", 256, 110), (12, "Q4_K", 256, 144), (13, "Q5_K", 256, 176), (14, "Q6_K", 256, 210),
    (15, "Q8_K", 256, 292), (16, "IQ2_XXS", 256, 66), (17, "IQ2_XS", 256, 74), (18, "IQ3_XXS", 256, 98),
    (19, "IQ1_S", 256, 50), (20, "IQ4_NL", 32, 18), (21, "IQ3_S", 256, 110), (22, "IQ2_S", 256, 82),
    (23, "IQ4_XS", 256, 136), (24, "I8", 1, 1), (25, "I16", 1, 2), (26, "I32", 1, 4),
    (27, "I64", 1, 8), (28, "F64", 1, 8), (29, "IQ1_M", 256, 56), (30, "BF16", 1, 2),
    (34, "TQ1_0", 256, 54), (35, "TQ2_0", 256, 66), (39, "MXFP4", 32, 17), (40, "NVFP4", 64, 36),
    (41, "Q1_0", 128, 18),
];
/// ggml and its Python package disagree on the block size of Q8_1, so `TYPES` omits it. No model is stored in it.
const Q8_1: u32 = 9;

impl Coding {
    fn entry(self) -> Option<(u32, &'static str, u64, u64)> {
        TYPES.into_iter().find(|entry| entry.0 == self.0)
    }

    pub fn name(self) -> String {
        let known = self.entry().map(|entry| entry.1).or((self.0 == Q8_1).then_some("Q8_1"));
        known.map_or_else(|| format!("of the unknown type {}", self.0), str::to_owned)
    }

    /// The values per block and the bytes per block, if the type is known.
    pub fn block(self) -> Option<[u64; 2]> {
        self.entry().map(|(_, _, values, bytes)| [values, bytes])
    }

    pub fn format(self) -> Option<WeightFormat> {
        WeightFormat::ALL.into_iter().find(|format| format.name().eq_ignore_ascii_case(&self.name()))
    }

    pub fn dtype(self) -> Option<DType> {
        let plain = [DType::F32, DType::F16, DType::BF16, DType::F64, DType::I32, DType::I64];
        plain.into_iter().find(|dtype| dtype.name().eq_ignore_ascii_case(&self.name()))
    }
}
