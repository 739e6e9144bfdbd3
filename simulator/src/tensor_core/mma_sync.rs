//! `mma.sync.aligned.m16n8k*.row.col`, as it runs on Hopper.

use std::sync::LazyLock;

use super::arithmetic::{Accumulator, Datapath};
use super::slab::{Column, Slab};
use super::{LINE_BYTES, Line, Register, SLAB_ROWS, fragment};
use crate::narrow::{Cvt, Format};

/// What the text of an `mma.sync` fixes. The other methods may be called only once [`check`](Self::check) has passed.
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
            Format::E4m3 | Format::E5m2 => &[32],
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
        debug_assert_eq!([a.len(), b.len(), d.len()], self.registers());
        let (a, b) = (fragment::a_rows(a), fragment::b_columns(b));
        let mut columns = fragment::read_accumulators(self.accumulator, d);
        if self.a.bytes() == 1 {
            self.accumulate_fp8(&a, &b, &mut columns);
        } else {
            Slab::new(self.datapath(), &a, false).accumulate(&b, &mut columns);
        }
        fragment::write_accumulators(self.accumulator, &columns, d);
    }

    /// Hopper has no fp8 `mma.sync`. ptxas chains two f16 ones from zero, and adds C with an ordinary addition.
    fn accumulate_fp8(&self, a: &[Line; SLAB_ROWS], b: &[Line; 8], columns: &mut [Column; 8]) {
        let datapath = Datapath { a: Format::F16, b: Format::F16, accumulator: self.accumulator };
        let mut products = [[0.0; SLAB_ROWS]; 8];
        for pair in 0..2 {
            let a = a.map(|row| pairs_as_f16(self.a, &row, pair));
            let b = b.map(|column| pairs_as_f16(self.b, &column, pair));
            Slab::new(datapath, &a, false).accumulate(&b, &mut products);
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
