//! `mma.sync.aligned.*.row.col`, as it runs on Hopper.

use std::sync::LazyLock;

use super::arithmetic::{Accumulator, Datapath};
use super::fast_path::{Column, DecodedA};
use super::{IntegerPath, LINE_BYTES, Line, Register, WARP_ROWS, double, fragment};
use crate::numeric::narrow::{Cvt, Format, Rounding};

/// The shape and types of an `mma.sync`. N is always 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mma {
    Narrow(MmaSync),
    Integer { m: u32, k: u32, path: IntegerPath },
    Double { m: u32, k: u32, rounding: Rounding },
}

impl Mma {
    /// How many 32-bit registers of A, of B, and of C or D each thread has; or why this form is not modelled.
    pub fn registers(&self) -> Result<[usize; 3], String> {
        let (m, k, bits, sum_bits) = match *self {
            Self::Narrow(form) => return form.check().map(|()| form.registers()),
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

    /// Turns `d` from C into D. The slices have the lengths that [`registers`](Self::registers) gives.
    pub fn run(&self, a: &[Register], b: &[Register], d: &mut [Register]) {
        match *self {
            Self::Narrow(form) => form.run(a, b, d),
            Self::Integer { path, .. } => path.accumulate(&fragment::a_rows(a), &fragment::b_columns(b), d),
            Self::Double { rounding, .. } => double::accumulate(rounding, a, b, d),
        }
    }
}

/// An m16n8 form on narrow floats. The other methods may be called only once [`check`](Self::check) has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MmaSync {
    pub k: u32,
    pub a: Format,
    pub b: Format,
    /// The type of both C and D.
    pub accumulator: Accumulator,
}

impl MmaSync {
    /// Says why this form is not modelled, if it is not.
    pub fn check(&self) -> Result<(), String> {
        self.datapath().check()?;
        let Self { k, a, .. } = *self;
        let depths: &[u32] = match a {
            Format::Tf32 => &[4, 8],
            Format::F16 | Format::Bf16 => &[8, 16],
            Format::E4m3 | Format::E5m2 => &[16, 32],
        };
        if depths.contains(&k) { Ok(()) } else { Err(format!("K is {k}; for {a:?} it must be one of {depths:?}")) }
    }

    /// How many registers of A, of B, and of C or D each thread has.
    pub fn registers(&self) -> [usize; 3] {
        let halves = self.k as usize * self.a.bytes() / 16;
        [2 * halves, halves, self.accumulator.registers_per_group()]
    }

    /// Turns `d` from C into D. The slices have the lengths that [`registers`](Self::registers) gives.
    pub fn run(&self, a: &[Register], b: &[Register], d: &mut [Register]) {
        assert_eq!([a.len(), b.len(), d.len()], self.registers());
        let (a, b) = (fragment::a_rows(a), fragment::b_columns(b));
        let mut columns = fragment::read_accumulators(self.accumulator, d);
        if self.a.bytes() == 1 {
            self.accumulate_fp8(&a, &b, &mut columns);
        } else {
            DecodedA::new(self.datapath(), &a, false).accumulate(&b, &mut columns);
        }
        fragment::write_accumulators(self.accumulator, &columns, d);
    }

    /// Hopper has no fp8 `mma.sync`. ptxas chains two f16 ones from zero, and adds C with an ordinary addition.
    fn accumulate_fp8(&self, a: &[Line; WARP_ROWS], b: &[Line; 8], columns: &mut [Column; 8]) {
        let datapath = Datapath { a: Format::F16, b: Format::F16, accumulator: self.accumulator };
        let mut products = [[0.0; WARP_ROWS]; 8];
        for pair in 0..2 {
            let a = a.map(|row| pairs_as_f16(self.a, &row, pair));
            let b = b.map(|column| pairs_as_f16(self.b, &column, pair));
            DecodedA::new(datapath, &a, false).accumulate(&b, &mut products);
        }
        for (c, &product) in columns.as_flattened_mut().iter_mut().zip(products.as_flattened()) {
            *c = self.accumulator.nearest(f64::from(*c) + f64::from(product));
        }
    }

    fn datapath(&self) -> Datapath {
        Datapath { a: self.a, b: self.b, accumulator: self.accumulator }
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
