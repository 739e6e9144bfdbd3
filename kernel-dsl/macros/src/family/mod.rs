//! What the macros for families have in common.

mod parse;
mod variant;

use proc_macro2::{TokenStream, TokenTree};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Error, Ident, Result, Visibility};

pub use self::parse::{Epilogue, Family, Grammar};
pub use self::variant::{Variant, is_fp8, is_quantized};

/// Declares a type for each `Name { .. }`, and the items that `family` generates. After an error it emits `stub`'s.
pub fn declare(
    input: TokenStream,
    family: impl Fn(&Ident, TokenTree) -> Result<TokenStream>,
    stub: impl Fn(&Ident) -> TokenStream,
) -> TokenStream {
    let families = |input: ParseStream<'_>| {
        let mut output = TokenStream::new();
        while !input.is_empty() {
            let (attributes, visibility): (_, Visibility) = (Attribute::parse_outer(input)?, input.parse()?);
            let (name, body): (Ident, TokenTree) = (input.parse()?, input.parse()?);
            let items = family(&name, body).unwrap_or_else(|error| {
                let (error, stub) = (error.into_compile_error(), stub(&name));
                quote!(#error #stub)
            });
            output.extend(quote!(#(#attributes)* #visibility struct #name; #items));
        }
        Ok(output)
    };
    families.parse2(input).unwrap_or_else(Error::into_compile_error)
}

/// The items that the traits of all families have. `kind` names the type of the `descriptors`.
pub fn name_and_variants(name: &Ident, kind: TokenStream, descriptors: &[TokenStream]) -> TokenStream {
    let (text, count) = (name.to_string(), descriptors.len());
    quote! {
        const NAME: &'static str = #text;

        fn variants() -> &'static [::tilewright_dsl::descriptor::#kind] {
            static VARIANTS: [::tilewright_dsl::descriptor::#kind; #count] = [#(#descriptors),*];
            &VARIANTS
        }
    }
}
