//! A user's Python module, with a kernel or a family for each kind of parameter.

use tilewright::bf16;
use tilewright_cookbook::{cross_entropy, histogram, rotary, softmax};
use tilewright_tests::grouped::OddGroups;
use tilewright_tests::kernels::whereabouts;
use tilewright_tests::language::{Adjusted, adjust};
use tilewright_tests::wgrad::OddWgrad;

tilewright_pytorch::operators!(
    softmax<bf16>,
    softmax<f32>,
    cross_entropy<f32>,
    histogram<f32>,
    rotary<f32>,
    adjust,
    whereabouts,
    Adjusted,
    OddGroups,
    OddWgrad,
);
