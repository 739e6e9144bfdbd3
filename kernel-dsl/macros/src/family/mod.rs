//! What the macros for families have in common.

mod parse;
mod variant;

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::{Ident, Result};

pub use self::parse::{Epilogue, Family, Grammar};
pub use self::variant::{Variant, is_fp8, is_quantized};
use crate::fields::declare_types;

/// Declares a type for each `Name { .. }`, and the items that `family` generates. After an error it emits `stub`'s.
pub fn declare(
    input: TokenStream,
    family: impl Fn(&Ident, TokenTree) -> Result<TokenStream>,
    stub: impl Fn(&Ident) -> TokenStream,
) -> TokenStream {
    declare_types(input, |name, input| {
        Ok(family(name, input.parse()?).unwrap_or_else(|error| {
            let (error, stub) = (error.into_compile_error(), stub(name));
            quote!(#error #stub)
        }))
    })
}

/// The items that the traits of all families have. `kind` names the type of the `descriptors`.
pub fn name_and_variants(name: &Ident, kind: TokenStream, descriptors: &[TokenStream]) -> TokenStream {
    let (text, count) = (name.to_string(), descriptors.len());
    quote! {
        const NAME: &'static str = #text;

        fn variants() -> &'static [::tilewright_dsl::#kind] {
            static VARIANTS: [::tilewright_dsl::#kind; #count] = [#(#descriptors),*];
            &VARIANTS
        }
    }
}
