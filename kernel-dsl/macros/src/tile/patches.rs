//! The check of a convolution's tile, whose stages hold patches of pixels and not the tile's own rows.

use proc_macro2::Span;
use syn::{Error, Result};

use super::shape::{STAGE_ALIGN_BYTES, Tile, TileFields};
use crate::arch::Arch;

const MAX_ROWS: u32 = 1024;

impl TileFields {
    pub fn check_patches(&self, braces: Span) -> Result<Tile> {
        let shape = self.shape.ok_or_else(|| Error::new(braces, "a tile needs a shape: add `shape: [576, 64]`"))?;
        let arch = self.ampere_or_hopper("a convolution's tile")?;
        let ([rows, cols], portable) = (shape.value, arch == Arch::Sm80);
        if !(64..=MAX_ROWS).contains(&rows) || rows % 64 != 0 {
            return shape.refuse(format!("a tile cannot have {rows} rows: use a multiple of 64, up to {MAX_ROWS}"));
        }
        if !matches!(cols, 32 | 64 | 128) {
            return shape.refuse(format!("a tile cannot have {cols} columns: use 32, 64 or 128"));
        }
        // On `sm_80`, warps lie two abreast in a tile of 64 or more columns.
        let shares = |consumers: u32| rows % (consumers * if portable && cols >= 64 { 32 } else { 64 }) == 0;
        let usual = (1..=if portable { 2 } else { 3 }).rev().find(|&consumers| shares(consumers)).unwrap_or(1);
        if let Some(given) = self.consumers.filter(|given| !(1..=3).contains(&given.value) || !shares(given.value)) {
            return given.refuse(format!("{} consumers cannot share {rows} rows evenly: use {usual}", given.value));
        }
        if let Some(stages) = self.stages.filter(|stages| !(2..=8).contains(&stages.value)) {
            return stages.refuse(format!("a ring cannot have {} stages: use 2 to 8", stages.value));
        }
        let stages = self.stages.map_or(if portable { 3 } else { 4 }, |stages| stages.value);
        // One period of the swizzle is left for the barriers.
        let room = arch.shared_bytes() - STAGE_ALIGN_BYTES;
        let tile = Tile {
            rows,
            cols,
            stages,
            consumers: self.consumers.map_or(usual, |consumers| consumers.value),
            arch,
            patch_bytes: Some(room / stages / STAGE_ALIGN_BYTES * STAGE_ALIGN_BYTES),
            ..Tile::placeholder(shape.span)
        };
        tile.check_registers("use fewer rows or columns")?;
        Ok(tile)
    }
}
