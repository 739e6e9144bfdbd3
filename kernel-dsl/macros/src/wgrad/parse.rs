//! A `conv_wgrad!` as written, and the checked combinations of its lists.

use heck::ToSnakeCase;
use syn::parse::ParseStream;
use syn::{Error, Ident, Result};

use crate::family::{Pair, check_pair, fast_or_not, is_fp8, missing_list, parse_accumulation, parse_inputs};
use crate::fields::{Located, parse_choice, parse_fields, parse_list};
use crate::tile::{PATCH_KEYS, Tile, TileFields};

const LIST_KEYS: [&str; 3] = ["inputs", "layouts", "accumulation"];

/// The lists that a family gives, and that each of its tiles may replace.
#[derive(Default)]
struct Lists {
    inputs: Option<Vec<Pair>>,
    layouts: Option<Vec<Located<&'static str>>>,
    accumulation: Option<Vec<Located<&'static str>>>,
}

impl Lists {
    fn parse_value(&mut self, key: &str, input: ParseStream<'_>) -> Result<()> {
        let layout = |input: ParseStream<'_>| parse_choice(input, "a layout that a kernel reads", &["Nhwc", "Chwn"]);
        match key {
            "inputs" => self.inputs = Some(parse_inputs::<false>(input)?),
            "layouts" => self.layouts = Some(parse_list(input, layout)?),
            _ => self.accumulation = Some(parse_accumulation(input)?),
        }
        Ok(())
    }
}

fn parse_tile(input: ParseStream<'_>) -> Result<(Tile, Lists)> {
    let (mut fields, mut lists) = (TileFields::default(), Lists::default());
    let braces = parse_fields(input, &[&PATCH_KEYS[..], &LIST_KEYS].concat(), |key, input| {
        if LIST_KEYS.contains(&key) { lists.parse_value(key, input) } else { fields.parse_value(key, input) }
    })?;
    Ok((fields.check_patches(braces)?, lists))
}

pub struct Variant {
    pub name: String,
    pub inputs: [&'static str; 2],
    pub layout: &'static str,
    pub fast: bool,
    pub promotes: bool,
    pub tile: Tile,
}

pub fn variants(family: &Ident, input: ParseStream<'_>) -> Result<Vec<Variant>> {
    let (mut shared, mut tiles, mut variants) = (Lists::default(), Vec::new(), Vec::<Variant>::new());
    parse_fields(input, &[&LIST_KEYS[..], &["tiles"]].concat(), |key, input| match key {
        "tiles" => parse_list(input, parse_tile).map(|list| tiles = list),
        _ => shared.parse_value(key, input),
    })?;
    if tiles.is_empty() {
        return Err(Error::new(family.span(), "a family needs tiles: add `tiles: [{ shape: [576, 64] }]`"));
    }
    for (tile, own) in &tiles {
        let inputs = own.inputs.as_ref().or(shared.inputs.as_ref());
        let inputs = inputs.ok_or_else(|| missing_list(family, "inputs: [(bf16, bf16)]"))?;
        let layouts = own.layouts.as_ref().or(shared.layouts.as_ref());
        let layouts = layouts.ok_or_else(|| missing_list(family, "layouts: [Nhwc]"))?;
        let modes = own.accumulation.as_ref().or(shared.accumulation.as_ref());
        for (inputs, layout) in inputs.iter().flat_map(|inputs| layouts.iter().map(move |layout| (inputs, layout))) {
            for fast in fast_or_not(modes, inputs.value[0], tile.portable) {
                let variant = combine(family, inputs, layout, fast, *tile)?;
                if variants.iter().any(|other| other.name == variant.name) {
                    let message = format!("the variant `{}` is listed twice: remove one", variant.name);
                    return Err(Error::new(tile.span, message));
                }
                variants.push(variant);
            }
        }
    }
    Ok(variants)
}

fn combine(family: &Ident, inputs: &Pair, layout: &Located<&'static str>, fast: bool, tile: Tile) -> Result<Variant> {
    let ([x, dy], Tile { rows, cols, stages, consumers, portable, .. }) = (inputs.value, tile);
    check_pair(inputs)?;
    if x.ends_with("32") && !portable {
        return inputs.refuse(format!("wgmma cannot transpose {x}: give the tile `arch: sm_80`"));
    }
    if x.ends_with("32") && layout.value != "Nhwc" {
        return layout.refuse(format!("{x} is read only with its channels last: use `Nhwc`"));
    }
    let is_narrow = is_fp8(x) && !portable;
    if is_narrow && !fast && tile.accumulator_registers() + cols / 2 > tile.max_accumulator_registers() {
        let message = format!(
            "a {rows}x{cols} tile leaves no registers for promoted accumulation: use a smaller tile, or give this one \
             `accumulation: [Fast]`"
        );
        return Err(Error::new(tile.span, message));
    }
    let parts = [
        Some(family.to_string().to_snake_case()),
        Some(x.to_owned()),
        (x != dy).then(|| dy.to_owned()),
        Some(format!("{}_{rows}x{cols}_s{stages}_w{consumers}", layout.value.to_lowercase())),
        portable.then(|| "sm80".to_owned()),
        fast.then(|| "fast".to_owned()),
    ];
    let name = parts.into_iter().flatten().collect::<Vec<_>>().join("_");
    Ok(Variant { name, inputs: inputs.value, layout: layout.value, fast, promotes: is_narrow && !fast, tile })
}
