//! The libraries that we are timed beside. Each is found at run time, and none is needed to build.

pub(crate) mod cublaslt;
pub(crate) mod cudnn;
mod loading;
pub(crate) mod torch;
