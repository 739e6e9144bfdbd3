//! The property test of an `attention!`.

mod exact;

use std::ops::Range;

use proptest::prelude::*;
use tilewright_dsl::Array;
use tilewright_dsl::attention::family::Reference;
use tilewright_dsl::attention::{AttentionFamily, AttentionVariant, ScoreAt};
use tilewright_dsl::data::Data;

use self::exact::{Bounded, Head, Results, Rounding};
use super::guarded::{Guarded, Maker, Role};
use super::kernel::{self, Argument, Strides, WishList};
use super::operands::Signature;
use super::values::{Pattern, Values};
use super::{Failure, search};
use crate::device::{Device, Tensor};
use crate::launch::Value;
use crate::ops::attention::{Family, FlashAttention};
use crate::{Arch, DType, rounding};

const SM_COUNTS: [u32; 2] = [2, 3];
/// The drawn cases of a variant, and the most tokens in one of their sequences, on the simulator and on a GPU.
const CASES: [u32; 2] = [1, 12];
const MAX_TOKENS: [usize; 2] = [200, 700];

#[derive(Clone, Debug)]
struct Case {
    /// Each sequence's queries and keys. Unless they are packed, all sequences are alike.
    lens: Vec<[usize; 2]>,
    is_packed: bool,
    /// The KV heads, and the query heads that share each.
    heads: [usize; 2],
    seed: u64,
}

impl Case {
    /// Several tiles of queries and keys with grouped heads, and packed sequences that are empty, short and uneven.
    fn fixed(seed: u64) -> [Self; 2] {
        let packed = vec![[3, 3], [0, 5], [70, 131], [2, 0], [66, 40]];
        [
            Self { lens: vec![[261, 290]], is_packed: false, heads: [1, 1], seed },
            Self { lens: packed, is_packed: true, heads: [1, 2], seed: seed ^ 1 },
        ]
    }

    fn any(most: usize) -> impl Strategy<Value = Self> {
        let len = move || {
            prop_oneof![
                1..8usize,
                1..=most,
                (1..=most / 64, 0..3usize).prop_map(|(tiles, beside)| 64 * tiles + beside - 1)
            ]
        };
        let lens = proptest::collection::vec((len(), len(), any::<bool>()), 1..3);
        (lens, any::<bool>(), [1..3usize, 1..3usize], any::<u64>().no_shrink()).prop_map(
            |(drawn, is_packed, heads, seed)| {
                let pair = |&(queries, keys, is_square): &(usize, usize, bool)| {
                    [queries, if is_square { queries } else { keys }]
                };
                let lens = drawn.iter().map(|own| pair(if is_packed { own } else { &drawn[0] })).collect();
                Self { lens, is_packed, heads, seed }
            },
        )
    }

    /// The first query (0) or key (1) of each sequence, counted through the whole batch, and then their total.
    fn offsets(&self, side: usize) -> Vec<usize> {
        (0..=self.lens.len()).map(|count| self.lens[..count].iter().map(|lens| lens[side]).sum()).collect()
    }
}

/// A property test of an `attention!`, forward and backward, against its `reference:` clause.
///
/// Each variant runs on drawn batches, lengths and head counts, with and without packed sequences, and with NaN around and
/// between the rows of every tensor. The output, the log-sum-exps and the three gradients must each be within a bound that
/// follows from the roundings. The reference's derivative is taken numerically, so it checks the automatic one.
///
/// Numbers among the family's arguments are drawn from a few small, positive ones, unless [`values`](Self::values) or
/// [`argument`](Self::argument) says otherwise. Give each `View` a [`shape`](Self::shape), as the default
/// one is arbitrary. A masked load beyond it reads zero, where the reference panics.
#[must_use = "nothing is tested until `run`"]
pub struct AttentionTest {
    family: Family,
    reference: Reference,
    variants: Vec<&'static AttentionVariant>,
    wishes: WishList,
    cases: Option<u32>,
    slack: f64,
}

