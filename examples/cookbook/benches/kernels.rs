//! Times some of the kernels under criterion.

use tilewright::bf16;
use tilewright_cookbook::*;

tilewright::benchmarks!(softmax<bf16>, rms_norm<bf16>, cross_entropy<bf16>, transpose<bf16>, column_sums<bf16>, SwiGlu);
