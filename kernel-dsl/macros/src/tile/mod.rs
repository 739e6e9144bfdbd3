//! `tile!`.

mod blackwell;
mod microscaling;
mod patches;
mod scheduling;
mod shape;
mod weights;

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::parse::{ParseStream, Parser};
use syn::{Ident, Result, Token};

pub use self::microscaling::Microscaling;
use self::shape::Decoding;
pub use self::shape::{Tile, TileFields};
use crate::fields::{declare_types, parse_fields};

const KEYS: [&str; 7] = ["shape", "stages", "cluster", "consumers", "schedule", "arch", "gather"];

pub fn expand(input: TokenStream) -> TokenStream {
    declare_types(input, declaration)
}

/// Parses the `= { .. };` after a tile's name.
fn declaration(name: &Ident, input: ParseStream<'_>) -> Result<TokenStream> {
    input.parse::<Token![=]>()?;
    let body: proc_macro2::TokenTree = input.parse()?;
    input.parse::<Option<Token![;]>>()?;

    let checked = |input: ParseStream<'_>| {
        let mut fields = TileFields::default();
        let braces = parse_fields(input, &KEYS, |key, input| fields.parse_value(key, input))?;
        // A tile-level kernel has its own producer loop, for which a unified tile has no threads.
        if let Some(schedule) = fields.schedule_if("Unified") {
            return schedule.refuse("`Unified` works only in a family: remove `schedule`, or use `gemm!`");
        }
        fields.ampere_or_hopper("the tile of a `#[kernel]`")?;
        fields.check(braces, None)
    };
    let (tile, error) = match checked.parse2(body.into()) {
        Ok(tile) => (tile, None),
        Err(error) => (Tile::placeholder(Span::call_site()), Some(error.into_compile_error())),
    };
    let tiling = tile.implement_for(name);
    Ok(quote!(#tiling #error))
}

impl Tile {
    pub fn spec(&self) -> TokenStream {
        let Self { rows, cols, stages, consumers, cluster: [m, n], ping_pong, unified, .. } = self;
        let Self { is_dynamic, splits_in_cluster, arch, .. } = self;
        let module = quote!(::tilewright_dsl::descriptor);
        let (buffers, stage_bytes) = (self.buffers(), self.stage_bytes());
        let supports_pacing = self.weights.is_none() && self.patch_bytes.is_none() && self.gather.is_none();
        let gather = self.gather.map(|side| format_ident!("{side}")).into_iter();
        let scales = self.scales.or(self.microscaling.map(|it| it.block));
        let scales = scales.map(|block| format_ident!("{block}")).into_iter();
        let depth = self.microscaling.map(|it| it.depth).into_iter();
        let weights = self.weights.map(|Decoding { format, depth }| {
            let format = if format.starts_with('q') {
                let constant = format_ident!("{}", format.to_uppercase());
                quote!(#module::WeightFormat::#constant)
            } else {
                Ident::new(format, self.span).into_token_stream()
            };
            quote!((tile.weights, tile.depth) = (Some(#format), #depth);)
        });
        quote!({
            let mut tile = #module::TileSpec::BLANK;
            (tile.rows, tile.cols, tile.cluster, tile.arch) = (#rows, #cols, [#m, #n], #arch);
            (tile.consumers, tile.ping_pong, tile.unified) = (#consumers, #ping_pong, #unified);
            (tile.stages, tile.patch_bytes, tile.buffers) = (#stages, #stage_bytes, #buffers);
            (tile.supports_pacing, tile.is_dynamic) = (#supports_pacing, #is_dynamic);
            tile.splits_in_cluster = #splits_in_cluster;
            #(tile.scales = Some(#module::ScaleBlock::#scales);)*
            #(tile.gather = Some(#module::Side::#gather);)*
            #(tile.depth = #depth;)*
            #weights
            tile
        })
    }

    pub fn implement_for(&self, name: &Ident) -> TokenStream {
        let (spec, sums) = (self.spec(), self.accumulator_registers() as usize);
        let cols = if self.weights.is_some() { self.rows } else { self.cols };
        let (narrow, promotes) = (self.promotion_cols().unwrap_or(cols), usize::from(self.promotion_cols().is_some()));
        let layout = match self.weights {
            Some(_) => quote!(transposed),
            None if self.arch.uses_mma_sync() || self.patch_bytes.is_some() => quote!(interleaved),
            None => quote!(stacked),
        };
        quote! {
            unsafe impl ::tilewright_dsl::tile::Tiling for #name {
                const SPEC: ::tilewright_dsl::descriptor::TileSpec = #spec;
                type Sums = [f32; #sums];
                type Wide = ::tilewright_dsl::instruction::wgmma::Columns<#cols>;
                type Narrow = ::tilewright_dsl::instruction::wgmma::Columns<#narrow>;
                type Promotion = [(); #promotes];
                const LAYOUT: ::tilewright_dsl::tile::AccumulatorLayout =
                    ::tilewright_dsl::tile::AccumulatorLayout::#layout(Self::SPEC);
            }
        }
    }
}