impl AttentionTest {
    /// Tests every variant of `F`.
    pub fn of<F: AttentionFamily>() -> Self {
        let family = Family::of::<F>();
        let (wishes, variants) = (WishList::new(F::NAME, F::NAMES, family.kinds), family.variants.iter().collect());
        Self { family, reference: F::REFERENCE, variants, wishes, cases: None, slack: 2f64.powi(-17) }
    }

    /// Keeps only some variants. At least one must be left.
    pub fn only(mut self, keep: impl Fn(&AttentionVariant) -> bool) -> Self {
        self.variants.retain(|variant| keep(variant));
        self
    }

    /// Draws the argument `name`, a number or a tensor, uniformly from `range`. An integer type takes the floor.
    #[track_caller]
    pub fn values(mut self, name: &str, range: Range<f64>) -> Self {
        self.wishes.of(name).range = Some(range);
        self
    }

    /// Passes `value` for the number or struct `name`.
    #[track_caller]
    pub fn argument<T: Data>(mut self, name: &str, value: T) -> Self {
        self.wishes.fix(name, value);
        self
    }

    /// Gives the tensor `name` the shape that `rule` returns for \[sequences, heads, most queries, most keys\].
    #[track_caller]
    pub fn shape(mut self, name: &str, rule: impl Fn(&[usize]) -> Vec<usize> + 'static) -> Self {
        self.wishes.of(name).shape = Some(Box::new(rule));
        self
    }

    /// Lets `rule` change the tensor `name` once it is drawn, such as to make a table of documents' starts rise. It also
    /// gets the sizes that a [`shape`](Self::shape) does.
    #[track_caller]
    pub fn contents(mut self, name: &str, rule: impl Fn(&mut Array, &[usize]) + 'static) -> Self {
        self.wishes.of(name).contents = Some(Box::new(rule));
        self
    }

    /// Sets the number of random cases for each variant, beside two fixed ones: by default 1 on the simulator, and 12 on a GPU.
    pub fn cases(self, cases: u32) -> Self {
        Self { cases: Some(cases), ..self }
    }

    /// Sets the error allowed for a score and its derivative, relative to 1 plus the row's log-sum-exp. The default, 2^-17,
    /// suits `f32` and the methods of `Score`, except `tanh_approx`.
    pub fn slack(self, slack: f64) -> Self {
        Self { slack, ..self }
    }

    /// Runs the tests on the device that `TILEWRIGHT_DEVICE` names, and prints the name of each variant that passes.
    ///
    /// # Panics
    ///
    /// If a variant fails. The message gives the variant, the fault and the simplest failing case found.
    #[track_caller]
    pub fn run(mut self) {
        assert!(!self.variants.is_empty(), "no variant of `{}` is left to test", self.family.name);
        search::retain_built(self.family.name, &mut self.variants, |variant| {
            variant.compiled.iter().all(Option::is_some)
        });
        for variant in &self.variants {
            if let Err(failure) = self.test(variant) {
                panic!("`{}` failed: {failure}", variant.name);
            }
        }
    }

    fn test(&self, variant: &AttentionVariant) -> Result<(), Failure> {
        let (devices, seed) = (search::devices(&SM_COUNTS, 1, None)?, search::seed(variant.name)?);
        if !devices[0].description().runs(variant.arch) {
            search::report_skipped(&format!("this GPU does not run `{}`", variant.name));
            return Ok(());
        }
        for (case, device) in Case::fixed(seed).iter().zip(devices.iter().cycle()) {
            self.trial(device, variant, case).map_err(|failure| search::describe(&failure, device, case))?;
        }
        let effort = usize::from(!devices[0].description().is_simulated);
        let count = search::asked_cases()?.or(self.cases).unwrap_or(CASES[effort]);
        search::run(&devices, Case::any(MAX_TOKENS[effort]), count, seed, |device, case| {
            self.trial(device, variant, case)
        })?;
        println!("`{}` passed", variant.name);
        Ok(())
    }

