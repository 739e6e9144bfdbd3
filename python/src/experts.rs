//! The steps of a mixture of experts around its grouped GEMMs, in bf16. Python has checked the shapes.

use pyo3::prelude::*;
use tilewright_nn::Context;
use tilewright_nn::launch::experts::{self, Routes};
use tilewright_pytorch::bridge::array::Array;
use tilewright_pytorch::bridge::failure::Result;
use tilewright_pytorch::bridge::scope::Scope;

use crate::layers::{failure, import};

/// Returns the fields of [`Routes`].
#[pyfunction]
pub fn sort_choices<'py>(
    backend: Array<'py>,
    choices: Array<'py>,
    weights: Array<'py>,
    experts: usize,
) -> Result<Vec<Py<PyAny>>> {
    Scope::run(&backend, |scope| {
        let (choices, weights) = (import(scope, &choices)?, import(scope, &weights)?);
        let routes = Routes::sort(&Context::borrowing(scope.stream()), &choices, &weights, experts).map_err(failure)?;
        scope.export_all([routes.sizes.as_any(), routes.rows.as_any(), routes.tokens.as_any(), routes.weights.as_any()])
    })
}

#[pyfunction]
pub fn permute_rows<'py>(backend: Array<'py>, x: Array<'py>, rows: Array<'py>) -> Result<Py<PyAny>> {
    Scope::run(&backend, |scope| {
        let (x, rows) = (import(scope, &x)?, import(scope, &rows)?);
        scope.export(experts::permute(&Context::borrowing(scope.stream()), &x, &rows).map_err(failure)?.as_any())
    })
}

#[pyfunction]
pub fn combine_rows<'py>(backend: Array<'py>, table: Array<'py>, rows: Array<'py>) -> Result<Py<PyAny>> {
    Scope::run(&backend, |scope| {
        let (table, rows) = (import(scope, &table)?, import(scope, &rows)?);
        scope.export(
            experts::combine(&Context::borrowing(scope.stream()), &table, &rows, None).map_err(failure)?.as_any(),
        )
    })
}
