//! The property test of a `#[kernel]`.

mod arguments;
mod case;
mod verdict;

use std::marker::PhantomData;
use std::ops::Range;

use tilewright_dsl::data::Data;
use tilewright_dsl::mirror::Mirrors;
use tilewright_dsl::{Array, Hosted, SafeKernel};

pub(super) use self::arguments::{Argument, WishList, draw};
use self::case::Case;
pub(super) use self::case::Strides;
pub(super) use self::verdict::Expectation;
use super::operands::Signature;
use super::{Failure, GPU_CASES, search};
use crate::Arch;
use crate::device::Device;
use crate::device::backend::inspection;
use crate::launch::{AnyKernel, Grid};

const SM_COUNTS: [u32; 2] = [8, 16];
const SIMULATED_CASES: u32 = 8;
/// About the most elements in a drawn case, on the simulator or with tensor cores, and otherwise on a GPU.
const ELEMENTS: [usize; 2] = [1 << 14, 1 << 18];
/// The output's shape under `tilewright inspect`, unless that names one.
const INSPECTED_SHAPE: [usize; 2] = [128, 1024];

type Reference = Box<dyn Fn(&mut [Hosted])>;
type GridRule = Box<dyn Fn(&[usize]) -> Grid>;

/// A property test of any safe `#[kernel]`, against a closure that does the same on the CPU in `f64`.
///
/// ```no_run
/// # use tilewright::testing::KernelTest;
/// # use tilewright_kernels::repack::transpose;
/// // #[kernel] fn transpose<T>(tile: Tile<64, 64>, from: Transposed<T>, to: MatrixMut<T>)
/// KernelTest::of::<transpose<u16>>().matrices().against(|(from, to)| to.set_each(|row, col| from[[col, row]])).run();
/// ```
///
/// The closure takes a tuple with an entry for each of the kernel's arguments: `&`[`Array`] for an input, `&mut Array`
/// for an output, an `Option` of either if the kernel's is optional, `f64` for a number, and a `bool` or a struct as it is.
///
/// Each case draws the output's shape, of two or three axes, and the other shapes follow from the parameters' types. A
/// `Table` or a `View<T, 2>` has the output's rows and columns, and a `View<T, 1>` one value for each column, or in a
/// per-thread kernel for each element. Floats are standard normal, and integers are valid indices into all of those.
/// Strides and offsets are drawn too, and NaN lies around and between the elements of every tensor. Fixed cases cover
/// empty tensors, both architectures, and each way in which threads can share a row.
///
/// Each pair of tensor-core operands gets its own K. For a `Gathered` or an `Im2col` operand, the indices or the
/// convolution are drawn too, and the closure gets the matrix that the operand stands for.
///
/// Outputs start with drawn values too, to which a reference may add. Each output element must end as the reference's,
/// rounded to the output's type; the reference itself rounds an integer. It may also be anything that the reference gives
/// when its float inputs change by a relative `slack`, which lets a tie round either way. A float may further differ by
/// `slack` times the sum of its magnitude, the output's root mean square and 1 / columns.
#[must_use = "nothing is tested until `run`"]
pub struct KernelTest<K> {
    kernel: &'static AnyKernel,
    reference: Option<Reference>,
    wishes: WishList,
    grid: Option<GridRule>,
    multiple: usize,
    has_batches: bool,
    cases: Option<u32>,
    slack: f64,
    instance: PhantomData<K>,
}

impl KernelTest<()> {
    /// Tests the instance `K`, such as `softmax<bf16>`.
    pub fn of<K: SafeKernel>() -> KernelTest<K> {
        let kernel = AnyKernel::of::<K>();
        KernelTest {
            kernel,
            reference: None,
            wishes: WishList::new(kernel.function, kernel.names, kernel.kinds),
            grid: None,
            multiple: Signature::of_kernel(kernel).column_multiple(),
            has_batches: kernel.region.is_some(),
            cases: None,
            slack: 2f64.powi(-17),
            instance: PhantomData,
        }
    }
}

