//! What the suites share: a GEMM's data, the sides that compute it, and their timing.

pub(crate) mod case;
pub(crate) mod problem;
pub(crate) mod side;
pub(crate) mod summary;
pub(crate) mod timing;
