//! `wmma.load` and `wmma.store`.

use crate::check::findings::Cause;
use crate::finding::{Outcome, fault};
use crate::machine::turn::Turn;
use crate::memory::space::Pointer;
use crate::memory::word;
use crate::program::{Address, Fragment};

/// The widest access that ptxas makes for a fragment. The PTX ISA asks that each row be aligned to a lane's share.
const MAX_ALIGNMENT_BYTES: usize = 16;

impl Turn<'_, '_> {
    /// The address of the `unit`th piece of a lane's register. A piece is an element, or a byte of smaller elements.
    fn piece(&self, fragment: &Fragment, register: usize, lane: usize, unit: usize) -> Outcome<Pointer> {
        let Fragment { shape, role, bits, is_row_major, address, stride, .. } = *fragment;
        let [row, column] = shape.place(role, bits, register, lane, unit * (8 / bits).max(1));
        let [major, minor] = if is_row_major { [row, column] } else { [column, row] }.map(|it| it as u64);
        let bytes = (major * u64::from(self.value(stride, lane) as u32) + minor) * bits as u64 / 8;
        self.pointer(Address { offset: address.offset.wrapping_add(bytes), ..address }, lane, 1)
    }

    pub fn transfer_fragment(&mut self, fragment: &Fragment) -> Outcome {
        let Fragment { shape, role, bits, address, stride, ref results, ref values, .. } = *fragment;
        let (size, distinct) = (bits.div_ceil(8), shape.registers(role, bits));
        let alignment = (distinct * size.max(4)).min(MAX_ALIGNMENT_BYTES);
        self.pointer(address, 0, alignment)?;
        self.uniform(address.base, "a wmma different addresses")?;
        let stride_bits = self.uniform(stride, "a wmma different strides")? as u32 as usize * bits;
        if !stride_bits.is_multiple_of(8 * alignment) {
            fault!(Misaligned, "a wmma's stride is {} bytes, which is not a multiple of {alignment}", stride_bits / 8);
        }
        for (register, lane) in (0..distinct).flat_map(|register| (0..32).map(move |lane| (register, lane))) {
            let (mut bytes, mut causes) = ([0; 8], [Cause::NONE; 8]);
            for (unit, offset) in (0..size.max(4)).step_by(size).enumerate() {
                let (ptr, piece) = (self.piece(fragment, register, lane, unit)?, offset..offset + size);
                if let Some(&value) = values.get(register) {
                    self.on_values(&[value], lane, size.max(4));
                    self.warp.checker.taint.in_transit =
                        self.take_in_transit().get(piece.clone()).unwrap_or_default().to_vec();
                    self.store(ptr, lane, &self.value(value, lane).to_le_bytes()[piece])?;
                } else {
                    self.load(ptr, lane, &mut bytes[piece.clone()])?;
                    causes[piece].iter_mut().zip(self.take_in_transit()).for_each(|(to, cause)| *to = cause);
                }
            }
            for &result in results.iter().skip(register).step_by(distinct) {
                self.warp.registers.set(result, lane, word(&bytes));
                self.on_fragment_load(result, lane, &causes);
            }
        }
        // ptxas chooses the accesses that a wmma becomes, so their bank conflicts are unknown.
        self.grid.banks.lanes = 0;
        Ok(())
    }
}
