//! The types of a GEMM's operands and result, and its accumulation mode.

mod spelling;
mod stored_scales;

use anyhow::{Result, bail, ensure};
use clap::builder::TypedValueParser;
use tilewright::recipe::Recipe;
use tilewright::{Accumulation, DType, Device, QuantizedWeights, Tensor, WeightFormat};

pub use self::spelling::{AnySpelling, own_name};
pub use self::stored_scales::{KernelScales, StoredScales};
use crate::choice::one_of;
use crate::console;
use crate::tensor_file::{Encoding, TensorFile, row_major};

#[derive(clap::Args)]
pub struct PrecisionFlags {
    /// Round the operands to this type, unscaled [default: a file's own; bf16 for random data]
    #[arg(long, value_parser = AnySpelling(one_of(input_types())))]
    dtype: Option<InputType>,
    /// The type of the second operand alone, to mix e4m3 and e5m2, or to quantise weights, as to q4_0 or q4_k
    #[arg(long, value_name = "DTYPE", value_parser = AnySpelling(second_types()))]
    dtype_b: Option<SecondType>,
    /// The type of the result
    #[arg(long, value_name = "DTYPE", default_value = "f32")]
    #[arg(value_parser = AnySpelling(one_of(FLOATS.map(|dtype| (dtype.name(), dtype)))))]
    out_dtype: DType,
    /// Accumulate fp8 without promotion, or round quantised weights to the other operand's type: faster, less accurate
    #[arg(long)]
    fast: bool,
}

#[derive(clap::Args)]
pub struct RecipeFlag {
    /// Quantise the operands with scales: delayed, current, block, mxfp8 or nvfp4. The last two are emulated before Blackwell
    #[arg(long, conflicts_with_all = ["fast", "dtype_b", "scale_a", "scale_b"])]
    pub recipe: Option<Recipe>,
}

impl RecipeFlag {
    /// Why weights cannot stay in their own format, if they cannot.
    pub fn obstacle(&self) -> Option<&'static str> {
        self.recipe.map(|_| "a recipe quantises it anew")
    }
}

pub const FLOATS: [DType; 5] = [DType::F32, DType::F16, DType::BF16, DType::E4M3, DType::E5M2];

#[derive(Clone, Copy)]
struct InputType {
    dtype: DType,
    /// Whether f32 values are multiplied as tf32.
    is_tf32: bool,
}

fn input_types() -> Vec<(&'static str, InputType)> {
    let mut types = FLOATS.map(|dtype| (dtype.name(), InputType { dtype, is_tf32: false })).to_vec();
    types.insert(1, ("tf32", InputType { dtype: DType::F32, is_tf32: true }));
    types
}

#[derive(Clone, Copy)]
enum SecondType {
    Plain(InputType),
    Quantized(WeightFormat),
}

fn second_types() -> impl TypedValueParser<Value = SecondType> {
    let plain = input_types().into_iter().map(|(name, it)| (name, SecondType::Plain(it)));
    one_of(plain.chain(WeightFormat::ALL.map(|it| (it.name(), SecondType::Quantized(it)))))
}

#[derive(Clone, Copy)]
pub struct Precision {
    pub inputs: [DType; 2],
    pub output: DType,
    pub accumulation: Accumulation,
    /// The recipe that quantises the inputs before the GEMM.
    pub recipe: Option<Recipe>,
    /// The format of the second operand, if it is quantised. `inputs[1]` then equals `inputs[0]`.
    pub weights: Option<WeightFormat>,
}

