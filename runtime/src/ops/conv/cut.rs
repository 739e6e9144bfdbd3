//! The ways to cut dW into the tiles of a variant.

use tilewright_dsl::Divisor;
use tilewright_dsl::tile::conv::{Cuts, SLOT_CHANNELS};

use super::problem::Shape;
use crate::launch::{ALIGN_BYTES, gcd};
use crate::{ImageLayout, WgradVariant};

/// The limit on slots (16 channels of x at one tap) over all tiles, as the reduction kernel indexes each 8 columns.
const MAX_SLOTS: u64 = 1 << 26;

/// The groups, filter taps and channels of x that one tile of dW covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    /// The number of groups in a *bundle*, which the tile multiplies as if they were one group.
    pub bundle: u32,
    /// The number of filter taps along W and H.
    pub taps: [u32; 2],
    /// The number of *slots*, each 16 channels of x, for each tap.
    pub tap_slots: u32,
}

/// A TMA box must start at a multiple of this many channels.
fn alignment(variant: &WgradVariant) -> u32 {
    if variant.layout == ImageLayout::Nhwc { ALIGN_BYTES as u32 / variant.inputs.0.bytes() as u32 } else { 1 }
}

/// The most channels of x and of dy from a bundle's aligned start to its end.
fn spans(shape: &Shape, variant: &WgradVariant, bundle: u32) -> [u32; 2] {
    let alignment = alignment(variant);
    shape.group().map(|group| {
        let channels = group * bundle;
        let lead = alignment - gcd(channels as usize, alignment as usize) as u32;
        channels + if bundle < shape.groups { lead } else { 0 }
    })
}

/// The piece sizes up to `most` that divide `total` as evenly as possible, the largest first.
pub(super) fn even_sizes(total: u32, most: u32) -> impl Iterator<Item = u32> {
    let even = move |most: u32| (most > 0).then(|| total.div_ceil(total.div_ceil(most)));
    std::iter::successors(even(most), move |size| even(size - 1))
}

impl Cut {
    /// The cuts that are worth modelling.
    pub fn all(shape: &Shape, variant: &WgradVariant) -> Vec<Self> {
        let (slots, mut cuts) = (variant.tile.rows / SLOT_CHANNELS, Vec::new());
        let filling = (variant.tile.cols / shape.group()[1]).max(1);
        let mut bundles: Vec<_> = (0..8).map(|log| 1 << log).filter(|&bundle| bundle <= 2 * filling).collect();
        bundles.push(filling);
        bundles.iter_mut().for_each(|bundle| *bundle = shape.groups.min(*bundle));
        bundles.sort_unstable();
        bundles.dedup();
        for bundle in bundles {
            let sixteenths = spans(shape, variant, bundle)[0].div_ceil(SLOT_CHANNELS);
            for across in even_sizes(shape.filter[0], slots) {
                for down in even_sizes(shape.filter[1], slots / across) {
                    // x's lines in shared memory are a power of two long, so also try the sizes that fill one.
                    let sizes = even_sizes(sixteenths, slots / (across * down));
                    let (most, first) = (sizes.take(1).sum::<u32>(), cuts.len());
                    let lines = (0..=most.ilog2()).rev().map(|log| 1 << log).take(3);
                    for tap_slots in even_sizes(sixteenths, most).take(2).chain(lines) {
                        let cut = Self { bundle, taps: [across, down], tap_slots };
                        if !cuts[first..].contains(&cut) && cut.tiles(shape, variant).is_some() {
                            cuts.push(cut);
                        }
                    }
                }
            }
        }
        cuts
    }

    pub fn slots(&self) -> u32 {
        self.taps[0] * self.taps[1] * self.tap_slots
    }

    /// The number of tiles in a bundle along dy's channels, the taps in W and in H, and x's channels.
    fn counts(&self, shape: &Shape, variant: &WgradVariant) -> [u32; 4] {
        let [of_x, of_dy] = spans(shape, variant, self.bundle);
        let taps = |axis: usize| shape.filter[axis].div_ceil(self.taps[axis]);
        [of_dy.div_ceil(variant.tile.cols), taps(0), taps(1), of_x.div_ceil(self.tap_slots * SLOT_CHANNELS)]
    }

    /// The total number of tiles, or `None` if their slots exceed [`MAX_SLOTS`].
    pub fn tiles(&self, shape: &Shape, variant: &WgradVariant) -> Option<u32> {
        let tiles =
            self.counts(shape, variant).into_iter().try_fold(shape.groups.div_ceil(self.bundle), u32::checked_mul);
        tiles.filter(|&tiles| u64::from(tiles) * u64::from(self.slots()) <= MAX_SLOTS)
    }

    /// Converts the cut to the kernels' parameter. The cut must come from [`Self::all`].
    pub fn cuts(&self, shape: &Shape, variant: &WgradVariant) -> Cuts {
        Cuts {
            tiles: Divisor::new(self.tiles(shape, variant).expect("a cut with too many tiles is never weighed")),
            counts: self.counts(shape, variant).map(Divisor::new),
            taps: self.taps.map(Divisor::new),
            tap_slots: Divisor::new(self.tap_slots),
            slots: self.slots(),
            cols: variant.tile.cols,
            bundle: shape.group().map(|group| group * self.bundle),
            group: shape.group().map(Divisor::new),
            alignment: alignment(variant),
            channels: shape.channels[0],
            filter: shape.filter,
        }
    }
}
