//! A `gemm!` as written.

use proc_macro2::Span;
use syn::parse::ParseStream;
use syn::{Error, ExprClosure, Result, Token, Type};

use crate::family::{Pair, is_quantized, parse_accumulation, parse_inputs};
use crate::fields::{Located, parse_choice, parse_fields, parse_list, parse_pair};
use crate::tile::{self, Tile, TileFields};

/// The lists that a family gives, and that each of its tiles may replace.
#[derive(Default)]
pub struct Lists {
    pub inputs: Option<Vec<Pair>>,
    pub layouts: Option<Vec<Pair>>,
    pub accumulation: Option<Vec<Located<&'static str>>>,
    pub groups: Option<Vec<Located<&'static str>>>,
}

const LIST_KEYS: [&str; 4] = ["inputs", "layouts", "accumulation", "groups"];

/// The list keys that a family accepts. Only a grouped family has `groups`.
fn list_keys(is_grouped: bool) -> &'static [&'static str] {
    &LIST_KEYS[..LIST_KEYS.len() - usize::from(!is_grouped)]
}

impl Lists {
    fn parse_value(&mut self, key: &str, input: ParseStream<'_>) -> Result<()> {
        match key {
            "inputs" => self.inputs = Some(parse_inputs::<true>(input)?),
            "layouts" => {
                let layouts = |input: ParseStream<'_>| parse_pair(input, "a layout", &["RowMajor", "ColMajor"]);
                self.layouts = Some(parse_list(input, layouts)?);
            }
            "groups" => {
                let axis = |input: ParseStream<'_>| parse_choice(input, "an axis to group along", &["M", "K"]);
                self.groups = Some(parse_list(input, axis)?);
            }
            _ => self.accumulation = Some(parse_accumulation(input)?),
        }
        Ok(())
    }
}

pub struct TileEntry {
    fields: TileFields,
    braces: Span,
    pub lists: Lists,
}

impl TileEntry {
    fn parse<const IS_GROUPED: bool>(input: ParseStream<'_>) -> Result<Self> {
        let (mut fields, mut lists) = (TileFields::default(), Lists::default());
        let braces = parse_fields(
            input,
            &[&tile::KEYS[..], &["scales", "depth"], list_keys(IS_GROUPED)].concat(),
            |key, input| {
                if LIST_KEYS.contains(&key) { lists.parse_value(key, input) } else { fields.parse_value(key, input) }
            },
        )?;
        Ok(Self { fields, braces, lists })
    }

    /// Checks and builds the tile, for a B operand of type `b`.
    pub fn check(&self, b: &'static str) -> Result<Tile> {
        if is_quantized(b) { self.fields.check_weights(self.braces, b) } else { self.fields.check(self.braces) }
    }
}

pub enum Epilogue {
    Closure(ExprClosure),
    Type(Type),
}

#[derive(Default)]
pub struct Body {
    pub is_grouped: bool,
    pub lists: Lists,
    pub tiles: Vec<TileEntry>,
    pub epilogue: Option<Epilogue>,
    pub reference: Option<ExprClosure>,
}

impl Body {
    /// Parses a family's braces. Missing keys are reported at the span `name`.
    pub fn parse(input: ParseStream<'_>, name: Span, is_grouped: bool) -> Result<Self> {
        let mut body = Self { is_grouped, ..Self::default() };
        let entry = if is_grouped { TileEntry::parse::<true> } else { TileEntry::parse::<false> };
        parse_fields(input, &[list_keys(is_grouped), &["tiles", "epilogue", "reference"]].concat(), |key, input| {
            match key {
                "tiles" => body.tiles = parse_list(input, entry)?,
                "epilogue" if input.peek(Token![|]) => body.epilogue = Some(Epilogue::Closure(input.parse()?)),
                "epilogue" => body.epilogue = Some(Epilogue::Type(input.parse()?)),
                "reference" => body.reference = Some(input.parse()?),
                _ => body.lists.parse_value(key, input)?,
            }
            Ok(())
        })?;
        if body.tiles.is_empty() {
            return Err(Error::new(name, "a family needs tiles: add `tiles: [{ shape: [128, 128] }]`"));
        }
        Ok(body)
    }
}