impl PrecisionFlags {
    /// Resolves the operands' types from the flags, or else from `files`. `names` are the tensors' names in messages.
    /// `obstacle`, if given, is the reason why the second operand cannot stay quantised.
    pub fn resolve(
        &self,
        names: [&str; 3],
        files: Option<&[TensorFile; 2]>,
        recipe: Option<Recipe>,
        obstacle: Option<&str>,
    ) -> Result<Precision> {
        let encodings = [0, 1].map(|operand| files.map(|files| files[operand].encoding));
        let is_narrow = self.dtype.is_none_or(|asked| matches!(asked.dtype, DType::F16 | DType::BF16));
        let obstacle = obstacle.or((!is_narrow).then_some("quantised weights multiply f16 or bf16"));
        let accumulation = if self.fast { Accumulation::Fast } else { Accumulation::Promoted };
        let of_second = match (self.dtype_b, encodings[1], obstacle) {
            (Some(SecondType::Plain(asked)), ..) => Some(asked),
            (Some(SecondType::Quantized(format)), _, Some(obstacle)) => {
                bail!("{} cannot be {format}: {obstacle}", names[1])
            }
            (Some(SecondType::Quantized(format)), ..) | (_, Some(Encoding::Blocks(format)), None) => {
                let inputs = [self.type_beside_weights(names[0], encodings[0]); 2];
                return Ok(Precision { inputs, output: self.out_dtype, accumulation, recipe, weights: Some(format) });
            }
            (_, Some(Encoding::Blocks(format)), Some(obstacle)) => {
                console::tell(format_args!("note: {} holds {format}, and is decoded first: {obstacle}", names[1]));
                self.dtype
            }
            _ => self.dtype,
        };
        let asked = [self.dtype, of_second];
        let inputs = choose_inputs(asked.map(|asked| Some(asked?.dtype)), files);
        let ([a, b], [first, second, _]) = (inputs, names);
        let [is_tf32, b_is_tf32] = asked.map(|asked| asked.is_some_and(|it| it.is_tf32));
        ensure!(is_tf32 == b_is_tf32, "tf32 cannot be mixed with another type; choose one for both with --dtype");
        ensure!(
            a == b || (a.is_fp8() && b.is_fp8()),
            "{first} is {a} and {second} is {b}, but only the two 8-bit types can be mixed; choose one for both with \
             --dtype"
        );
        ensure!(!self.fast || a.is_fp8(), "--fast is for e4m3, e5m2 and quantised weights; {a} accumulates in f32");
        for (operand, name) in [first, second].into_iter().enumerate() {
            if let (None, Some(held)) = (asked[operand], encodings[operand])
                && held != Encoding::Float(inputs[operand])
            {
                tell_rounded(name, held, inputs[operand]);
            }
        }
        let accumulation = if is_tf32 { Accumulation::Tf32 } else { accumulation };
        Ok(Precision { inputs, output: self.out_dtype, accumulation, recipe, weights: None })
    }

    /// The 16-bit type of the operand `name`, which multiplies quantised weights.
    fn type_beside_weights(&self, name: &str, held: Option<Encoding>) -> DType {
        match (self.dtype, held) {
            (Some(asked), _) => asked.dtype,
            (None, Some(Encoding::Float(dtype @ (DType::F16 | DType::BF16)))) => dtype,
            (None, held) => {
                held.inspect(|held| tell_rounded(name, *held, DType::BF16));
                DType::BF16
            }
        }
    }
}

/// Why the B of a dense GEMM cannot be quantised, if it cannot.
pub fn weights_obstacle(transposes_b: bool) -> Option<&'static str> {
    (!transposes_b).then_some("blocks must lie along K, as they do with --transpose-b")
}

/// Chooses the input types. An operand whose type no kernel takes, such as f64 or an integer, gets the other operand's
/// type. If neither has a usable type, both become f32, or bf16 where that holds every value.
fn choose_inputs(asked: [Option<DType>; 2], files: Option<&[TensorFile; 2]>) -> [DType; 2] {
    let Some(files) = files else { return asked.map(|asked| asked.unwrap_or(DType::BF16)) };
    let held = [0, 1].map(|operand| match files[operand].encoding {
        Encoding::Float(dtype) if dtype != DType::F64 => asked[operand].or(Some(dtype)),
        _ => asked[operand],
    });
    // A scaled weight is stored in 8 bits only to save memory, so it is widened unless the other operand is fp8.
    let is_widened = |operand: usize| {
        asked[operand].is_none() && files[operand].scale.is_some() && !held[1 - operand].is_some_and(DType::is_fp8)
    };
    let own = [0, 1].map(|operand| held[operand].filter(|_| !is_widened(operand)));
    let fits_bf16 = files.iter().all(|file| file.encoding.bytes() == 1 && file.scale.is_none());
    let shared = own.into_iter().flatten().find(|dtype| !dtype.is_fp8());
    own.map(|own| own.or(shared).unwrap_or(if fits_bf16 { DType::BF16 } else { DType::F32 }))
}

