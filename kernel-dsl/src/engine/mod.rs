//! The mainloop that every kernel family shares.
//!
//! A kernel is this loop with four parts: a [`Scheduler`](crate::tile::Scheduler) (which tile and range of K come
//! next), a [`Loader`] (how a stage is filled), a [`Multiplier`](crate::tile::Multiplier) (the accumulator) and an
//! [`Epilogue`](crate::epilogue::Epilogue).
#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod conv;
#[doc(hidden)]
pub mod dense;
#[doc(hidden)]
pub mod grouping;
mod mainloop;
#[doc(hidden)]
pub mod microscaled;
#[doc(hidden)]
pub mod scaled;
#[doc(hidden)]
pub mod weights;

pub use mainloop::{Loader, mainloop};
