//! Errors as Python's exceptions.

use pyo3::PyErr;
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};
use tilewright::Error;

pub type Result<T> = std::result::Result<T, Failure>;

pub struct Failure(PyErr);

impl Failure {
    pub fn value(message: String) -> Self {
        Self(PyValueError::new_err(message))
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let raise = match error {
            Error::WrongDType { .. } | Error::NoVariant { .. } => PyTypeError::new_err,
            Error::BadArgument { .. }
            | Error::BadGroupSize { .. }
            | Error::BadRecipe { .. }
            | Error::InvalidShape { .. }
            | Error::Overlap { .. }
            | Error::TooLarge { .. }
            | Error::UnknownRecipe { .. } => PyValueError::new_err,
            Error::OutOfMemory { .. } | Error::OutOfHostMemory { .. } => PyMemoryError::new_err,
            _ => PyRuntimeError::new_err::<String>,
        };
        Self(raise(error.to_string()))
    }
}
