//! A family's `strip_epilogue:` clause, and its `reference:`.

use proc_macro2::Span;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, ExprClosure, Ident, Pat, Result};

use super::epilogue::{Expanded, types_of, untyped};
use super::grammar::Layouts;
use crate::family::Family;

/// What errors call the parameters that every variant takes ahead of its epilogue's.
const LEADING_NAMES: [&str; 5] = ["A", "B", "the product", "the scale of A", "the scale of B"];

pub fn expand(family: &Ident, closure: &ExprClosure, body: &Family<Layouts>) -> Result<Expanded> {
    let inputs: Vec<_> = closure.inputs.iter().collect();
    let [Pat::Type(strip), sums, ref arguments @ ..] = inputs[..] else {
        return Err(Error::new_spanned(&closure.inputs, "begin this closure with `|strip: Strip<64>, sums`"));
    };
    if arguments.is_empty() {
        let message = "this closure needs the GEMM's D after `sums`, such as `y: MatrixMut<bf16>`";
        return Err(Error::new_spanned(&closure.inputs, message));
    }
    if let Some(variant) = body.variants.iter().find(|it| it.tile.weights.is_some()) {
        return variant.tile.refuse("a `strip_epilogue` takes no quantised weights: use an `epilogue`".to_owned());
    }
    let Some(reference) = body.reference.as_ref().filter(|reference| reference.inputs.len() == inputs.len() - 1) else {
        let message = "tests need to know what this epilogue means: add `reference: |sums, ..| ..`, with the \
                       epilogue's parameters but its strip, and write each output in f64";
        return Err(Error::new(body.reference.as_ref().map_or(closure.span(), |it| it.inputs.span()), message));
    };

    let (dsl, types, region) = (quote!(::tilewright_dsl), types_of(arguments)?, &strip.ty);
    let (all, others) = (quote_spanned!(closure.inputs.span()=> (#(#types,)*)), &types[1..]);
    let [given, values, tile, hosted, first] =
        ["arguments", "values", "tile", "hosted", "first"].map(|name| Ident::new(name, Span::mixed_site()));
    let (patterns, work): (Vec<_>, _) = (arguments.iter().copied().map(untyped).collect(), &closure.body);
    let items = quote! {
        impl #dsl::epilogue::Epilogue for #family {
            type Arguments = #dsl::strip_epilogue::Arguments<#all>;
            const HAS_OUTPUT: bool = false;

            #[inline(always)]
            fn finish<__Tile: #dsl::tile::Tiling>(
                #given: &Self::Arguments,
                #tile: #dsl::tile::Claim<'_, __Tile>,
                #values: #dsl::tile::Fragments<__Tile>,
            ) {
                #dsl::strip_epilogue::finish(#given, #tile, #values, #[inline(always)] |#strip, #sums, (#(#patterns,)*)| #work);
            }
        }
    };

    let leading = LEADING_NAMES;
    let names = patterns.iter().map(|pattern| pattern.to_token_stream().to_string());
    let (exact_sums, meaning) = (untyped(&reference.inputs[0]), &reference.body);
    let exact = reference.inputs.iter().skip(1).map(untyped);
    let host = quote! {
        const STRIPS: Option<&'static #dsl::StripEpilogue> = Some(&#dsl::StripEpilogue {
            region: <#region as #dsl::region::Layout>::SPEC,
            kinds: <#dsl::strip_epilogue::Arguments<#all> as #dsl::parameter::Parameters>::KINDS,
            names: &[#(#leading,)* #(#names),*],
            reference: |#hosted| {
                let (#first, #hosted) = #hosted.split_first_mut().expect("the product comes first");
                let #exact_sums: &#dsl::Array = #first.as_ref().expect("the product is given");
                let (#(#exact,)*) = <#all as #dsl::mirror::Mirrors<_>>::hosts(#hosted);
                #meaning
            },
        });
    };
    Ok(Expanded { implementor: quote!(#family), items, given: quote!((#(#others,)*)), host })
}
