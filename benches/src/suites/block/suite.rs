//! The GEMMs of DeepSeek-V3, whose fp8 has a scale for each 128 values along K.

use tilewright::recipe::Pass;
use tilewright::{DType, GemmVariant, GroupAxis, ScaleBlock};

/// The side of a block of values that share a scale, and the multiple to which DeepGEMM pads each contiguous group.
pub(super) const SIDE: usize = 128;

/// How a case's tokens are divided among weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// One weight takes them all.
    Dense,
    /// Each expert's tokens follow the previous expert's, as in training and prefill.
    Contiguous,
    /// Each expert has a buffer that its tokens partly fill, as in decoding.
    Masked,
}

/// One block-scaled GEMM to time. The forward pass writes bf16, and wgrad adds to f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockCase {
    /// How the tokens are grouped.
    pub form: Form,
    /// Forward or wgrad. A dgrad runs the forward pass's kernel.
    pub pass: Pass,
    /// The groups, the mean tokens of each, and the layer's outputs and inputs.
    pub shape: [usize; 4],
}

/// The outputs and inputs of the attention's projections, and of an expert's two layers.
const ATTENTION: [[usize; 2]; 5] = [[2112, 7168], [576, 7168], [24_576, 1536], [32_768, 512], [7168, 16_384]];
const EXPERT: [[usize; 2]; 2] = [[4096, 7168], [7168, 2048]];

impl BlockCase {
    /// Every case.
    pub fn suite() -> Vec<Self> {
        let loads: [(_, _, &[[usize; 2]]); 5] = [
            (Form::Dense, Pass::Fprop, &[[1, 1], [1, 128], [1, 4096]]),
            (Form::Dense, Pass::Wgrad, &[[1, 4096]]),
            (Form::Contiguous, Pass::Fprop, &[[4, 8192], [8, 4096], [32, 512]]),
            (Form::Contiguous, Pass::Wgrad, &[[4, 8192], [16, 2048]]),
            (Form::Masked, Pass::Fprop, &[[6, 20], [32, 20], [32, 192], [6, 1024]]),
        ];
        let mut cases = Vec::new();
        for (form, pass, loads) in loads {
            for &[groups, rows] in loads {
                let layers = ATTENTION.iter().filter(|_| form == Form::Dense).chain(&EXPERT);
                cases.extend(layers.map(|&[n, k]| Self { form, pass, shape: [groups, rows, n, k] }));
            }
        }
        cases
    }

    /// Such as `4096x7168x2048-forward`, `8x4096x7168x2048-wgrad` or `6x20x7168x2048-masked`.
    pub fn name(&self) -> String {
        let ([groups, rows, n, k], pass) = (self.shape, self.pass.name());
        match self.form {
            Form::Dense => format!("{rows}x{n}x{k}-{pass}"),
            Form::Contiguous => format!("{groups}x{rows}x{n}x{k}-{pass}"),
            Form::Masked => format!("{groups}x{rows}x{n}x{k}-masked"),
        }
    }

    /// The tokens of each group, which lie within 30% of the mean.
    pub fn sizes(&self) -> Vec<usize> {
        let [groups, rows, ..] = self.shape;
        let uneven = |group: usize| rows * (70 + (group * 37 + 11) % 61) / 100;
        let size = |group| match self.form {
            Form::Dense => rows,
            Form::Contiguous => uneven(group).next_multiple_of(SIDE),
            Form::Masked => uneven(group),
        };
        (0..groups).map(size).collect()
    }

    /// The rows of each masked group's buffer.
    pub(super) fn capacity(&self) -> usize {
        (2 * self.shape[1]).next_multiple_of(SIDE)
    }

    /// The FLOP count, at two per multiply-add.
    pub fn flops(&self) -> f64 {
        2.0 * (self.sizes().iter().sum::<usize>() * self.shape[2] * self.shape[3]) as f64
    }

    /// Whether a variant can compute this case.
    pub fn suits(&self, variant: &GemmVariant) -> bool {
        let axis = if self.pass == Pass::Wgrad { GroupAxis::K } else { GroupAxis::M };
        variant.inputs == (DType::E4M3, DType::E4M3)
            && variant.groups == (self.form != Form::Dense).then_some(axis)
            && variant.tile.scales.is_some_and(|block| block == ScaleBlock::Line || self.pass == Pass::Fprop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_uneven_and_fit_the_layouts_that_the_peer_needs() {
        for case in BlockCase::suite().iter().filter(|case| case.form != Form::Dense) {
            let sizes = case.sizes();
            assert!(sizes.iter().any(|&size| size != sizes[0]), "{}", case.name());
            let fits =
                |&size: &usize| if case.form == Form::Masked { size <= case.capacity() } else { size % SIDE == 0 };
            assert!(sizes.iter().all(fits), "{}", case.name());
        }
    }
}
