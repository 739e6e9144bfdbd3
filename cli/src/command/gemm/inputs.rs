//! Where A and B come from. All that can be wrong with them is found before any data is read.

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use tilewright::{DType, Device, Tensor};

use super::Arguments;
use crate::console;
use crate::tensor_file::{Encoding, Matrix};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum InputType {
    F32,
    Tf32,
    F16,
    Bf16,
    E4m3,
    E5m2,
}

impl InputType {
    fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::Tf32 => DType::F32,
            Self::F16 => DType::F16,
            Self::Bf16 => DType::BF16,
            Self::E4m3 => DType::E4M3,
            Self::E5m2 => DType::E5M2,
        }
    }
}

pub struct Inputs {
    /// M, N and K.
    pub shape: [usize; 3],
    /// The number of products, if either operand has three axes.
    pub batch: Option<usize>,
    pub dtypes: [DType; 2],
    /// Whether `f32` inputs are multiplied as tf32.
    pub is_tf32: bool,
    transposed: [bool; 2],
    /// Without them, the data is random.
    files: Option<[Matrix; 2]>,
    seed: u64,
}

impl Inputs {
    pub fn open(arguments: &Arguments) -> Result<Self> {
        let transposed = [arguments.transpose_a, arguments.transpose_b];
        let (shape, files) = match (arguments.shape, &arguments.a, &arguments.b) {
            (Some(shape), ..) => (shape, None),
            (None, Some(a), Some(b)) => {
                let files = [Matrix::open(a)?, Matrix::open(b)?];
                (product_shape(&files, transposed)?, Some(files))
            }
            _ => bail!("give both --a and --b, or --shape for random data"),
        };
        let batch = match files.as_ref().map(|[a, b]| [a.batch, b.batch]) {
            None => arguments.batch,
            Some([None, batch] | [batch, None]) => batch,
            Some([Some(1), batch] | [batch, Some(1)]) => batch,
            Some([Some(a), Some(b)]) => {
                ensure!(a == b, "A has {a} matrices and B has {b}; give both the same number, or one of them one");
                Some(a)
            }
        };
        let asked = [arguments.dtype, arguments.dtype_b.or(arguments.dtype)];
        let encodings = [0, 1].map(|operand| files.as_ref().map(|files| files[operand].encoding));
        let dtypes = [0, 1].map(|operand| match (asked[operand], encodings[operand]) {
            (Some(asked), _) => asked.dtype(),
            (None, Some(Encoding::Float(dtype))) if dtype != DType::F64 => dtype,
            (None, _) => DType::BF16,
        });
        let [a, b] = dtypes;
        let [is_tf32, b_is_tf32] = asked.map(|asked| asked == Some(InputType::Tf32));
        ensure!(is_tf32 == b_is_tf32, "tf32 cannot be mixed with another type; choose one for both with --dtype");
        ensure!(
            a == b || (a.is_fp8() && b.is_fp8()),
            "A is {a} and B is {b}, but only the two 8-bit types can be mixed; choose one for both with --dtype"
        );
        for (operand, name) in ["A", "B"].into_iter().enumerate() {
            if let (None, Some(held)) = (asked[operand], encodings[operand])
                && held != Encoding::Float(dtypes[operand])
            {
                console::tell(format_args!("note: {name} holds {held}, and is rounded to bf16; --dtype chooses"));
            }
        }
        Ok(Self { shape, batch, dtypes, is_tf32, transposed, files, seed: arguments.seed })
    }

    pub fn is_random(&self) -> bool {
        self.files.is_none()
    }

    /// Refuses a product that the device cannot hold or would take too long over.
    pub fn fit(&self, device: &Device, output: DType) -> Result<()> {
        let [m, n, k] = self.shape.map(|size| size as f64);
        let [a, b, d] = [self.dtypes[0], self.dtypes[1], output].map(|dtype| dtype.bytes() as f64);
        let batch = self.batch.unwrap_or(1) as f64;
        let count =
            |operand: usize| self.files.as_ref().map_or(batch, |files| files[operand].batch.unwrap_or(1) as f64);
        let (needed, free) =
            (count(0) * m * k * a + count(1) * k * n * b + batch * m * n * d, device.free_bytes()? as f64);
        let [needed_gib, free_gib] = [needed, free].map(|bytes| bytes / f64::from(1 << 30));
        ensure!(
            needed <= free,
            "out of memory: A, B and D need {needed_gib:.1} GiB, and {} has {free_gib:.1} GiB free; use a smaller \
             problem or narrower types",
            device.description().name
        );
        Ok(device.admit((batch * m * n * k) as u64)?)
    }

    /// The shape of a matrix with the batch's axis, if there is one.
    pub fn batched(&self, matrix: [usize; 2]) -> Vec<usize> {
        self.batch.into_iter().chain(matrix).collect()
    }

    /// A\[M, K\] and B\[K, N\] on the device.
    pub fn load(&self, device: &Device) -> Result<[Tensor; 2]> {
        let [m, n, k] = self.shape;
        let load = |operand: usize, [rows, cols]: [usize; 2]| -> Result<Tensor> {
            let (dtype, transposed) = (self.dtypes[operand], self.transposed[operand]);
            let held = match &self.files {
                Some(files) if self.is_tf32 => files[operand].upload_tf32(device)?,
                Some(files) => files[operand].upload(device, dtype)?,
                None => {
                    let seed = self.seed.wrapping_mul(2).wrapping_add(operand as u64);
                    device.random(dtype, self.batched(if transposed { [cols, rows] } else { [rows, cols] }), seed)?
                }
            };
            Ok(if transposed { held.t() } else { held })
        };
        Ok([load(0, [m, k])?, load(1, [k, n])?])
    }
}

fn product_shape(files: &[Matrix; 2], transposed: [bool; 2]) -> Result<[usize; 3]> {
    let [[m, k], [b_k, n]] = [0, 1].map(|operand| match files[operand].shape {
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
        () => "a product takes A[M, K] and B[K, N]".to_owned(),
    };
    bail!("A is [{m}, {k}] and B is [{b_k}, {n}], so A has {k} columns where B has {b_k} rows; {way_out}")
}