impl<K: SafeKernel> KernelTest<K> {
    /// Sets the reference, which writes to the outputs what the kernel should.
    pub fn against<Markers>(
        self,
        reference: impl for<'a> Fn(<K::Parameters as Mirrors<Markers>>::Hosts<'a>) + 'static,
    ) -> Self
    where
        K::Parameters: Mirrors<Markers>,
    {
        Self { reference: Some(Box::new(move |hosted| reference(K::Parameters::hosts(hosted)))), ..self }
    }

    /// Draws the parameter `name`, a tensor or a number, uniformly from `range`. An integer type takes the floor.
    #[track_caller]
    pub fn values(mut self, name: &str, range: Range<f64>) -> Self {
        self.wishes.of(name).range = Some(range);
        self
    }

    /// Fills the integer tensor `name` with a shuffle of its own positions, so that no two indices in it are equal.
    #[track_caller]
    pub fn permutation(mut self, name: &str) -> Self {
        self.wishes.of(name).is_permutation = true;
        self
    }

    /// Lets `rule` change the tensor `name` once it is drawn, for example to sort it. It also gets the output's shape.
    #[track_caller]
    pub fn contents(mut self, name: &str, rule: impl Fn(&mut Array, &[usize]) + 'static) -> Self {
        self.wishes.of(name).contents = Some(Box::new(rule));
        self
    }

    /// Passes `value` for the number or struct `name`. Otherwise numbers are drawn from a few small, positive ones.
    #[track_caller]
    pub fn argument<T: Data>(mut self, name: &str, value: T) -> Self {
        self.wishes.fix(name, value);
        self
    }

    /// Gives the tensor `name` the shape that `rule` returns for the output's shape.
    #[track_caller]
    pub fn shape(mut self, name: &str, rule: impl Fn(&[usize]) -> Vec<usize> + 'static) -> Self {
        self.wishes.of(name).shape = Some(Box::new(rule));
        self
    }

    /// Launches a per-thread kernel on the grid that `rule` returns for the output's shape, and not as `run` would.
    pub fn grid(self, rule: impl Fn(&[usize]) -> Grid + 'static) -> Self {
        Self { grid: Some(Box::new(rule)), ..self }
    }

    /// Rounds each case's columns up to a multiple of `multiple`.
    pub fn columns_multiple_of(self, multiple: usize) -> Self {
        Self { multiple: multiple.max(1), ..self }
    }

    /// Gives every output two axes, with no batch.
    pub fn matrices(self) -> Self {
        Self { has_batches: false, ..self }
    }

    /// Sets the number of random cases: by default 8 on the simulator, and 48 on a GPU.
    pub fn cases(self, cases: u32) -> Self {
        Self { cases: Some(cases), ..self }
    }

    /// Sets the relative error allowed for the kernel's own arithmetic. The default, 2^-17, suits `f32` and `math`.
    pub fn slack(self, slack: f64) -> Self {
        Self { slack, ..self }
    }

    /// Runs the test on the device that `TILEWRIGHT_DEVICE` names.
    ///
    /// # Panics
    ///
    /// If a case fails. The message gives the fault, and the simplest failing case found.
    #[track_caller]
    pub fn run(self) {
        if let Err(failure) = self.search() {
            panic!("`{}` failed: {failure}", self.kernel.name);
        }
    }

    fn search(&self) -> Result<(), Failure> {
        let (devices, seed) = (search::devices(&SM_COUNTS, 1, None)?, search::seed(self.kernel.name)?);
        let is_simulated = devices[0].description().is_simulated;
        let fixed = match inspection::is_recording() {
            true => vec![Case { shape: inspected_shape()?, strides: Strides::Contiguous, arch: Arch::Sm90a, seed }],
            false => Case::fixed(self.kernel.region, seed >> 1),
        };
        for (case, device) in fixed.iter().zip(devices.iter().cycle()) {
            self.trial(device, case).map_err(|failure| search::describe(&failure, device, case))?;
        }
        let usual = if is_simulated { SIMULATED_CASES } else { GPU_CASES };
        let count = if inspection::is_recording() { 0 } else { search::asked_cases()?.or(self.cases).unwrap_or(usual) };
        // The reference of a GEMM takes hundreds of steps for each element.
        let is_large = !is_simulated && !Signature::of_kernel(self.kernel).has_tensor_cores;
        let cases = Case::any(ELEMENTS[usize::from(is_large)]);
        search::run(&devices, cases, count, seed, |device, case| self.trial(device, case))
    }

    fn trial(&self, device: &Device, case: &Case) -> Result<(), Failure> {
        let reference = self.reference.as_ref().ok_or("it has no reference: call `against` before `run`")?;
        let mut case = case.clone();
        case.shape.drain(..if self.has_batches { 0 } else { case.shape.len() - 2 });
        let last = case.shape.len() - 1;
        case.shape[last] = case.shape[last].next_multiple_of(self.multiple);
        if case.shape.contains(&0) && self.kernel.is_chain {
            return Ok(());
        }
        let (signature, drawn) = (Signature::of_kernel(self.kernel), (&case.shape[..], case.strides, case.seed));
        let Some(mut arguments) = draw(device, &signature, &self.wishes.all, drawn)? else { return Ok(()) };
        self.launch_and_check(device, &case, &mut arguments, reference).map_err(|failure| {
            let tensors: Vec<_> = arguments.iter().filter_map(Argument::describe).collect();
            format!("{failure}\nthe tensors are {}", tensors.join("; ")).into()
        })
    }

    fn launch_and_check(
        &self,
        device: &Device,
        case: &Case,
        arguments: &mut [Argument],
        reference: &Reference,
    ) -> Result<(), Failure> {
        let expectation = Expectation::new(arguments, reference, self.slack)?;
        let function = self.kernel.load(device, case.arch == Arch::Sm80)?;
        let values: Vec<_> = arguments.iter().map(Argument::value).collect();
        self.kernel.queue(&device.stream(), &function, self.grid.as_ref().map(|rule| rule(&case.shape)), &values)?;
        device.synchronize()?;
        expectation.check(arguments, case.shape[case.shape.len() - 1])
    }
}

fn inspected_shape() -> Result<Vec<usize>, Failure> {
    let Ok(text) = std::env::var(inspection::SHAPE_VARIABLE) else { return Ok(INSPECTED_SHAPE.to_vec()) };
    let sizes = text.split_once('x').and_then(|(rows, cols)| Some(vec![rows.parse().ok()?, cols.parse().ok()?]));
    Ok(sizes.ok_or_else(|| format!("{} is `{text}`, and must be ROWSxCOLS", inspection::SHAPE_VARIABLE))?)
}