fn tell_rounded(name: &str, held: Encoding, dtype: DType) {
    // Every wider type holds all the values of a byte.
    if held.bytes() > 1 {
        console::tell(format_args!("note: {name} holds {held}, and is rounded to {dtype}; --dtype overrides"));
    }
}

impl Precision {
    pub fn is_fast(self) -> bool {
        self.accumulation == Accumulation::Fast
    }

    pub fn is_tf32(self) -> bool {
        self.accumulation == Accumulation::Tf32
    }

    /// The types of the two operands and the result.
    pub fn dtypes(self) -> [DType; 3] {
        [self.inputs[0], self.inputs[1], self.output]
    }

    /// The types of the two operands and the result, as the flags spell them.
    pub fn names(self) -> [&'static str; 3] {
        let [a, b] = self.inputs.map(|dtype| if self.is_tf32() { "tf32" } else { dtype.name() });
        [a, self.weights.map_or(b, WeightFormat::name), self.output.name()]
    }

    /// Formats the GEMM as a one-line equation. `names` and `shapes` list the two operands, and then the result.
    pub fn equation(self, names: [&str; 3], shapes: [&[usize]; 3]) -> String {
        let [a, b, d] = [0, 1, 2].map(|at| format!("{}{:?} {}", names[at], shapes[at], self.names()[at]));
        format!("{d} = {a} x {b}")
    }

    /// Refuses tensors of these names and shapes if the device cannot hold them.
    pub fn fit(self, device: &Device, [a, b, d]: [&str; 3], shapes: [&[usize]; 3]) -> Result<()> {
        let mut sizes = self.dtypes().map(|dtype| dtype.bytes() as f64);
        // Quantised weights take twice their size on the device while they are repacked.
        sizes[1] = self.weights.map_or(sizes[1], |format| 2.0 * format.value_bytes());
        let bytes = |(shape, size): (&[usize], f64)| shape.iter().fold(size, |bytes, &size| bytes * size as f64);
        let (needed, free): (f64, _) = (shapes.into_iter().zip(sizes).map(bytes).sum(), device.free_bytes()?);
        let [needed_gib, free_gib] = [needed, free as f64].map(|bytes| bytes / f64::from(1 << 30));
        ensure!(
            needed <= free as f64,
            "out of memory: {a}, {b} and {d} need {needed_gib:.1} GiB, and {} has {free_gib:.1} GiB free; use a \
             smaller problem or narrower types",
            device.description().name
        );
        Ok(())
    }

    /// Loads both operands onto the device from `files`, or else draws random ones of these `shapes`. If the second
    /// operand is quantised, its tensor is only a placeholder, and the returned weights hold the data.
    pub fn load(
        self,
        device: &Device,
        files: Option<&[TensorFile; 2]>,
        shapes: [&[usize]; 2],
        seed: u64,
    ) -> Result<([Tensor; 2], Option<QuantizedWeights>)> {
        let load = |operand: usize| match files {
            Some(files) if self.is_tf32() => files[operand].upload_tf32(device),
            Some(files) => files[operand].upload(device, self.inputs[operand]),
            None => {
                let seed = seed.wrapping_mul(2).wrapping_add(operand as u64);
                Ok(device.random(self.inputs[operand], shapes[operand], seed)?)
            }
        };
        let Some(format) = self.weights else { return Ok(([load(0)?, load(1)?], None)) };
        let weights = match files.map(|[_, file]| file) {
            Some(file) if file.encoding == Encoding::Blocks(format) => {
                QuantizedWeights::upload(device, &file.blocks()?.expect("it holds blocks"))
            }
            Some(file) => QuantizedWeights::quantize(&row_major(file.upload(device, DType::F32)?)?, format),
            None => QuantizedWeights::quantize(&load(1)?, format),
        }?;
        Ok(([load(0)?, Tensor::placeholder(self.inputs[1], shapes[1])?], Some(weights)))
    }
}
