//! `mma.sync.aligned.*.row.col`.

use std::sync::LazyLock;

use super::arithmetic::{Datapath, Generation};
use super::fast_path::{Column, DecodedA};
use super::{IntegerPath, LINE_BYTES, Line, Register, WARP_ROWS, double, fragment};
use crate::card::Card;
use crate::numeric::narrow::{Cvt, Format, Rounding};

/// The shape and types of an `mma.sync`. N is always 8, and on narrow floats M is 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mma {
    Narrow { k: u32, path: Datapath },
    Integer { m: u32, k: u32, path: IntegerPath },
    Double { m: u32, k: u32, rounding: Rounding },
}

impl Mma {
    /// How many 32-bit registers of A, of B, and of C or D each thread has; or why this form is not modelled.
    pub fn registers(&self) -> Result<[usize; 3], String> {
        let (m, k, bits, sum_bits) = match *self {
            Self::Narrow { k, path } => {
                path.check()?;
                let bits = 8 * path.a.bytes() as u32;
                let depths = [128 / bits, 256 / bits];
                if !depths.contains(&k) {
                    return Err(format!("K is {k}; for {:?} it must be one of {depths:?}", path.a));
                }
                (16, k, bits, 8 * path.accumulator.registers_per_group() as u32)
            }
            Self::Integer { m, k, path }
                if matches!((m, k.checked_mul(path.a.bits)), (8 | 16, Some(128)) | (16, Some(256))) =>
            {
                (m, k, path.a.bits, 32)
            }
            Self::Double { m, k, .. } if matches!((m, k), (8, 4) | (16, 4 | 8 | 16)) => (m, k, 64, 64),
            Self::Integer { m, k, .. } | Self::Double { m, k, .. } => {
                return Err(format!("these types have no shape m{m}n8k{k}"));
            }
        };
        Ok([m * k * bits, 8 * k * bits, 8 * m * sum_bits].map(|warp_bits| warp_bits as usize / (32 * 32)))
    }

    /// [`run`](Self::run), once for each step along K that `a` and `b` have the registers of.
    pub fn run_steps(&self, card: Card, a: &[Register], b: &[Register], d: &mut [Register]) {
        let [a_count, b_count, _] = self.registers().expect("the decoder has checked the form");
        a.chunks(a_count).zip(b.chunks(b_count)).for_each(|(a, b)| self.run(card, a, b, d));
    }

    /// Turns `d` from C into D. The slices have the lengths that [`registers`](Self::registers) gives.
    pub fn run(&self, card: Card, a: &[Register], b: &[Register], d: &mut [Register]) {
        match *self {
            Self::Narrow { path, .. } => {
                accumulate_narrow(path, card, &fragment::a_rows(a), &fragment::b_columns(b), d)
            }
            Self::Integer { path, .. } => path.accumulate(&fragment::a_rows(a), &fragment::b_columns(b), d),
            Self::Double { rounding, .. } => double::accumulate(rounding, a, b, d),
        }
    }
}

fn accumulate_narrow(path: Datapath, card: Card, a: &[Line; WARP_ROWS], b: &[Line; 8], d: &mut [Register]) {
    let mut columns = fragment::read_accumulators(path.accumulator, d);
    let generation = match card {
        Card::A100 | Card::Rtx4090 => Generation::Ampere,
        Card::H100 => Generation::Hopper,
        Card::B200 | Card::Rtx5090 => Generation::Blackwell,
    };
    if path.a.bytes() == 1 && matches!(card, Card::H100 | Card::B200) {
        accumulate_fp8(path, a, b, &mut columns);
    } else {
        DecodedA::new(path, generation, a, false).accumulate(b, &mut columns);
    }
    fragment::write_accumulators(path.accumulator, &columns, d);
}

/// The H100 and the B200 have no fp8 `mma.sync`. ptxas chains two f16 ones from zero, and adds C with an ordinary addition.
fn accumulate_fp8(path: Datapath, a: &[Line; WARP_ROWS], b: &[Line; 8], columns: &mut [Column; 8]) {
    let in_f16 = Datapath { a: Format::F16, b: Format::F16, ..path };
    let mut products = [[0.0; WARP_ROWS]; 8];
    for pair in 0..2 {
        let a = a.map(|row| pairs_as_f16(path.a, &row, pair));
        let b = b.map(|column| pairs_as_f16(path.b, &column, pair));
        DecodedA::new(in_f16, Generation::Hopper, &a, false).accumulate(&b, &mut products);
    }
    for (c, &product) in columns.as_flattened_mut().iter_mut().zip(products.as_flattened()) {
        *c = path.accumulator.nearest(f64::from(*c) + f64::from(product));
    }
}

/// Widens the first or the second pair of every four fp8 values.
fn pairs_as_f16(format: Format, line: &Line, pair: usize) -> Line {
    static E4M3_AS_F16: LazyLock<[u16; 256]> = LazyLock::new(|| {
        std::array::from_fn(|bits| Format::F16.narrow(Format::E4m3.widen(bits as u32), Cvt::default()) as u16)
    });
    let table = &*E4M3_AS_F16;
    let mut widened = [0; LINE_BYTES];
    for (k, element) in widened.as_chunks_mut().0.iter_mut().enumerate() {
        let bits = line[4 * (k / 2) + 2 * pair + k % 2];
        // e5m2 is the top byte of an f16.
        *element = if format == Format::E5m2 { [0, bits] } else { table[usize::from(bits)].to_le_bytes() };
    }
    widened
}
