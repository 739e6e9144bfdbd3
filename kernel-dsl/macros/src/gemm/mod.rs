//! `gemm!` and `grouped_gemm!`.

mod epilogue;
mod grammar;
mod strips;

use proc_macro2::{TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::{Ident, Result};

pub use self::epilogue::untyped;
use self::grammar::{DENSE, GROUPED, Variant};
use crate::arch::Arch;
use crate::family::{Epilogue, declare, is_fp8, name_and_variants};
use crate::pass::BuildPass;

pub fn expand(input: TokenStream, is_grouped: bool) -> TokenStream {
    let stub = |name: &Ident| implement(name, quote!(()), quote!(), &[]);
    declare(input, |name, body| family(name, body, is_grouped), stub)
}

fn family(name: &Ident, body: TokenTree, is_grouped: bool) -> Result<TokenStream> {
    let body = if is_grouped { GROUPED } else { DENSE }.parse(name, body)?;
    let epilogue::Expanded { implementor, mut items, given, host } = match &body.epilogue {
        Some(Epilogue::Strips(closure)) => strips::expand(name, closure, &body)?,
        _ => epilogue::expand(name, &body)?,
    };
    let arguments = quote!(<#implementor as ::tilewright_dsl::epilogue::Epilogue>::Arguments);

    let pass = BuildPass::current();
    let compiled = body.variants.iter().filter(|variant| variant.is_compiled_in(&pass));
    items.extend(compiled.map(|variant| entry(variant, &implementor, &arguments)));
    items.extend(match pass {
        BuildPass::Host(_) => {
            let descriptors: Vec<_> = body.variants.iter().map(|variant| descriptor(variant, &pass)).collect();
            implement(name, given, host, &descriptors)
        }
        _ => implement(name, given, quote!(), &[]),
    });
    Ok(items)
}

fn implement(name: &Ident, arguments: TokenStream, constants: TokenStream, descriptors: &[TokenStream]) -> TokenStream {
    let items = name_and_variants(name, quote!(descriptor::GemmVariant), descriptors);
    quote! {
        unsafe impl ::tilewright_dsl::GemmFamily for #name {
            type Arguments = #arguments;
            #constants
            #items
        }
    }
}

fn descriptor(variant: &Variant, pass: &BuildPass) -> TokenStream {
    let module = quote!(::tilewright_dsl::descriptor);
    let [inputs, mode] = variant.precision();
    let [a_layout, b_layout] = variant.layout.value.map(|name| format_ident!("{name}"));
    let groups = match variant.groups.map(|axis| format_ident!("{axis}")) {
        Some(axis) => quote!(Some(#module::GroupAxis::#axis)),
        None => quote!(None),
    };
    let (name, tile, compiled) = (&variant.name, variant.tile.spec(), pass.compiled(&variant.name));
    quote!(#module::GemmVariant::new(
        #name,
        #inputs,
        (#module::Order::#a_layout, #module::Order::#b_layout),
        #mode,
        #groups,
        #tile,
        #compiled,
    ))
}

fn entry(variant: &Variant, epilogue: &TokenStream, arguments: &TokenStream) -> TokenStream {
    let (dsl, tile) = (quote!(::tilewright_dsl), format_ident!("__Tile"));
    let [a, b] = variant.elements();
    let [a_layout, b_layout] = variant.layout.value.map(|name| format_ident!("{name}"));
    let (lhs, rhs) =
        (quote!(#dsl::tile::Lhs<#a, #dsl::tile::#a_layout>), quote!(#dsl::tile::Rhs<#b, #dsl::tile::#b_layout>));
    let operands = match variant.tile.gather {
        Some("A") => quote!(#dsl::tile::Gathered<#lhs>, #rhs),
        Some(_) => quote!(#lhs, #dsl::tile::Gathered<#rhs>),
        None => quote!(#lhs, #rhs),
    };
    let multiplier = multiplier(variant, &tile);
    let problem =
        if variant.tile.weights.is_some() { quote!(weights::Problem<#a>) } else { quote!(dense::Problem<#operands>) };
    let mut lists = vec![quote!(#dsl::engine::#problem), arguments.clone()];
    lists.extend(variant.tile.scales.map(|_| quote!(#dsl::engine::scaled::Scales)));
    lists.extend(variant.tile.microscaling.map(|_| quote!(#dsl::engine::microscaled::Scales)));
    let is_block_scaled = variant.tile.scales.is_some();
    let grouping = match variant.groups {
        None => quote!(#dsl::engine::grouping::Ungrouped),
        Some("M") => quote!(#dsl::engine::grouping::GroupsAlongM),
        Some(_) => quote!(#dsl::engine::grouping::GroupsAlongK<#a, #is_block_scaled>),
    };
    lists.push(quote!(<#grouping as #dsl::engine::grouping::Grouping>::Groups));
    let kernel = if is_block_scaled {
        quote!(#dsl::engine::scaled::gemm::<#tile, #grouping, #epilogue, #a, #b>)
    } else if variant.tile.weights.is_some() {
        let is_exact = !variant.fast;
        quote!(#dsl::engine::weights::gemm::<#tile, #grouping, #epilogue, #a, #is_exact>)
    } else {
        let module = if variant.tile.microscaling.is_some() { quote!(microscaled) } else { quote!(dense) };
        quote!(#dsl::engine::#module::gemm::<#tile, #grouping, #dsl::#multiplier, #epilogue, #operands>)
    };
    variant.entry_point(&lists, kernel)
}

/// The path of a variant's accumulator within the DSL.
fn multiplier(variant: &Variant, tile: &Ident) -> TokenStream {
    let (a, promotes) = (variant.inputs.value[0], variant.promotes());
    let (is_integer, is_narrow) = (a == "i8", is_fp8(a) || variant.tile.microscaling.is_some());
    match variant.tile.arch {
        Arch::Sm100a => quote!(engine::dense::TensorMemoryAccumulator<#tile, #is_integer>),
        _ if is_integer => quote!(tile::IntegerAccumulator<#tile>),
        Arch::Sm90a if promotes => quote!(tile::PromotedAccumulator<#tile>),
        Arch::Sm90a => quote!(tile::Accumulator<#tile>),
        Arch::Sm89 | Arch::Sm120a if is_narrow => quote!(engine::dense::NarrowAccumulator<#tile, #promotes>),
        _ => quote!(engine::dense::PipelinedAccumulator<#tile>),
    }
}
