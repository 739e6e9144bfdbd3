//! A tile for quantised weights. Its accumulator is transposed, so its columns obey the rules for other tiles' rows.

use proc_macro2::Span;
use syn::{Error, Result};

use super::shape::{Decoding, Tile, TileFields};
use crate::arch::Arch;

impl TileFields {
    pub fn check_weights(&self, braces: Span, format: &'static str) -> Result<Tile> {
        let shape = self.shape.ok_or_else(|| Error::new(braces, "a tile needs a shape: add `shape: [16, 128]`"))?;
        let [rows, cols] = shape.value;
        if !matches!(rows, 16 | 32 | 64 | 128 | 256) || !matches!(cols, 64 | 128 | 192 | 256) {
            return shape.refuse(format!(
                "a tile for {format} cannot be {rows}x{cols}, as its weights lie along wgmma's 64 rows: use 16, 32, 64, 128 \
                 or 256 rows, and 64, 128, 192 or 256 columns"
            ));
        }
        if let Some(key) = self.schedule.filter(|schedule| schedule.value != "Cooperative").or(self.scales) {
            return key.refuse(format!("a tile for {format} cannot be `{}`: remove it", key.value));
        }
        if let Some(cluster) = self.cluster.filter(|cluster| cluster.value[0] != 1 || rows / 8 < cluster.value[1]) {
            return cluster.refuse(format!("a cluster for {format} shares only A, in groups of 8 rows: use `[1, 2]`"));
        }
        if let Some(depth) = self.depth.filter(|depth| !matches!(depth.value, 64 | 128 | 256)) {
            return depth.refuse(format!("a stage cannot be {} deep: use 64, 128 or 256", depth.value));
        }
        let consumers = self.check_consumers(cols, "columns")?;
        let arch = self.ampere_or_hopper(&format!("a tile for {format}"))?;
        self.check_arch()?;
        let usual_depth = match rows {
            ..=32 if arch == Arch::Sm90a && format == "q4_0" => 256,
            ..=64 => 128,
            _ => 64,
        };
        let weights = Some(Decoding { format, depth: self.depth.map_or(usual_depth, |depth| depth.value) });
        let mut tile = Tile { rows, cols, consumers, arch, weights, ..Tile::placeholder(shape.span) };
        if tile.accumulator_registers() > tile.max_accumulator_registers().min(128) || (consumers == 3 && rows > 128) {
            return shape
                .refuse(format!("a {rows}x{cols} tile leaves no registers to decode {format}: use a smaller one"));
        }
        tile.stages = self.check_stages(&tile)?;
        tile.cluster = self.check_cluster(&tile)?;
        self.check_scheduling(tile)
    }
}
