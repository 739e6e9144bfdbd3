//! The simulator, through its public API.

mod arithmetic;
mod control;
mod copies;
mod counters;
mod exact_mma;
mod findings;
mod hazards;
mod kernel;
mod profile;
mod reader;
mod recorded;
mod several;
mod synchronisation;
mod system;
mod taint;
mod tensor_cores;
mod tensor_maps;
