//! `conv_wgrad!`.

use proc_macro2::{TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::{Ident, Result};

use crate::arch::Arch;
use crate::family::{self, Grammar, declare, name_and_variants};
use crate::fields::parse_choice;
use crate::pass::BuildPass;
use crate::tile::Tile;

type Variant = family::Variant<&'static str>;

const WGRAD: Grammar<&str> = Grammar {
    list_keys: &["inputs", "layouts", "accumulation"],
    family_keys: &["tiles"],
    tile_keys: &["shape", "stages", "consumers", "arch"],
    input_types: &["f32", "tf32", "f16", "bf16", "e4m3", "e5m2"],
    example_shape: "[576, 64]",
    example_layout: "Nhwc",
    parse_layout: |input| parse_choice(input, "a layout that a kernel reads", &["Nhwc", "Chwn"]),
    check_tile: |fields, braces, _| fields.check_patches(braces),
    check_variant,
    describe,
};

fn check_variant(variant: &Variant) -> Result<()> {
    let Variant { inputs, layout, tile, .. } = variant;
    let x = inputs.value[0];
    if x.ends_with("32") && tile.arch != Arch::Sm80 {
        return inputs.refuse(format!("wgmma cannot transpose {x}: give the tile `arch: sm_80`"));
    }
    if x.ends_with("32") && layout.value != "Nhwc" {
        return layout.refuse(format!("{x} is read only with its channels last: use `Nhwc`"));
    }
    if variant.promotes() && !tile.has_room_for_partial_sums(tile.cols) {
        return tile.refuse_unless_fast("promoted accumulation");
    }
    Ok(())
}

fn describe(variant: &Variant) -> String {
    let Tile { rows, cols, stages, consumers, .. } = variant.tile;
    format!("{}_{rows}x{cols}_s{stages}_w{consumers}", variant.layout.value.to_lowercase())
}

pub fn expand(input: TokenStream) -> TokenStream {
    declare(input, family, |name| implement(name, &[]))
}

fn family(name: &Ident, body: TokenTree) -> Result<TokenStream> {
    let (variants, pass) = (WGRAD.parse(name, body)?.variants, BuildPass::current());
    let entries = variants.iter().filter(|variant| variant.is_compiled_in(&pass)).map(entry);
    let described = variants.iter().filter(|_| matches!(pass, BuildPass::Host(_)));
    let family = implement(name, &described.map(|variant| descriptor(variant, &pass)).collect::<Vec<_>>());
    Ok(quote!(#(#entries)* #family))
}

fn implement(name: &Ident, descriptors: &[TokenStream]) -> TokenStream {
    let items = name_and_variants(name, quote!(descriptor::WgradVariant), descriptors);
    quote!(unsafe impl ::tilewright_dsl::WgradFamily for #name { #items })
}

fn descriptor(variant: &Variant, pass: &BuildPass) -> TokenStream {
    let (module, layout) = (quote!(::tilewright_dsl::descriptor), format_ident!("{}", variant.layout.value));
    let [inputs, mode] = variant.precision();
    let (name, tile, compiled) = (&variant.name, variant.tile.spec(), pass.compiled(&variant.name));
    quote!(#module::WgradVariant::new(#name, #inputs, #module::ImageLayout::#layout, #mode, #tile, #compiled))
}

fn entry(variant: &Variant) -> TokenStream {
    let (dsl, layout) = (quote!(::tilewright_dsl), format_ident!("{}", variant.layout.value));
    let ([x, dy], promotes) = (variant.elements(), variant.promotes());
    let kernel = quote!(#dsl::engine::conv::wgrad::<__Tile, #promotes, #x, #dy, #dsl::tile::conv::#layout>);
    variant.entry_point(&[quote!(#dsl::engine::conv::Problem)], kernel)
}
