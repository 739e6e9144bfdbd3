//! The experts of six open models, at several degrees of expert parallelism.

use tilewright::recipe::Pass;
use tilewright::{GemmVariant, GroupAxis, Order};

use crate::harness::case::Precision;
use crate::peers::torch::Torch;

/// How a case's rows are shared among its groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupForm {
    /// Equally, one group after another.
    Equal,
    /// By Zipf's law in a shuffled order, and a quarter of the groups are empty.
    Skewed,
    /// Equally, at the start of a buffer for each group, as in decoding.
    Masked,
}

/// One grouped GEMM to time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupedCase {
    /// The groups, the mean rows of each, N and K.
    pub shape: [usize; 4],
    /// The pass: forward, dgrad or wgrad.
    pub pass: Pass,
    /// The input type and accumulation mode. fp8 operands have per-row scales.
    pub precision: Precision,
    /// How the rows are shared out.
    pub form: GroupForm,
}

struct Model {
    /// The numbers of experts on one GPU.
    counts: &'static [usize],
    hidden: usize,
    /// The intermediate size of one expert's MLP.
    width: usize,
    /// The mean rows of one expert.
    rows: [usize; 4],
}

const MODELS: [Model; 6] = [
    // DeepSeek-V2-Lite, -V2 and -V3
    Model { counts: &[2, 4, 8], hidden: 2048, width: 1408, rows: USUAL_ROWS },
    Model { counts: &[5, 10, 20], hidden: 5120, width: 1536, rows: USUAL_ROWS },
    Model { counts: &[8, 16, 32], hidden: 7168, width: 2048, rows: USUAL_ROWS },
    // Grok-2
    Model { counts: &[1], hidden: 8192, width: 16384, rows: USUAL_ROWS },
    // Mixtral-8x7B and Qwen3-30B-A3B, each with all its experts and 4,096 to 32,768 tokens
    Model { counts: &[8], hidden: 4096, width: 14336, rows: [1024, 2048, 4096, 8192] },
    Model { counts: &[128], hidden: 2048, width: 768, rows: [256, 512, 1024, 2048] },
];
const USUAL_ROWS: [usize; 4] = [512, 1024, 2048, 4096];
const SKEWED_ROWS: usize = 1024;
const MASKED_ROWS: usize = 32;

impl GroupedCase {
    /// A case with equal groups.
    pub fn new(shape: [usize; 4], pass: Pass, precision: Precision) -> Self {
        Self { shape, pass, precision, form: GroupForm::Equal }
    }

    /// Each expert's two layers, in all passes, in bf16 and in promoted e4m3.
    pub fn suite() -> Vec<Self> {
        let mut shapes = Vec::new();
        for Model { counts, hidden, width, rows } in MODELS {
            for [n, k] in [[2 * width, hidden], [hidden, width]] {
                shapes.extend(counts.iter().flat_map(|&groups| rows.map(|rows| [groups, rows, n, k])));
            }
        }
        let mut cases = Vec::new();
        for (pass, precision) in
            [Precision::Bf16, Precision::E4m3].into_iter().flat_map(|it| Pass::ALL.map(|pass| (pass, it)))
        {
            let equal = || shapes.iter().map(|&shape| Self::new(shape, pass, precision));
            let several = || equal().filter(|case| case.shape[0] > 1 && case.shape[1] == SKEWED_ROWS);
            let masked = |Self { shape: [groups, _, n, k], .. }| Self {
                form: GroupForm::Masked,
                ..Self::new([groups, MASKED_ROWS, n, k], pass, precision)
            };
            cases.extend(equal().chain(several().map(|case| Self { form: GroupForm::Skewed, ..case })));
            cases.extend(several().filter(|_| pass == Pass::Fprop).map(masked));
        }
        cases
    }

    /// The case's name, such as `8x512x2816x2048-wgrad`, with `-skewed` or `-masked` after it for those forms.
    pub fn name(&self) -> String {
        let [groups, rows, n, k] = self.shape;
        let form = match self.form {
            GroupForm::Equal => "",
            GroupForm::Skewed => "-skewed",
            GroupForm::Masked => "-masked",
        };
        format!("{groups}x{rows}x{n}x{k}-{}{form}", self.pass.name())
    }

