//! What `gemm!` and `grouped_gemm!` accept, and how they name their variants.

use syn::Result;

use crate::arch::Arch;
use crate::family::{self, Grammar, is_fp8, is_quantized};
use crate::fields::parse_pair;
use crate::tile::{Microscaling, Tile};

/// The layouts of A and B.
pub type Layouts = [&'static str; 2];
pub type Variant = family::Variant<Layouts>;

pub const DENSE: Grammar<Layouts> = Grammar {
    list_keys: &["inputs", "layouts", "accumulation"],
    family_keys: &["tiles", "epilogue", "strip_epilogue", "reference"],
    tile_keys: &[
        "shape",
        "stages",
        "cluster",
        "consumers",
        "schedule",
        "arch",
        "scales",
        "depth",
        "scheduler",
        "split_k",
    ],
    input_types: &[
        "f32",
        "tf32",
        "f16",
        "bf16",
        "e4m3",
        "e5m2",
        "i8",
        "mxfp8",
        "mxfp8_e5m2",
        "mxfp4",
        "nvfp4",
        "q4_0",
        "q4_1",
        "q5_0",
        "q8_0",
        "q4_k",
        "q5_k",
        "q6_k",
    ],
    example_shape: "[128, 128]",
    example_layout: "(RowMajor, ColMajor)",
    parse_layout: |input| parse_pair(input, "a layout", &["RowMajor", "ColMajor"]),
    check_tile: |fields, braces, b| match fields.gather {
        Some(gather) if is_quantized(b) => gather.refuse("a tile for quantised weights cannot gather: remove `gather`"),
        _ if is_quantized(b) => fields.check_weights(braces, b),
        _ => fields.check(braces, Microscaling::of(b)),
    },
    check_variant,
    describe,
};

pub const GROUPED: Grammar<Layouts> = Grammar {
    list_keys: &["inputs", "layouts", "accumulation", "groups"],
    tile_keys: &[
        "shape",
        "stages",
        "cluster",
        "consumers",
        "schedule",
        "arch",
        "scales",
        "depth",
        "scheduler",
        "gather",
    ],
    ..DENSE
};

fn check_variant(variant: &Variant) -> Result<()> {
    let Variant { inputs, layout: layouts, fast, groups, tile, .. } = *variant;
    let ([a, _], Tile { rows, cols, .. }) = (inputs.value, tile);
    if let Some(format) = tile.weights.map(|weights| weights.format) {
        if layouts.value != ["RowMajor", "ColMajor"] || groups == Some("K") {
            return layouts
                .refuse(format!("blocks of {format} lie along K: use `(RowMajor, ColMajor)`, and no groups along K"));
        } else if !fast && tile.arch == Arch::Sm90a && !tile.has_room_for_partial_sums(rows) {
            return tile.refuse_unless_fast("the partial sums of a quantisation block");
        }
    }
    if tile.scales.is_some() && !is_fp8(a) {
        return inputs.refuse(format!("a tile with `scales` takes 8-bit inputs, not {a}: give it its own `inputs`"));
    }
    match (tile.gather, groups) {
        (Some("B"), Some("M")) => {
            return tile.refuse("groups along M gather only the rows of A: use `gather: A`".to_owned());
        }
        (Some(_), Some("K")) if !matches!(a, "f16" | "bf16") => {
            return inputs
                .refuse(format!("{a} is read with K contiguous, so it cannot be gathered along K: use f16 or bf16"));
        }
        (Some("B"), _) if cols % 64 != 0 => {
            return tile
                .refuse(format!("a gathered B is loaded 64 columns at a time: use a multiple of 64, not {cols}"));
        }
        _ => {}
    }
    if a == "f32" && !tile.arch.uses_mma_sync() {
        let instruction = if tile.arch == Arch::Sm90a { "wgmma" } else { "tcgen05" };
        return inputs.refuse(format!("{instruction} cannot multiply f32: give the tile `arch: sm_80`, or use `tf32`"));
    }
    if !matches!(a, "f16" | "bf16") && layouts.value != ["RowMajor", "ColMajor"] {
        return layouts.refuse(format!("tensor cores read {a} only with K contiguous: use `(RowMajor, ColMajor)`"));
    }
    if groups == Some("K") && matches!(a, "f16" | "bf16") && layouts.value != ["ColMajor", "RowMajor"] {
        return layouts.refuse(format!("groups along K read {a} with M or N contiguous: use `(ColMajor, RowMajor)`"));
    }
    if groups == Some("M") && layouts.value[0] != "RowMajor" {
        return layouts
            .refuse("a group along M may start at any row, so A must be `RowMajor`; wgrad takes `groups: [K]`");
    }
    if layouts.value[1] == "RowMajor" && tile.arch.uses_mma_sync() && cols % 64 != 0 {
        return tile.refuse(format!(
            "on {} a `RowMajor` B is loaded 64 columns at a time: use a multiple of 64, not {cols}",
            tile.arch
        ));
    }
    if variant.promotes() && tile.arch == Arch::Sm90a && tile.promotion_cols().is_none() {
        return tile.refuse_unless_fast("promoted accumulation");
    }
    Ok(())
}

fn describe(Variant { layout: layouts, groups, tile, .. }: &Variant) -> String {
    let Tile { rows, cols, stages, consumers, cluster: [m, n], .. } = *tile;
    let parts = [
        Some(layouts.value.map(|layout| layout[..1].to_lowercase()).concat()),
        groups.map(|axis| format!("g{}", axis.to_lowercase())),
        tile.scales.map(str::to_lowercase),
        tile.gather.map(|side| format!("gather{}", side.to_lowercase())),
        Some(format!("{rows}x{cols}_s{stages}")),
        tile.weights.map(|weights| format!("k{}", weights.depth)),
        (m * n > 1).then(|| format!("c{m}x{n}")),
        (consumers != Tile::default_consumers(if tile.weights.is_some() { cols } else { rows })
            && !tile.ping_pong
            && !tile.unified)
            .then(|| format!("w{consumers}")),
        tile.ping_pong.then(|| "pp".to_owned()),
        tile.unified.then(|| "u".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("_")
}