    fn trial(&self, device: &Device, variant: &AttentionVariant, case: &Case) -> Result<(), Failure> {
        let (mut values, maker) = (Values(case.seed), Maker { device, guards: true, planes: None });
        let ([groups, share], size, offsets) =
            (case.heads, variant.head_size as usize, [0, 1].map(|side| case.offsets(side)));
        let mut make = |name, role, side: usize| {
            let (heads, count) = (if side == 0 { groups * share } else { groups }, case.lens.len());
            let (tokens, pitch) =
                (offsets[side][count] / if case.is_packed { 1 } else { count }, heads * size + 8 * values.below(2));
            let (shape, strides) = ([count, tokens, heads, size], [(tokens + 1) * pitch, pitch, size, 1]);
            let len = if role == Role::Read { offsets[side][count] * heads * size } else { 0 };
            let skipped = usize::from(case.is_packed);
            let layout = (&shape[skipped..], &strides[skipped..], 0);
            maker.make_strided((name, role), variant.input, layout, values.floats(variant.input, Pattern::Normal, len))
        };
        let [q, k, v, dy] = [("q", 0), ("k", 1), ("v", 1), ("dy", 0)].map(|(name, side)| make(name, Role::Read, side));
        let [dq, dk, dv] = [("dq", 0), ("dk", 1), ("dv", 1)].map(|(name, side)| make(name, Role::Written, side));
        let (inputs, gradients) = ([q?, k?, v?, dy?], [dq?, dk?, dv?]);
        let most = |side: usize| case.lens.iter().map(|lens| lens[side]).max().unwrap_or(0);
        let shape = [case.lens.len(), groups * share, most(0), most(1)];
        let signature = Signature::of_arguments(self.wishes.names, self.family.kinds);
        let drawn = kernel::draw(device, &signature, &self.wishes.all, (&shape, Strides::Contiguous, case.seed))?;
        let Some(arguments) = drawn else { return Ok(()) };

        let upload = |offsets: &Vec<usize>| {
            device.upload(&offsets.iter().map(|&it| it as i32).collect::<Vec<_>>(), [offsets.len()])
        };
        let (of_queries, of_keys) = (upload(&offsets[0])?, upload(&offsets[1])?);
        let scale = [0.75, 1.0, 2.5][(case.seed % 3) as usize] / (size as f32).sqrt();
        let given = std::array::from_fn(|index| arguments.get(index).map_or(Value::Absent, Argument::value));
        let [q, k, v, dy] = inputs.each_ref().map(|guarded| &guarded.matrix);
        let attention = FlashAttention::new(q, k, v).erased_family(self.family, given).scale(scale);
        let attention = attention.portable(variant.arch == Arch::Sm80);
        let attention = if case.is_packed { attention.sequences(&of_queries, &of_keys) } else { attention };
        let (y, log_sums) = attention.forward()?;
        attention.backward_into(&y, &log_sums, dy, gradients.each_ref().map(|guarded| &guarded.matrix))?;
        inputs.iter().chain(&gradients).try_for_each(Guarded::verify)?;
        let [dq, dk, dv] = gradients.each_ref().map(|guarded| &guarded.matrix);
        self.judge(variant, case, (&arguments, scale), [q, k, v, dy, &y, log_sums.as_any(), dq, dk, dv])
    }

