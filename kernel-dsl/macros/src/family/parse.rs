//! A family as written, and the checked combinations of its lists.

use heck::ToSnakeCase;
use proc_macro2::{Span, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{Error, ExprClosure, Ident, Result, Token, Type};

use super::variant::{Pair, Variant, check_pair, is_fp8, is_own_format, is_quantized};
use crate::arch::Arch;
use crate::fields::{Located, parse_choice, parse_fields, parse_list, parse_pair};
use crate::tile::{Tile, TileFields};

/// What one kind of family accepts.
pub struct Grammar<Layout> {
    /// The lists that a family gives, and that each of its tiles may replace.
    pub list_keys: &'static [&'static str],
    /// A family's other keys.
    pub family_keys: &'static [&'static str],
    /// A tile's other keys.
    pub tile_keys: &'static [&'static str],
    pub input_types: &'static [&'static str],
    pub example_shape: &'static str,
    pub example_layout: &'static str,
    pub parse_layout: fn(ParseStream<'_>) -> Result<Located<Layout>>,
    /// Checks and builds a tile, given the span of its braces and the type of its B operand.
    pub check_tile: fn(&TileFields, Span, &'static str) -> Result<Tile>,
    pub check_variant: fn(&Variant<Layout>) -> Result<()>,
    /// The words of a variant's name that give its layout and its tile.
    pub describe: fn(&Variant<Layout>) -> String,
}

/// The values of the list keys. A list that was not given is empty.
#[derive(Default)]
struct Lists<Layout> {
    inputs: Vec<Pair>,
    layouts: Vec<Located<Layout>>,
    accumulation: Vec<Located<&'static str>>,
    groups: Vec<Located<&'static str>>,
}

struct TileEntry<Layout> {
    fields: TileFields,
    braces: Span,
    lists: Lists<Layout>,
}

pub enum Epilogue {
    Closure(ExprClosure),
    Type(Type),
    Strips(ExprClosure),
}

/// A family that has passed its checks.
#[derive(Default)]
pub struct Family<Layout> {
    pub variants: Vec<Variant<Layout>>,
    pub epilogue: Option<Epilogue>,
    pub reference: Option<ExprClosure>,
}

impl<Layout: Copy + Default> Grammar<Layout> {
    /// Parses and checks the braces of the family `name`.
    pub fn parse(&self, name: &Ident, body: TokenTree) -> Result<Family<Layout>> {
        let (mut family, mut shared, mut tiles) = (Family::default(), Lists::default(), Vec::new());
        let field = |key: &str, input: ParseStream<'_>| {
            match key {
                "tiles" => tiles = parse_list(input, |input| self.parse_tile(input))?,
                "epilogue" | "strip_epilogue" if family.epilogue.is_some() => {
                    return Err(input.error("a family has either an `epilogue` or a `strip_epilogue`"));
                }
                "strip_epilogue" => family.epilogue = Some(Epilogue::Strips(input.parse()?)),
                "epilogue" if input.peek(Token![|]) => family.epilogue = Some(Epilogue::Closure(input.parse()?)),
                "epilogue" => family.epilogue = Some(Epilogue::Type(input.parse()?)),
                "reference" => family.reference = Some(input.parse()?),
                _ => self.parse_list(&mut shared, key, input)?,
            }
            Ok(())
        };
        let keys = [self.list_keys, self.family_keys].concat();
        (|input: ParseStream<'_>| parse_fields(input, &keys, field)).parse2(body.into())?;
        if tiles.is_empty() {
            let message = format!("a family needs tiles: add `tiles: [{{ shape: {} }}]`", self.example_shape);
            return Err(Error::new(name.span(), message));
        }
        for entry in &tiles {
            self.add_variants(name, entry, &shared, &mut family.variants)?;
        }
        Ok(family)
    }

    fn parse_tile(&self, input: ParseStream<'_>) -> Result<TileEntry<Layout>> {
        let (mut fields, mut lists) = (TileFields::default(), Lists::default());
        let braces = parse_fields(input, &[self.tile_keys, self.list_keys].concat(), |key, input| {
            if self.tile_keys.contains(&key) {
                fields.parse_value(key, input)
            } else {
                self.parse_list(&mut lists, key, input)
            }
        })?;
        Ok(TileEntry { fields, braces, lists })
    }

    /// The name of the author's own weight format, if the next pair of inputs ends with one.
    fn own_format(&self, input: ParseStream<'_>) -> Option<&'static str> {
        let TokenTree::Group(pair) = input.fork().parse().ok()? else { return None };
        let name = pair.stream().into_iter().last()?.to_string();
        (is_own_format(&name) && self.input_types.iter().any(|it| is_quantized(it))).then(|| &*name.leak())
    }

    fn parse_list(&self, lists: &mut Lists<Layout>, key: &str, input: ParseStream<'_>) -> Result<()> {
        let types = |input: ParseStream<'_>| {
            let allowed: Vec<_> = self.input_types.iter().copied().chain(self.own_format(input)).collect();
            parse_pair(input, "a type that a family multiplies", &allowed)
        };
        let choices = |what, allowed| parse_list(input, |input| parse_choice(input, what, allowed));
        match key {
            "inputs" => lists.inputs = parse_list(input, types)?,
            "layouts" => lists.layouts = parse_list(input, self.parse_layout)?,
            "groups" => lists.groups = choices("an axis to group along", &["M", "K"])?,
            _ => lists.accumulation = choices("a way to accumulate", &["Promoted", "Fast"])?,
        }
        Ok(())
    }

    /// Adds a variant for each combination of a tile's lists.
    fn add_variants(
        &self,
        family: &Ident,
        TileEntry { fields, braces, lists: own }: &TileEntry<Layout>,
        shared: &Lists<Layout>,
        variants: &mut Vec<Variant<Layout>>,
    ) -> Result<()> {
        let missing = |list: &str| Error::new(family.span(), format!("this family lacks a list: add `{list}`"));
        let inputs = first_given(&own.inputs, &shared.inputs).ok_or_else(|| missing("inputs: [(bf16, bf16)]"))?;
        let layouts = first_given(&own.layouts, &shared.layouts)
            .ok_or_else(|| missing(&format!("layouts: [{}]", self.example_layout)))?;
        let modes = first_given(&own.accumulation, &shared.accumulation);
        let axes = match first_given(&own.groups, &shared.groups) {
            Some(axes) => axes.iter().map(|axis| Some(axis.value)).collect(),
            None => vec![self.list_keys.contains(&"groups").then_some("M")],
        };
        let pairs = || inputs.iter().flat_map(|&types| layouts.iter().map(move |&layout| (types, layout)));
        for (groups, (inputs, layout)) in axes.into_iter().flat_map(|axis| pairs().map(move |pair| (axis, pair))) {
            check_pair(&inputs)?;
            let b = inputs.value[1];
            let tile = (self.check_tile)(fields, *braces, b)?;
            // Only fp8 or quantised inputs on Ada and Hopper have a choice of accumulation, and only without block scales.
            let modes =
                modes.filter(|_| (is_fp8(b) || is_quantized(b)) && tile.arch.truncates_fp8() && tile.scales.is_none());
            for fast in modes.map_or(vec![false], |modes| modes.iter().map(|mode| mode.value == "Fast").collect()) {
                let mut variant = Variant { name: String::new(), inputs, layout, fast, groups, tile };
                (self.check_variant)(&variant)?;
                variant.name = self.name(family, &variant);
                if variants.iter().any(|other| other.name == variant.name) {
                    return tile.refuse(format!("the variant `{}` is listed twice: remove one", variant.name));
                }
                variants.push(variant);
            }
        }
        Ok(())
    }

    /// A variant's name, such as `dense_e4m3_e5m2_rc_128x256_s4_c2x1_fast`.
    fn name(&self, family: &Ident, variant: &Variant<Layout>) -> String {
        let [a, b] = variant.inputs.value;
        let types = if a == b { a.to_owned() } else { format!("{a}_{}", b.to_lowercase()) };
        let arch = match variant.tile.arch {
            Arch::Sm90a => String::new(),
            other => format!("_{}", other.name().replace('_', "")),
        };
        let mode = if variant.fast { "_fast" } else { "" };
        format!("{}_{types}_{}{arch}{mode}", family.to_string().to_snake_case(), (self.describe)(variant))
    }
}

fn first_given<'a, T>(own: &'a [T], shared: &'a [T]) -> Option<&'a [T]> {
    [own, shared].into_iter().find(|list| !list.is_empty())
}
