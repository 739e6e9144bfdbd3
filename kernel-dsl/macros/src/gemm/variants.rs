//! The combinations of a family's lists, each checked and named.

use std::collections::HashSet;

use heck::ToSnakeCase;
use syn::{Error, Ident, Result};

use super::parse::Body;
use crate::family::{Pair, check_pair, fast_or_not, is_fp8, missing_list};
use crate::tile::Tile;

pub struct Variant {
    pub name: String,
    pub inputs: [&'static str; 2],
    pub layouts: [&'static str; 2],
    pub fast: bool,
    /// The axis that is divided into groups, for a grouped GEMM.
    pub groups: Option<&'static str>,
    pub tile: Tile,
}

impl Variant {
    /// The types that the tensor cores multiply. Quantised weights are decoded to the type of A.
    pub fn multiplied(&self) -> [&'static str; 2] {
        [self.inputs[0], self.inputs[usize::from(self.tile.weights.is_none())]]
    }

    /// Whether the variant promotes its partial sums into `f32` registers, which only fp8 wgmmas need.
    pub fn promotes(&self) -> bool {
        is_fp8(self.inputs[0]) && !self.fast && !self.tile.portable
    }
}

pub fn list(family: &Ident, body: &Body) -> Result<Vec<Variant>> {
    let missing = |example: &str| missing_list(family, example);
    let (mut variants, mut names) = (Vec::new(), HashSet::new());
    for entry in &body.tiles {
        let (own, shared) = (&entry.lists, &body.lists);
        let inputs = own.inputs.as_ref().or(shared.inputs.as_ref()).ok_or_else(|| missing("inputs: [(bf16, bf16)]"))?;
        let layouts = own.layouts.as_ref().or(shared.layouts.as_ref());
        let layouts = layouts.ok_or_else(|| missing("layouts: [(RowMajor, ColMajor)]"))?;
        let modes = own.accumulation.as_ref().or(shared.accumulation.as_ref());
        let axes = match own.groups.as_ref().or(shared.groups.as_ref()) {
            Some(axes) => axes.iter().map(|axis| Some(axis.value)).collect(),
            None => vec![body.is_grouped.then_some("M")],
        };
        let pairs = || inputs.iter().flat_map(|types| layouts.iter().map(move |layouts| (types, layouts)));
        for (groups, (inputs, layouts)) in axes.into_iter().flat_map(|axis| pairs().map(move |pair| (axis, pair))) {
            check_pair(inputs)?;
            let tile = entry.check(inputs.value[1])?;
            for fast in fast_or_not(modes, inputs.value[1], tile.portable || tile.scales.is_some()) {
                let variant = combine(family, [inputs, layouts], fast, groups, tile)?;
                if !names.insert(variant.name.clone()) {
                    let message = format!("the variant `{}` is listed twice: remove one", variant.name);
                    return Err(Error::new(tile.span, message));
                }
                variants.push(variant);
            }
        }
    }
    Ok(variants)
}

fn combine(
    family: &Ident,
    [inputs, layouts]: [&Pair; 2],
    fast: bool,
    groups: Option<&'static str>,
    tile: Tile,
) -> Result<Variant> {
    let ([a, _], Tile { rows, cols, .. }) = (inputs.value, tile);
    if let Some(format) = tile.weights.map(|weights| weights.format) {
        if layouts.value != ["RowMajor", "ColMajor"] || groups == Some("K") {
            return layouts
                .refuse(format!("blocks of {format} lie along K: use `(RowMajor, ColMajor)`, and no groups along K"));
        } else if !fast && !tile.can_scale_blocks() {
            let message = format!(
                "a {rows}x{cols} tile leaves no registers for the partial sums of a quantisation block: use a smaller \
                 tile, or give this one `accumulation: [Fast]`"
            );
            return Err(Error::new(tile.span, message));
        }
    }
    if tile.scales.is_some() && !is_fp8(a) {
        return inputs.refuse(format!("a tile with `scales` takes 8-bit inputs, not {a}: give it its own `inputs`"));
    }
    if a == "f32" && !tile.portable {
        return inputs.refuse("wgmma cannot multiply f32: give the tile `arch: sm_80`, or use `tf32`");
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
    if layouts.value[1] == "RowMajor" && tile.portable && cols % 64 != 0 {
        let message =
            format!("on sm_80 a `RowMajor` B is loaded 64 columns at a time: use a multiple of 64, not {cols}");
        return Err(Error::new(tile.span, message));
    }
    let name = name(family, inputs.value, layouts.value, fast, groups, &tile);
    let variant = Variant { name, inputs: inputs.value, layouts: layouts.value, fast, groups, tile };
    if variant.promotes() && tile.promotion_cols().is_none() {
        let message = format!(
            "a {rows}x{cols} tile leaves no registers for promoted accumulation: use a smaller tile, or give this one \
             `accumulation: [Fast]`"
        );
        return Err(Error::new(tile.span, message));
    }
    Ok(variant)
}

/// The variant's name, such as `dense_e4m3_e5m2_rc_128x256_s4_c2x1_fast`.
fn name(
    family: &Ident,
    [a, b]: [&str; 2],
    layouts: [&str; 2],
    fast: bool,
    groups: Option<&str>,
    tile: &Tile,
) -> String {
    let Tile { rows, cols, stages, consumers, cluster: [m, n], .. } = *tile;
    let parts = [
        Some(family.to_string().to_snake_case()),
        Some(a.to_owned()),
        (a != b).then(|| b.to_owned()),
        Some(layouts.map(|layout| layout[..1].to_lowercase()).concat()),
        groups.map(|axis| format!("g{}", axis.to_lowercase())),
        tile.scales.map(str::to_lowercase),
        Some(format!("{rows}x{cols}_s{stages}")),
        tile.weights.map(|weights| format!("k{}", weights.depth)),
        (m * n > 1).then(|| format!("c{m}x{n}")),
        (consumers != Tile::default_consumers(if tile.weights.is_some() { cols } else { rows })
            && !tile.ping_pong
            && !tile.unified)
            .then(|| format!("w{consumers}")),
        tile.ping_pong.then(|| "pp".to_owned()),
        tile.unified.then(|| "u".to_owned()),
        tile.portable.then(|| "sm80".to_owned()),
        fast.then(|| "fast".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("_")
}
