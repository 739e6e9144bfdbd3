//! Every kernel against the reference, on the device that `TILEWRIGHT_DEVICE` names.

mod accumulators;
mod block_scales;
mod casts;
mod diagnostics;
mod edges;
mod fixtures;
mod grouped;
mod language;
mod launcher;
mod options;
mod ordering;
mod pacing;
mod portable;
mod random;
mod recipes;
mod reduction_kernel;
mod refusals;
mod same_bits;
mod scaled_products;
mod strips;
mod transposed_store;
mod transposing;
mod variants;
mod weights;
mod wgrad;
