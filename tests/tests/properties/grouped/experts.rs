//! A pass on small integers, and its exact result. That is worked out apart from `GroupedCheck`, which takes its view of
//! a pass from the code under test.

use std::ops::Range;

use tilewright::{DType, Device, GroupedGemm, Result, Tensor, reference, rounding};

/// What an output holds at first. No sum of integers gives it.
pub const UNTOUCHED: f32 = 0.3;
const GUARD: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Forward,
    Masked,
    Dgrad,
    Wgrad,
}

pub const PASSES: [Pass; 4] = [Pass::Forward, Pass::Masked, Pass::Dgrad, Pass::Wgrad];

/// A tensor whose element at a plane, row and column is the palette's at `choose` of those.
pub fn painted(
    device: &Device,
    dtype: DType,
    shape: &[usize],
    palette: &[f64],
    choose: impl Fn([usize; 3]) -> usize,
) -> Result<Tensor> {
    let words: Vec<_> = palette.iter().map(|&value| rounding::round(dtype, value).unwrap().to_le_bytes()).collect();
    let (rows, cols, mut bytes) = (shape[shape.len() - 2], shape[shape.len() - 1], Vec::new());
    for at in 0..shape.iter().product() {
        bytes.extend_from_slice(&words[choose([at / cols / rows, at / cols % rows, at % cols])][..dtype.bytes()]);
    }
    device.upload_bytes(dtype, &bytes, shape)
}

/// A number below `bound`, with no period that a tile or a group has.
pub fn scramble([plane, row, col]: [usize; 3], bound: usize) -> usize {
    (plane * 59 + row * 131 + col * 31 + row * col + plane * col) % 257 % bound
}

/// An output with [`UNTOUCHED`] in it and around it.
pub struct Guarded {
    pub view: Tensor<f32>,
    memory: Tensor<f32>,
}

impl Guarded {
    pub fn new(device: &Device, shape: &[usize]) -> Result<Self> {
        let len: usize = shape.iter().product();
        let memory = device.upload(&vec![UNTOUCHED; len + 2 * GUARD], [len + 2 * GUARD])?;
        Ok(Self { view: memory.narrow(0, GUARD..GUARD + len)?.reshape(shape)?, memory })
    }

    pub fn reset(&self) -> Result<()> {
        self.memory.write(&vec![UNTOUCHED; self.memory.len()])?;
        // Other streams do not wait for the copy.
        self.memory.device().stream().synchronize()
    }

    #[track_caller]
    pub fn assert_holds(&self, expected: &[f32], what: &str) {
        let (found, guard) = (self.memory.to_vec().unwrap(), [UNTOUCHED; GUARD]);
        let expected = [&guard, expected, &guard].concat();
        assert_eq!(found.len(), expected.len());
        if let Some(at) = (0..found.len()).find(|&at| found[at] != expected[at]) {
            let (index, shape) = (at as isize - GUARD as isize, self.view.shape());
            panic!("{what}: element {index} of {shape:?} is {}, not {}", found[at], expected[at]);
        }
    }
}

pub struct Experts {
    pub pass: Pass,
    pub operands: [Tensor; 2],
    pub sizes: Tensor<i32>,
    pub output: Guarded,
    /// Of the bias, in wgrad.
    pub gradient: Guarded,
    given: Vec<i32>,
    rows: usize,
}

/// Each group's rows, with a bad size clamped as documented.
fn ranges(pass: Pass, sizes: &[i32], rows: usize) -> Vec<Range<usize>> {
    let mut end = 0;
    let range = |&size: &i32| {
        let start = if pass == Pass::Masked { 0 } else { end };
        end = rows.min(start + size.max(0) as usize);
        start..end
    };
    sizes.iter().map(range).collect()
}

impl Experts {
    /// The shape is the rows, N and K. Rows that these sizes leave unused hold NaN.
    pub fn new(device: &Device, pass: Pass, dtype: DType, sizes: &[i32], [rows, n, k]: [usize; 3]) -> Result<Self> {
        let (count, used, palette) = (sizes.len(), ranges(pass, sizes, rows), [-2.0, -1.0, 0.0, 1.0, 2.0, f64::NAN]);
        let tokens = |shape: &[usize], salt: usize| {
            painted(device, dtype, shape, &palette, |[plane, row, col]| {
                let end = used[if pass == Pass::Masked { plane } else { count - 1 }].end;
                if row < end { scramble([plane + salt, row, col], 5) } else { 5 }
            })
        };
        let w = || painted(device, dtype, &[count, n, k], &palette, |at| scramble(at, 5));
        let (operands, shape) = match pass {
            Pass::Forward => ([tokens(&[rows, k], 1)?, w()?], vec![rows, n]),
            Pass::Masked => ([tokens(&[count, rows, k], 1)?, w()?], vec![count, rows, n]),
            Pass::Dgrad => ([tokens(&[rows, n], 1)?, w()?], vec![rows, k]),
            Pass::Wgrad => ([tokens(&[rows, n], 1)?, tokens(&[rows, k], 2)?], vec![count, n, k]),
        };
        let (output, gradient) = (Guarded::new(device, &shape)?, Guarded::new(device, &[count, n])?);
        Ok(Self { pass, operands, sizes: device.upload(sizes, [count])?, output, gradient, given: sizes.into(), rows })
    }

