//! Kernels and families with their types erased, for a caller in another language.
#![allow(missing_docs, reason = "only the PyTorch bridge uses it")]

use tilewright_dsl::data::Schema;
use tilewright_dsl::parameter::Kind;
use tilewright_dsl::{GemmFamily, SafeKernel, WgradFamily};

use super::conv::{ConvWgrad, Convolution};
use super::gemm::{Family, Gemm, GroupedGemm};
use crate::device::{Stream, Tensor};
use crate::error::{Error, Result};
use crate::launch::{AnyKernel, Grid, Value, element, is_written, schema_of};
use crate::{Accumulation, DType, ImageLayout};

/// What one parameter of an [`Operator`] takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Takes {
    /// A tensor. Without a `dtype`, several types will do.
    Tensor { dtype: Option<DType>, is_written: bool, is_optional: bool },
    /// A value with this structure.
    Data(Schema),
}

const INPUT: Takes = Takes::Tensor { dtype: None, is_written: false, is_optional: false };
const OUTPUT: Takes = Takes::Tensor { dtype: None, is_written: true, is_optional: false };
const SCALE: Takes = Takes::Tensor { dtype: Some(DType::F32), is_written: false, is_optional: true };

impl Takes {
    fn of(kind: Kind) -> Self {
        let is_optional = matches!(kind, Kind::Optional(_) | Kind::Scale | Kind::Spread | Kind::Sequences);
        let tensor =
            || Self::Tensor { dtype: element(kind.given()), is_written: is_written(kind.given()), is_optional };
        schema_of(kind).map_or_else(tensor, Self::Data)
    }
}

/// An argument of an [`Operator`].
#[derive(Clone, Debug)]
pub enum Given {
    /// A tensor.
    Tensor(Tensor),
    /// The 32-bit halves of a value.
    Data(Vec<u32>),
    /// An optional tensor that is left out.
    Absent,
}

impl Given {
    pub(crate) fn value(&self) -> Value<'_> {
        match self {
            Self::Tensor(tensor) => Value::Tensor(tensor),
            Self::Data(halves) => Value::Halves(halves),
            Self::Absent => Value::Absent,
        }
    }

    /// The tensor, if it is one.
    pub fn tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }
}

type Queue = Box<dyn Fn(&Stream, &[Given], Option<Grid>) -> Result<()> + Send + Sync>;

/// One instance of a `#[kernel]`, or a family.
pub struct Operator {
    /// The name of the function, which its instances share, or of the family.
    pub name: &'static str,
    /// Each parameter's name, and what it takes.
    pub parameters: Vec<(String, Takes)>,
    /// Whether it is a per-thread kernel, which a caller may give a grid.
    pub takes_grid: bool,
    queue: Queue,
}

impl Operator {
    /// Checks the arguments, of which there is one for each parameter, and queues the work.
    pub fn queue(&self, stream: &Stream, arguments: &[Given], grid: Option<Grid>) -> Result<()> {
        assert_eq!(arguments.len(), self.parameters.len());
        for ((name, takes), given) in self.parameters.iter().zip(arguments) {
            let fits = match (takes, given) {
                (Takes::Tensor { .. }, Given::Tensor(_)) | (Takes::Tensor { is_optional: true, .. }, Given::Absent) => {
                    true
                }
                (Takes::Data(schema), Given::Data(halves)) => halves.len() == schema.halves(),
                _ => false,
            };
            if !fits {
                return Err(Error::BadArgument {
                    kernel: self.name,
                    argument: name.clone(),
                    reason: "is missing".into(),
                });
            }
        }
        (self.queue)(stream, arguments, grid)
    }
}

/// A type that makes an [`Operator`]. `Marker` is inferred, and keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an operator",
    label = "name an instance of a safe `#[kernel]`, such as `softmax<bf16>`, or a family"
)]
pub trait Callable<Marker> {
    /// The operator.
    fn operator() -> Operator;
}

/// The marker of a `#[kernel]`.
pub enum OfKernel {}
/// The marker of a `gemm!` or a `grouped_gemm!`.
pub enum OfGemm {}
/// The marker of a `conv_wgrad!`.
pub enum OfWgrad {}

fn named<'a>(parameters: impl IntoIterator<Item = (&'a str, Takes)>) -> Vec<(String, Takes)> {
    parameters.into_iter().map(|(name, takes)| (name.to_owned(), takes)).collect()
}

fn required(given: &Given) -> &Tensor {
    given.tensor().expect("`queue` has checked it")
}

/// The last two arguments, which are both scales or neither.
fn scales(kernel: &'static str, arguments: &[Given]) -> Result<Option<[Tensor<f32>; 2]>> {
    match arguments.last_chunk().expect("a family takes scales").each_ref().map(Given::tensor) {
        [Some(first), Some(second)] => Ok(Some([first.typed()?, second.typed()?])),
        [None, None] => Ok(None),
        _ => Err(Error::BadArgument {
            kernel,
            argument: "one scale".into(),
            reason: "is given without the other".into(),
        }),
    }
}

