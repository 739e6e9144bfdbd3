//! `conv_wgrad!`.

mod parse;

use proc_macro2::{TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::parse::{ParseStream, Parser};
use syn::{Ident, Result};

use self::parse::Variant;
use crate::family::{declare, element, precision};
use crate::pass::{BuildPass, Entry, Level, entry_point};

pub fn expand(input: TokenStream) -> TokenStream {
    declare(input, family, |name| implement(name, &[]))
}

fn family(name: &Ident, body: TokenTree) -> Result<TokenStream> {
    let variants = (|input: ParseStream<'_>| parse::variants(name, input)).parse2(body.into())?;
    let (pass, mut items, mut descriptors) = (BuildPass::current(), TokenStream::new(), Vec::new());
    for variant in &variants {
        let (declared_at, level) = (variant.tile.span, Level::of_tile(variant.tile.portable));
        if pass.compiles(&Entry { name: &variant.name, declared_at, level, arch: None }) {
            items.extend(entry(variant));
        }
        descriptors.extend(matches!(pass, BuildPass::Host(_)).then(|| descriptor(variant, &pass)));
    }
    items.extend(implement(name, &descriptors));
    Ok(items)
}

fn implement(name: &Ident, descriptors: &[TokenStream]) -> TokenStream {
    let (text, count) = (name.to_string(), descriptors.len());
    quote! {
        unsafe impl ::tilewright_dsl::WgradFamily for #name {
            const NAME: &'static str = #text;

            fn variants() -> &'static [::tilewright_dsl::descriptor::WgradVariant] {
                static VARIANTS: [::tilewright_dsl::descriptor::WgradVariant; #count] = [#(#descriptors),*];
                &VARIANTS
            }
        }
    }
}

fn descriptor(variant: &Variant, pass: &BuildPass) -> TokenStream {
    let (module, layout) = (quote!(::tilewright_dsl::descriptor), format_ident!("{}", variant.layout));
    let [inputs, mode] = precision(variant.inputs, variant.fast);
    let (name, tile, compiled) = (&variant.name, variant.tile.spec(), pass.compiled(&variant.name));
    quote!(#module::WgradVariant::new(#name, #inputs, #module::ImageLayout::#layout, #mode, #tile, #compiled))
}

fn entry(variant: &Variant) -> TokenStream {
    let (dsl, tile, layout) = (quote!(::tilewright_dsl), format_ident!("__Tile"), format_ident!("{}", variant.layout));
    let ([x, dy], promotes) = (variant.inputs.map(element), variant.promotes);
    let entry = entry_point(
        &variant.name,
        Some(quote!(#dsl::tile::Block<#tile>)),
        &[quote!(#dsl::engine::conv::Problem)],
        quote!(#dsl::engine::conv::wgrad::<#tile, #promotes, #x, #dy, #dsl::tile::conv::#layout>),
    );
    let tiling = variant.tile.implement_for(&tile);
    quote!(const _: () = { struct #tile; #tiling #entry };)
}