    /// Holds the last five of `tensors` to the reference.
    fn judge(
        &self,
        variant: &AttentionVariant,
        case: &Case,
        (arguments, scale): (&[Argument], f32),
        tensors: [&Tensor; 9],
    ) -> Result<(), Failure> {
        let all = tensors.into_iter().map(Tensor::to_f64).collect::<crate::Result<Vec<_>>>()?;
        let [q, k, v, dy, y, log_sums, dq, dk, dv] = &all[..] else { unreachable!("there are nine") };
        let ([groups, share], size, offsets) =
            (case.heads, variant.head_size as usize, [0, 1].map(|side| case.offsets(side)));
        let (fraction_bits, dtype) = (if variant.input == DType::F16 { 10 } else { 7 }, variant.input);
        let rounding = Rounding {
            relative: 2f64.powi(-fraction_bits - 1),
            absolute: rounding::widen(dtype, 1) / 2.0,
            slack: self.slack,
        };
        let mut hosted: Vec<_> = arguments.iter().map(Argument::hosted).collect();
        for (sequence, group) in
            (0..case.lens.len()).flat_map(|sequence| (0..groups).map(move |group| (sequence, group)))
        {
            let tokens = [0, 1].map(|side| offsets[side][sequence]..offsets[side][sequence + 1]);
            let of_keys = |all| rows(all, tokens[1].clone(), [groups, group, size]);
            let mut shared = [(); 2].map(|()| vec![vec![[0.0; 2]; size]; tokens[1].len()]);
            for head in group * share..(group + 1) * share {
                let of_queries = |all| rows(all, tokens[0].clone(), [groups * share, head, size]);
                let inputs = Head {
                    q: of_queries(q),
                    k: of_keys(k),
                    v: of_keys(v),
                    y: of_queries(y),
                    dy: of_queries(dy),
                    scale: scale.into(),
                };
                let score = |score, pair: [usize; 2]| {
                    let [place, pair, lens] =
                        [[sequence, head], pair, case.lens[sequence]].map(|both| both.map(|it| it as u32));
                    (self.reference)(score, ScoreAt::new(place, pair, lens), &mut hosted)
                };
                let Results { y: of_y, log_sums: of_logs, dq: of_dq, dk: of_dk, dv: of_dv } =
                    inputs.compute(size, rounding, score);
                let place = format!("of sequence {sequence} and head {head}");
                compare(("y", &place), dtype, &inputs.y, &of_y)?;
                let first = match case.is_packed {
                    true => head * offsets[0][case.lens.len()] + tokens[0].start,
                    false => (sequence * groups * share + head) * tokens[0].len(),
                };
                compare(("log_sums", &place), DType::F32, &[&log_sums[first..][..tokens[0].len()]], &[of_logs])?;
                compare(("dq", &place), dtype, &of_queries(dq), &of_dq)?;
                for (total, part) in shared.iter_mut().flatten().flatten().zip(of_dk.iter().chain(&of_dv).flatten()) {
                    *total = [total[0] + part[0], total[1] + part[1]];
                }
            }
            let place = format!("of sequence {sequence} and KV head {group}");
            compare(("dk", &place), dtype, &of_keys(dk), &shared[0])?;
            compare(("dv", &place), dtype, &of_keys(dv), &shared[1])?;
        }
        Ok(())
    }
}

/// The rows of one head for some tokens, in the values of a tensor with `heads` heads of `size`.
fn rows(all: &[f64], tokens: Range<usize>, [heads, head, size]: [usize; 3]) -> Vec<&[f64]> {
    tokens.map(|token| &all[(token * heads + head) * size..][..size]).collect()
}

fn compare((name, place): (&str, &str), dtype: DType, found: &[&[f64]], exact: &[Vec<Bounded>]) -> Result<(), Failure> {
    let stored = |value| rounding::widen(dtype, rounding::round(dtype, value).expect("it is a float type"));
    for (row, (found, exact)) in found.iter().zip(exact).enumerate() {
        for (col, (&found, &[value, bound])) in found.iter().zip(exact).enumerate() {
            if !(stored(value - bound)..=stored(value + bound)).contains(&found) {
                return Err(format!(
                    "{name}[{row}, {col}] {place} is {found:?}, but the reference gives {value:?} ± {bound:.2e}"
                )
                .into());
            }
        }
    }
    Ok(())
}
