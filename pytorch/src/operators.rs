//! The native half of a crate's operators. `operators.py` registers them with PyTorch.

use std::ffi::CString;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use tilewright::operator::{Given, Operator, Takes};
use tilewright::{DType, Grid, rounding};
use tilewright_dsl::data::Schema;

use crate::bridge::array::Array;
use crate::bridge::failure::Result;
use crate::bridge::scope::Scope;
use crate::bridge::torch::TorchDevice;

/// The instances of one kernel, or one family.
#[pyclass(frozen)]
struct Instances(Vec<Operator>);

/// Adds a function for each name among `operators` to `module`, and an operator to `torch.ops.<library>`.
pub fn install(module: &Bound<'_, PyModule>, library: &str, operators: Vec<Operator>) -> PyResult<()> {
    let mut all: Vec<Instances> = Vec::new();
    for operator in operators {
        match all.iter_mut().find(|instances| instances.0[0].name == operator.name) {
            Some(instances) => instances.0.push(operator),
            None => all.push(Instances(vec![operator])),
        }
    }
    let (py, name) = (module.py(), CString::new(format!("_{library}_operators"))?);
    let glue = PyModule::from_code(py, &CString::new(include_str!("operators.py"))?, c"operators.py", &name)?;
    for instances in all {
        let name = instances.0[0].name;
        module.add(name, glue.call_method1("register", (library, name, instances, py.get_type::<TorchDevice>()))?)?;
    }
    Ok(())
}

/// A structure as `operators.py` reads it: a word for its kind, and its parts.
fn describe(py: Python<'_>, schema: Schema) -> PyResult<Py<PyAny>> {
    let part = |name: Py<PyAny>, schema| Ok((name, describe(py, schema)?));
    match schema {
        Schema::Array(&item, len) => {
            let items = (0..len).map(|index| part(index.into_py_any(py)?, item));
            ("array", items.collect::<PyResult<Vec<_>>>()?).into_py_any(py)
        }
        Schema::Struct(fields) => {
            let fields = fields.iter().map(|&(name, field)| part(name.into_py_any(py)?, field));
            ("struct", fields.collect::<PyResult<Vec<_>>>()?).into_py_any(py)
        }
        Schema::Enum(variants) => ("enum", variants).into_py_any(py),
        _ => ("number", ()).into_py_any(py),
    }
}

/// The bits of `number` as a `dtype`.
fn word(name: &str, dtype: DType, number: &Array<'_>) -> PyResult<u64> {
    if let Some(word) = rounding::round(dtype, number.extract()?) {
        return Ok(word);
    }
    let integer: i128 =
        number.extract().map_err(|_| PyTypeError::new_err(format!("{name} takes an integer, not {number}")))?;
    let (bits, is_signed) = (8 * dtype.bytes(), matches!(dtype, DType::I8 | DType::I16 | DType::I32 | DType::I64));
    let least = if is_signed { -1 << (bits - 1) } else { 0 };
    if !(least..least + (1 << bits)).contains(&integer) {
        return Err(PyValueError::new_err(format!("{name} is {integer}, which no {dtype} can hold")));
    }
    Ok(integer as u64 & u64::MAX >> (64 - bits))
}

/// Appends the halves of the value whose numbers come next in `flat`.
fn read<'py>(
    name: &str,
    schema: Schema,
    flat: &mut impl Iterator<Item = Array<'py>>,
    halves: &mut Vec<u32>,
) -> PyResult<()> {
    let dtype = match schema {
        Schema::Array(&item, len) => return (0..len).try_for_each(|_| read(name, item, flat, halves)),
        Schema::Struct(fields) => return fields.iter().try_for_each(|&(_, field)| read(name, field, flat, halves)),
        Schema::Number(dtype) => dtype,
        _ => DType::U32,
    };
    let number = flat.next().ok_or_else(|| PyTypeError::new_err(format!("{name} lacks a number")))?;
    let word = word(name, dtype, &number)?;
    halves.extend(&[word as u32, (word >> 32) as u32][..schema.halves()]);
    Ok(())
}

impl Instances {
    /// The first instance that takes the tensors' element types.
    fn choose(&self, tensors: &[Given]) -> PyResult<&Operator> {
        let wanted = |operator: &Operator| -> Vec<(String, Option<DType>, DType)> {
            let given = operator.parameters.iter().zip(tensors).filter_map(|((name, takes), given)| match takes {
                Takes::Tensor { dtype, .. } => Some((name.clone(), *dtype, given.tensor()?.dtype())),
                Takes::Data(_) => None,
            });
            given.collect()
        };
        let fits =
            |operator: &&Operator| wanted(operator).iter().all(|&(_, dtype, found)| dtype.is_none_or(|it| it == found));
        self.0.iter().find(fits).ok_or_else(|| {
            let list = |types: Vec<String>| format!("({})", types.join(", "));
            let found = wanted(&self.0[0]).iter().map(|(name, _, found)| format!("{name}: {found}")).collect();
            let takes = |operator| {
                list(wanted(operator).iter().map(|&(_, dtype, found)| dtype.unwrap_or(found).to_string()).collect())
            };
            let choices: Vec<_> = self.0.iter().map(takes).collect();
            PyTypeError::new_err(format!(
                "{} got {}, but takes only {}",
                self.0[0].name,
                list(found),
                choices.join(" or ")
            ))
        })
    }
}

#[pymethods]
impl Instances {
    /// Each parameter's name and structure. A tensor's parts say whether it is written, and whether it is optional.
    fn parameters(&self, py: Python<'_>) -> PyResult<Vec<(String, Py<PyAny>)>> {
        let of = |takes: Takes| match takes {
            Takes::Tensor { is_written, is_optional, .. } => ("tensor", (is_written, is_optional)).into_py_any(py),
            Takes::Data(schema) => describe(py, schema),
        };
        self.0[0].parameters.iter().map(|(name, takes)| Ok((name.clone(), of(*takes)?))).collect()
    }

    fn takes_grid(&self) -> bool {
        self.0[0].takes_grid
    }

    /// Runs on the current stream of `device`. `tensors` has an entry for each parameter, and `numbers` the numbers of all
    /// the other parameters in order.
    fn run<'py>(
        &self,
        device: Array<'py>,
        tensors: Vec<Option<Array<'py>>>,
        numbers: Vec<Array<'py>>,
        grid: Option<[[u32; 3]; 2]>,
    ) -> Result<()> {
        Scope::run(&device, |scope| {
            let import = |tensor: &Option<_>| Ok(scope.optional(tensor.as_ref())?.map_or(Given::Absent, Given::Tensor));
            let mut given = tensors.iter().map(import).collect::<Result<Vec<_>>>()?;
            let (operator, mut numbers) = (self.choose(&given)?, numbers.into_iter());
            for ((name, takes), given) in operator.parameters.iter().zip(&mut given) {
                if let Takes::Data(schema) = *takes {
                    let mut halves = Vec::new();
                    read(name, schema, &mut numbers, &mut halves)?;
                    *given = Given::Data(halves);
                }
            }
            operator.queue(scope.stream(), &given, grid.map(|[blocks, threads]| Grid::new(blocks, threads)))?;
            for (((_, takes), given), array) in operator.parameters.iter().zip(&given).zip(&tensors) {
                if let (Takes::Tensor { is_written: true, .. }, Some(tensor), Some(array)) =
                    (takes, given.tensor(), array)
                {
                    scope.write_back(array, tensor)?;
                }
            }
            Ok(())
        })
    }
}
