//! The sources of A and B, which are validated before any data is read.

use anyhow::{Result, bail, ensure};
use tilewright::recipe::Pass;
use tilewright::{Device, QuantizedWeights, Tensor};

use super::Arguments;
use crate::estimate::Estimate;
use crate::precision::{KernelScales, Precision, StoredScales, weights_obstacle};
use crate::recipe;
use crate::tensor_file::TensorFile;

pub const NAMES: [&str; 3] = ["A", "B", "D"];

pub struct Inputs {
    /// M, N and K.
    pub shape: [usize; 3],
    /// The batch size, if either operand has three axes.
    pub batch: Option<usize>,
    pub precision: Precision,
    transposed: [bool; 2],
    /// The files of A and B, or `None` for random data.
    files: Option<[TensorFile; 2]>,
    scales: StoredScales,
    seed: u64,
}

impl Inputs {
    pub fn open(arguments: &Arguments) -> Result<Self> {
        let transposed = [arguments.transpose_a, arguments.transpose_b];
        let (shape, mut files) = match (arguments.shape, &arguments.a, &arguments.b) {
            (Some(shape), ..) => (shape, None),
            (None, Some(a), Some(b)) => {
                let [of_a, of_b] = arguments.options.scales.given();
                let files =
                    [TensorFile::open_operand(a, of_a)?.matrix()?, TensorFile::open_operand(b, of_b)?.matrix()?];
                (product_shape(&files, transposed)?, Some(files))
            }
            _ => bail!("give both --a and --b, or --shape for random data"),
        };
        let batch = match files.as_ref().map(|[a, b]| [a.batch(), b.batch()]) {
            None => arguments.batch,
            Some([None, batch] | [batch, None]) => batch,
            Some([Some(1), batch] | [batch, Some(1)]) => batch,
            Some([Some(a), Some(b)]) => {
                ensure!(a == b, "A has {a} matrices and B has {b}; the batch sizes must be equal, or one of them 1");
                Some(a)
            }
        };
        let obstacle = arguments.recipe.obstacle().or(weights_obstacle(transposed[1]));
        let mut precision = arguments.precision.resolve(NAMES, files.as_ref(), arguments.recipe.recipe, obstacle)?;
        let is_k_last = [!transposed[0], transposed[1]];
        let summed = [0, 1].map(|at| Some(files.as_ref()?[at].axes().len() - 2 + usize::from(is_k_last[at])));
        let scales = StoredScales::take(files.as_mut(), summed, &arguments.precision, &mut precision)?;
        if let Some(recipe) = recipe::of(precision)? {
            precision.accumulation = recipe.accumulation(Pass::Fprop);
        }
        Ok(Self { shape, batch, precision, transposed, files, scales, seed: arguments.seed })
    }

    pub fn is_random(&self) -> bool {
        self.files.is_none()
    }

    /// Refuses a GEMM that does not fit the device's memory or the simulator's time limit.
    pub fn fit(&self, device: &Device, is_portable: bool, is_checked: bool) -> Result<()> {
        let ([m, n, k], [a, b]) = (self.shape, self.held_shapes());
        let shapes = [&a[..], &b, &self.batched([m, n])];
        self.precision.fit(device, NAMES, shapes)?;
        let estimate = Estimate { precision: self.precision, is_portable, is_random: self.is_random(), is_checked };
        Ok(device.admit_work(estimate.gemm([self.batch.unwrap_or(1), m, n, k], shapes, self.transposed))?)
    }

    fn held_shapes(&self) -> [Vec<usize>; 2] {
        let [m, n, k] = self.shape;
        [(0, [m, k]), (1, [k, n])].map(|(operand, [rows, cols])| match &self.files {
            Some(files) => files[operand].axes().to_vec(),
            None => self.batched(if self.transposed[operand] { [cols, rows] } else { [rows, cols] }),
        })
    }

    /// Prepends the batch axis, if there is one, to a matrix's shape.
    pub fn batched(&self, matrix: [usize; 2]) -> Vec<usize> {
        self.batch.into_iter().chain(matrix).collect()
    }

    /// Loads A\[M, K\] and B\[K, N\] onto the device. If B is quantised, the returned weights replace it.
    pub fn load(&self, device: &Device) -> Result<([Tensor; 2], Option<QuantizedWeights>)> {
        let [a, b] = self.held_shapes();
        let ([a, b], weights) = self.precision.load(device, self.files.as_ref(), [&a, &b], self.seed)?;
        Ok(([self.orient(0, &a), self.orient(1, &b)], weights))
    }

    /// Loads the scales stored with the operands, transposed to match A and B.
    pub fn load_scales(&self, device: &Device) -> Result<KernelScales> {
        self.scales.load(device, |operand, scales| self.orient(operand, scales))
    }

    fn orient<T>(&self, operand: usize, held: &Tensor<T>) -> Tensor<T> {
        if self.transposed[operand] { held.t() } else { held.clone() }
    }
}

fn product_shape(files: &[TensorFile; 2], transposed: [bool; 2]) -> Result<[usize; 3]> {
    let [[m, k], [b_k, n]] = [0, 1].map(|operand| match files[operand].matrix_shape() {
        [rows, cols] if transposed[operand] => [cols, rows],
        shape => shape,
    });
    if k == b_k {
        return Ok([m, n, k]);
    }
    let toggle = |operand: usize| {
        format!("{} --transpose-{}", if transposed[operand] { "without" } else { "with" }, ["a", "b"][operand])
    };
    let way_out = match () {
        () if k == n => format!("they would fit {}", toggle(1)),
        () if m == b_k => format!("they would fit {}", toggle(0)),
        () if m == n => format!("they would fit {} and {}", toggle(0), toggle(1)),
        () => "a GEMM takes A[M, K] and B[K, N]".to_owned(),
    };
    bail!("A is [{m}, {k}] and B is [{b_k}, {n}], so A has {k} columns where B has {b_k} rows; {way_out}")
}