    /// Gives the same tensors other sizes, which must stay within the rows that the first ones used.
    pub fn resize(&mut self, sizes: &[i32]) -> Result<()> {
        self.given = sizes.into();
        self.sizes.write(sizes)?;
        self.gradient.reset()?;
        self.output.reset()
    }

    /// The pass with no options.
    pub fn bare(&self) -> GroupedGemm<'_> {
        let ([first, second], sizes) = (&self.operands, &self.sizes);
        match self.pass {
            Pass::Forward => GroupedGemm::forward(first, second, sizes),
            Pass::Masked => GroupedGemm::masked(first, second, sizes),
            Pass::Dgrad => GroupedGemm::dgrad(first, second, sizes),
            Pass::Wgrad => GroupedGemm::wgrad(first, second, sizes),
        }
    }

    /// The pass, with the bias's gradient in wgrad.
    pub fn gemm(&self) -> GroupedGemm<'_> {
        if self.pass == Pass::Wgrad { self.bare().bias_gradient(&self.gradient.view) } else { self.bare() }
    }

    /// The whole output. `finish` gets each sum, with its group and the output's row and column.
    pub fn expected(&self, finish: impl Fn(f32, [usize; 3]) -> f32) -> Result<Vec<f32>> {
        let ([first, second], output) = (&self.operands, &self.output.view);
        let (cols, each) = (output.shape()[output.shape().len() - 1], output.len() / self.given.len());
        let mut expected = vec![if self.pass == Pass::Masked { UNTOUCHED } else { 0.0 }; output.len()];
        for (group, rows) in ranges(self.pass, &self.given, self.rows).into_iter().enumerate() {
            let (own, within) =
                (|all: &Tensor| all.narrow(0, group..=group), |all: &Tensor| all.narrow(0, rows.clone()));
            let (a, b, top, start) = match self.pass {
                Pass::Forward => (within(first)?, own(second)?.t(), rows.start, rows.start * cols),
                Pass::Masked => (own(first)?.narrow(1, rows.clone())?, own(second)?.t(), 0, group * each),
                Pass::Dgrad => (within(first)?, own(second)?, rows.start, rows.start * cols),
                Pass::Wgrad => (within(first)?.t(), within(second)?, 0, group * each),
            };
            for (at, sum) in reference::product(&a, &b)?.into_iter().enumerate() {
                expected[start + at] = finish(sum as f32, [group, top + at / cols, at % cols]);
            }
        }
        Ok(expected)
    }

    /// The bias's gradient. `finish` gets each sum, with its group and column.
    pub fn expected_gradient(&self, finish: impl Fn(f32, [usize; 2]) -> f32) -> Result<Vec<f32>> {
        let (dy, cols, used) =
            (self.operands[0].to_f64()?, self.operands[0].shape()[1], ranges(self.pass, &self.given, self.rows));
        let sum = |group: usize, col| used[group].clone().map(|row| dy[row * cols + col] as f32).sum();
        Ok((0..used.len() * cols).map(|at| finish(sum(at / cols, at % cols), [at / cols, at % cols])).collect())
    }

    pub fn describe(&self) -> String {
        format!("{:?} of {} in {} rows with sizes {:?}", self.pass, self.operands[0].dtype(), self.rows, self.given)
    }

    /// Asserts the result of [`bare`](Self::bare).
    #[track_caller]
    pub fn assert_product(&self) {
        self.output.assert_holds(&self.expected(|sum, _| sum).unwrap(), &self.describe());
    }

    /// Asserts the results of [`gemm`](Self::gemm).
    #[track_caller]
    pub fn assert_right(&self) {
        self.assert_product();
        if self.pass == Pass::Wgrad {
            let what = format!("the bias's gradient in {}", self.describe());
            self.gradient.assert_holds(&self.expected_gradient(|sum, _| sum).unwrap(), &what);
        }
    }
}
