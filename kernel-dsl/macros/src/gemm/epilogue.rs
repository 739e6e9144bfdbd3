//! A family's `epilogue:` and `reference:` clauses.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, ExprClosure, Ident, Pat, Result, Type};

use super::grammar::Layouts;
use crate::family::{Epilogue, Family};

pub struct Expanded {
    pub implementor: TokenStream,
    /// The `Epilogue` impl to emit, if the epilogue is a closure.
    pub items: TokenStream,
    /// The tuple of the arguments that `Gemm::family` takes.
    pub given: TokenStream,
    /// The family's constants that only the host has. The device has no `f64` methods for a reference to call.
    pub host: TokenStream,
}

pub fn expand(family: &Ident, body: &Family<Layouts>) -> Result<Expanded> {
    let (implementor, items, span) = match (&body.epilogue, &body.reference) {
        (None, None) => {
            // The standard epilogue's arguments come from the GEMM's options, so the family declares none.
            let implementor = quote!(::tilewright_dsl::epilogue::Standard);
            return Ok(Expanded { implementor, items: quote!(), given: quote!(()), host: quote!() });
        }
        (None, Some(reference)) => {
            return Err(Error::new_spanned(reference, "`reference:` needs an `epilogue:`: add one, or remove this"));
        }
        (Some(Epilogue::Type(name)), _) => (quote!(#name), TokenStream::new(), name.span()),
        (Some(Epilogue::Strips(_)), _) => unreachable!("`strips::expand` takes those"),
        (Some(Epilogue::Closure(closure)), _) => (quote!(#family), implement(family, closure)?, closure.span()),
    };
    let Some(closure) = &body.reference else {
        let message = "tests need to know what this epilogue means: add `reference: |sum, at, ..| ..`, in f64";
        return Err(Error::new(span, message));
    };
    let ([sum, at], arguments) = split(closure)?;
    if matches!(&body.epilogue, Some(Epilogue::Closure(epilogue)) if epilogue.inputs.len() != closure.inputs.len()) {
        return Err(Error::new_spanned(&closure.inputs, "give the reference the same parameters as the epilogue"));
    }
    let [exact_sum, place, values] = ["sum", "place", "values"].map(|name| Ident::new(name, Span::mixed_site()));
    let (arguments, value) = (arguments.into_iter().map(untyped), &closure.body);
    let unpack = quote_spanned! {closure.inputs.span()=>
        let (#(#arguments,)*) = <Self::Arguments as ::tilewright_dsl::epilogue::AllExact>::exact(#values);
    };
    let host = quote! {
        const REFERENCE: Option<::tilewright_dsl::epilogue::Reference> = Some(|#exact_sum, #place, #values| {
            let (#sum, #at) = (#exact_sum, ::tilewright_dsl::epilogue::Index::from(#place));
            #unpack
            #value
        });
    };
    let given = quote!(<#implementor as ::tilewright_dsl::epilogue::Epilogue>::Arguments);
    Ok(Expanded { implementor, items, given, host })
}

pub fn types_of<'a>(arguments: &[&'a Pat]) -> Result<Vec<&'a Type>> {
    let type_of = |argument: &&'a Pat| match argument {
        Pat::Type(typed) => Ok(&*typed.ty),
        other => Err(Error::new_spanned(other, "give this argument a type, such as `f32` or `PerColumn<bf16>`")),
    };
    arguments.iter().map(type_of).collect()
}

pub fn untyped(pattern: &Pat) -> &Pat {
    if let Pat::Type(typed) = pattern { &typed.pat } else { pattern }
}

/// A closure's `sum` and `at`, and its further parameters.
fn split(closure: &ExprClosure) -> Result<([&Pat; 2], Vec<&Pat>)> {
    match closure.inputs.iter().collect::<Vec<_>>()[..] {
        [sum, at, ref arguments @ ..] => Ok(([untyped(sum), untyped(at)], arguments.to_vec())),
        _ => Err(Error::new_spanned(closure, "this closure gets a value and its position: begin it with `|sum, at`")),
    }
}

fn implement(family: &Ident, closure: &ExprClosure) -> Result<TokenStream> {
    let ([sum, at], arguments) = split(closure)?;
    let types = types_of(&arguments)?;
    let tuple = quote_spanned!(closure.inputs.span()=> (#(#types,)*));
    let [given, sums, tile] = ["arguments", "sums", "tile"].map(|name| Ident::new(name, Span::mixed_site()));
    let (names, value) = (arguments.into_iter().map(untyped), &closure.body);
    let store = quote_spanned!(closure.span()=> #tile.store(#sums.map(#[inline(always)] |#sum, #at| #value)));
    Ok(quote! {
        impl ::tilewright_dsl::epilogue::Epilogue for #family {
            type Arguments = #tuple;

            #[inline(always)]
            fn finish<__Tile: ::tilewright_dsl::tile::Tiling>(
                #given: &Self::Arguments,
                #tile: ::tilewright_dsl::tile::Claim<'_, __Tile>,
                #sums: ::tilewright_dsl::tile::Fragments<__Tile>,
            ) {
                let &(#(#names,)*) = #given;
                #store;
            }
        }
    })
}