    /// The rows of each group's buffer if the case is masked, and otherwise 0.
    pub(super) fn capacity(&self) -> usize {
        if self.form == GroupForm::Masked { 4 * self.shape[1] } else { 0 }
    }

    /// Whether cuBLASLt's batched GEMM computes the same.
    pub(super) fn has_batched_form(&self) -> bool {
        (self.form, self.pass, self.precision) == (GroupForm::Equal, Pass::Fprop, Precision::Bf16)
    }

    /// The peers in the Python process that take this case. Neither takes empty or unaligned groups in every pass.
    /// PyTorch has no masked form, and DeepGEMM has no per-row scales and writes wgrad only in f32.
    pub(super) fn python_peers(&self) -> impl Iterator<Item = &'static str> {
        let has_deepgemm =
            self.form != GroupForm::Skewed && self.precision == Precision::Bf16 && self.pass != Pass::Wgrad;
        (self.form == GroupForm::Equal)
            .then_some(Torch::NAME)
            .into_iter()
            .chain(has_deepgemm.then_some(Torch::DEEPGEMM))
    }

    /// The FLOP count, at two per multiply-add.
    pub fn flops(&self) -> f64 {
        self.shape.iter().fold(2.0, |flops, &size| flops * size as f64)
    }

    /// Whether each group is padded to a multiple of 128 rows, as the quantisers pad the operands of an fp8 wgrad.
    pub(super) fn is_padded(&self) -> bool {
        self.pass == Pass::Wgrad && self.precision.dtype().is_fp8()
    }

    /// The rows of each group, with any padding.
    pub fn sizes(&self) -> Vec<i32> {
        let step = if self.is_padded() { 128 } else { 1 };
        self.unpadded_sizes().into_iter().map(|size| (size as u32).next_multiple_of(step) as i32).collect()
    }

    fn unpadded_sizes(&self) -> Vec<i32> {
        let [groups, rows, ..] = self.shape;
        if self.form != GroupForm::Skewed {
            return vec![rows as i32; groups];
        }
        let mut ranked: Vec<usize> = (0..groups).collect();
        ranked.sort_by_key(|&group| (group as u32 + 1).wrapping_mul(0x9E37_79B9));
        let busy = &ranked[..groups - groups / 4];
        let harmonic: f64 = (1..=busy.len()).map(|rank| 1.0 / rank as f64).sum();
        let mut sizes = vec![0; groups];
        for (rank, &group) in busy.iter().enumerate() {
            sizes[group] = ((groups * rows) as f64 / harmonic / (rank + 1) as f64) as i32;
        }
        sizes[busy[0]] += (groups * rows) as i32 - sizes.iter().sum::<i32>();
        sizes
    }

    /// Whether a variant computes this case without an operand copy that another variant would avoid.
    pub fn suits(&self, variant: &GemmVariant) -> bool {
        let dtype = self.precision.dtype();
        variant.inputs == (dtype, dtype)
            && variant.groups == Some(if self.pass == Pass::Wgrad { GroupAxis::K } else { GroupAxis::M })
            && (dtype.is_fp8() || (variant.layouts.1 == Order::ColMajor) == (self.pass == Pass::Fprop))
            && (!dtype.is_fp8() || variant.tile.has_room_to_fuse())
            && (variant.accumulation == self.precision.accumulation() || variant.tile.is_portable())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skewed_sizes_keep_the_total_and_leave_some_groups_empty() {
        let cases = GroupedCase::suite();
        assert_eq!(cases.iter().filter(|case| case.form == GroupForm::Equal).count(), 6 * 96);
        for case in cases.iter().filter(|case| case.form == GroupForm::Skewed) {
            let (sizes, [groups, rows, ..]) = (case.unpadded_sizes(), case.shape);
            assert_eq!(sizes.iter().sum::<i32>() as usize, groups * rows);
            assert_eq!(sizes.iter().filter(|&&size| size == 0).count(), groups / 4);
            assert!(sizes.iter().any(|&size| size as usize > rows * 5 / 4) && sizes.iter().any(|size| size % 8 != 0));
        }
    }
}
