//! The simulator, through its public API.

mod arithmetic;
mod control;
mod copies;
mod findings;
mod kernel;
mod reader;
mod recorded;
mod synchronisation;
mod tensor_cores;