/// Promoted accumulation if the family has it, and otherwise that of its first variant.
fn accumulation(mut modes: impl Iterator<Item = Accumulation> + Clone) -> Accumulation {
    let first = modes.clone().next().unwrap_or(Accumulation::Promoted);
    modes.find(|&mode| mode == Accumulation::Promoted).unwrap_or(first)
}

impl<K: SafeKernel> Callable<OfKernel> for K {
    fn operator() -> Operator {
        let kernel = AnyKernel::of::<K>();
        Operator {
            name: K::FUNCTION,
            parameters: named(kernel.names.iter().copied().zip(kernel.kinds.iter().copied().map(Takes::of))),
            takes_grid: K::REGION.is_none() && K::TILE.is_none(),
            queue: Box::new(|stream, arguments, grid| {
                kernel.run(stream, grid, &arguments.iter().map(Given::value).collect::<Vec<_>>())
            }),
        }
    }
}

impl<F: GemmFamily> Callable<OfGemm> for F {
    fn operator() -> Operator {
        let family = Family::of::<F>();
        let is_grouped = family.variants.iter().any(|variant| variant.groups.is_some());
        let sizes = is_grouped.then(|| ("sizes", Takes::of(Kind::Groups)));
        let mut parameters = named([("a", INPUT), ("b", INPUT)].into_iter().chain(sizes).chain([("d", OUTPUT)]));
        let fixed = parameters.len();
        parameters
            .extend((1..).zip(family.kinds).map(|(number, &kind)| (format!("argument_{number}"), Takes::of(kind))));
        parameters.extend(named([("scale_a", SCALE), ("scale_b", SCALE)]));
        let mode = accumulation(family.variants.iter().map(|variant| variant.accumulation));
        let has_blocks = family.variants.iter().all(|variant| variant.tile.scales.is_some());
        let queue = move |stream: &Stream, given: &[Given], _| {
            let ([first, second, output], scales) =
                ([0, 1, fixed - 1].map(|at| required(&given[at])), scales(F::NAME, given)?);
            let extra = &given[fixed..][..family.kinds.len()];
            let arguments = std::array::from_fn(|at| extra.get(at).map_or(Value::Absent, Given::value));
            if !is_grouped {
                let gemm = Gemm::new(first, second).erased_family(family, arguments).accumulation(mode).on(stream);
                let scaled = if has_blocks { Gemm::block_scales } else { Gemm::scales };
                return scales.iter().fold(gemm, |gemm, [a, b]| scaled(gemm, a, b)).run_into(output);
            }
            let (sizes, new) = (
                required(&given[2]).typed()?,
                if output.shape().len() == 3 { GroupedGemm::wgrad } else { GroupedGemm::forward },
            );
            let gemm = new(first, second, &sizes).erased_family(family, arguments).accumulation(mode).on(stream);
            let scaled = if has_blocks { GroupedGemm::block_scales } else { GroupedGemm::scales };
            scales.iter().fold(gemm, |gemm, [a, b]| scaled(gemm, a, b)).run_into(output)
        };
        Operator { name: F::NAME, parameters, takes_grid: false, queue: Box::new(queue) }
    }
}

impl<F: WgradFamily> Callable<OfWgrad> for F {
    fn operator() -> Operator {
        const COUNT: Schema = Schema::Number(DType::U32);
        let pair = Takes::Data(Schema::Array(&COUNT, 2));
        let tensors = [("x", INPUT), ("dy", INPUT), ("dw", OUTPUT)];
        let geometry = [("stride", pair), ("padding", pair), ("dilation", pair), ("groups", Takes::Data(COUNT))];
        let parameters = named(tensors.into_iter().chain(geometry).chain([("scale_x", SCALE), ("scale_dy", SCALE)]));
        let mode = accumulation(F::variants().iter().map(|variant| variant.accumulation));
        let queue = move |stream: &Stream, given: &[Given], _| {
            let ([x, dy, dw], scales) = ([0, 1, 2].map(|at| required(&given[at])), scales(F::NAME, given)?);
            let halves = given.iter().flat_map(|given| if let Given::Data(halves) = given { &halves[..] } else { &[] });
            let sizes: Vec<_> = halves.map(|&half| half as usize).collect();
            let [stride, padding, dilation] = [0, 2, 4].map(|at| [sizes[at], sizes[at + 1]]);
            let (&[k, c, r, s], &[of_k, of_c, of_r, of_s]) = (dw.shape(), dw.strides()) else {
                let reason = format!("has shape {:?}, but must be [K, C / groups, R, S]", dw.shape());
                return Err(Error::BadArgument { kernel: F::NAME, argument: "dw".into(), reason });
            };
            let convolution = Convolution::new([r, s]).stride(stride).padding(padding).dilation(dilation);
            let wgrad = ConvWgrad::new(x, dy, convolution.groups(sizes[6]).layout(ImageLayout::Nchw)).family::<F>();
            let wgrad = scales.iter().fold(wgrad, |wgrad, [x, dy]| wgrad.scale_x(x).scale_dy(dy));
            wgrad.accumulation(mode).on(stream).run_into(&dw.as_strided([k, r, s, c], [of_k, of_r, of_s, of_c], 0)?)
        };
        Operator { name: F::NAME, parameters, takes_grid: false, queue: Box::new(queue) }
    }
}
