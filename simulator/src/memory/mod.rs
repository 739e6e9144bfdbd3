//! Address spaces and the bytes behind them.

pub(crate) mod global;

/// What memory holds before it is written: NaN in every float type.
pub(crate) const POISON: u8 = 0xFF;
