//! Seeded convolutions: the kinds of layer that networks have, at usual and at awkward sizes.

use std::ops::RangeInclusive;

use tilewright::Convolution;

use super::suite::{WgradCase, usual_padding};
use crate::harness::case::Precision;

/// The size of x and dy together in f16. Smaller ones would need hundreds of sets to exceed the L2.
const BYTES: RangeInclusive<f64> = 5e6..=4e8;
/// The range of FLOP counts. A grouped convolution is memory-bound, and may fall below it.
const FLOPS: RangeInclusive<f64> = 5e8..=1e11;

const CHANNELS: [usize; 16] = [16, 24, 32, 40, 48, 64, 64, 96, 100, 128, 128, 160, 192, 256, 384, 512];
const WIDE_CHANNELS: [usize; 5] = [576, 768, 960, 1024, 2048];
const SIDES: [usize; 16] = [7, 8, 13, 14, 17, 19, 27, 28, 32, 35, 38, 56, 64, 75, 112, 128];
const LARGE_SIDES: [usize; 8] = [149, 224, 227, 256, 299, 320, 384, 512];

#[derive(Clone, Copy)]
enum Kind {
    /// The first layer, on three channels.
    Stem,
    Square,
    Pointwise,
    /// 5x5, 7x7, 1x7 or 7x1.
    Wide,
    Dilated,
    /// Few channels on large images, as in segmentation.
    LargeImage,
    Grouped,
    Depthwise,
}

/// The cases cycle through this list, so that any ten in a row have every kind.
const KINDS: [Kind; 10] = {
    use Kind::*;
    [Square, Stem, Pointwise, Grouped, Wide, Square, Depthwise, LargeImage, Pointwise, Dilated]
};

struct Rng(u64);

impl Rng {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * bound as u64) >> 32) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// C, K and the convolution without its padding.
    fn layer(&mut self, kind: Kind) -> (usize, usize, Convolution) {
        let (channels, other) = (self.pick(&CHANNELS), self.pick(&CHANNELS));
        let filters = self.pick(&[channels, other]);
        let square = |side, stride| Convolution::new([side; 2]).stride([stride; 2]);
        let stride = self.pick(&[1, 1, 1, 2]);
        match kind {
            Kind::Stem => {
                let (side, stride) = self.pick(&[(3, 1), (3, 2), (5, 2), (7, 2), (7, 4)]);
                (3, self.pick(&[24, 32, 40, 64, 96]), square(side, stride))
            }
            Kind::Square => (channels, filters, square(3, stride)),
            Kind::Pointwise => {
                let wide = self.pick(&WIDE_CHANNELS);
                let (channels, filters) = self.pick(&[(channels, other), (channels, wide), (wide, channels)]);
                (channels, filters, square(1, stride))
            }
            Kind::Wide => (channels, filters, Convolution::new(self.pick(&[[5, 5], [7, 7], [1, 7], [7, 1]]))),
            Kind::Dilated => (channels, filters, square(3, 1).dilation([self.pick(&[2, 2, 4, 6]); 2])),
            Kind::LargeImage => (self.pick(&CHANNELS[..8]), self.pick(&CHANNELS[..8]), square(3, stride)),
            Kind::Grouped => {
                let (groups, width) = (self.pick(&[2, 4, 8, 32]), self.pick(&[4, 8, 16, 24, 48, 64]));
                (groups * width, groups * width, square(3, stride).groups(groups))
            }
            Kind::Depthwise => (channels, channels, square(self.pick(&[3, 3, 5, 7]), stride).groups(channels)),
        }
    }

    fn case(&mut self, kind: Kind) -> WgradCase {
        let (channels, filters, convolution) = self.layer(kind);
        let (usual_batch, any_batch) = (self.pick(&[8, 16, 32, 64]), 1 + self.below(64));
        let few = 1 + 2 * self.below(4);
        let batch = self.pick(&[usual_batch, usual_batch, any_batch, (any_batch - 1) | 1, few]);
        let sides: &[usize] = if matches!(kind, Kind::Stem | Kind::LargeImage) { &LARGE_SIDES } else { &SIDES };
        let (height, other) = (self.pick(sides), self.pick(sides));
        let width = self.pick(&[height, height, height, other.clamp(height / 2, height * 2)]);
        let usual = usual_padding(&convolution);
        let convolution = match self.below(8) {
            0 => convolution,
            // TensorFlow's `SAME`, which pads a strided layer more at the end.
            1 | 2 if convolution.stride[0] > 1 => convolution.uneven_padding(usual.map(|side| [side.max(1) - 1, side])),
            _ => convolution.padding(usual),
        };
        WgradCase::new([batch, height, width, channels], filters, convolution)
    }
}

fn is_worth_timing(case: &WgradCase) -> bool {
    let is_light = case.convolution.groups > 1 && case.flops() < *FLOPS.start();
    case.dy().is_ok() && BYTES.contains(&case.input_bytes()) && (is_light || FLOPS.contains(&case.flops()))
}

/// An endless list of cases in f16 and NHWC.
pub fn random_convolutions(seed: u64) -> impl Iterator<Item = WgradCase> {
    let mut rng = Rng(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15));
    KINDS.into_iter().cycle().filter_map(move |kind| std::iter::repeat_with(|| rng.case(kind)).find(is_worth_timing))
}

impl WgradCase {
    /// The `wgrad-random` suite: each convolution in f16, and then in e4m3 with promoted accumulation, both in NHWC.
    pub fn random_suite() -> Vec<Self> {
        let cases = random_convolutions(Self::SEED).take(Self::RANDOM_COUNT);
        cases.flat_map(|case| [case, Self { precision: Precision::E4m3, ..case }]).collect()
    }
}
