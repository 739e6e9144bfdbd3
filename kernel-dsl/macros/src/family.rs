//! What the macros for families have in common.

use proc_macro2::{TokenStream, TokenTree};
use quote::{format_ident, quote};
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Error, Ident, Result, Visibility};

use crate::fields::{Located, parse_choice, parse_list, parse_pair};

pub type Pair = Located<[&'static str; 2]>;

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

/// The input types. The last two are formats of quantised weights, which only a GEMM takes.
const TYPES: [&str; 8] = ["f32", "tf32", "f16", "bf16", "e4m3", "e5m2", "q4_0", "q8_0"];

pub fn parse_inputs<const TAKES_WEIGHTS: bool>(input: ParseStream<'_>) -> Result<Vec<Pair>> {
    parse_list(input, |input| {
        parse_pair(input, "a type that a family multiplies", if TAKES_WEIGHTS { &TYPES } else { &TYPES[..6] })
    })
}

pub fn is_quantized(name: &str) -> bool {
    TYPES[6..].contains(&name)
}

pub fn parse_accumulation(input: ParseStream<'_>) -> Result<Vec<Located<&'static str>>> {
    parse_list(input, |input| parse_choice(input, "a way to accumulate", &["Promoted", "Fast"]))
}

pub fn is_fp8(name: &str) -> bool {
    matches!(name, "e4m3" | "e5m2")
}

pub fn check_pair(inputs: &Pair) -> Result<()> {
    let [a, b] = inputs.value;
    if is_quantized(a) || is_quantized(b) {
        let reason = "quantised weights are B, and multiply f16 or bf16: write `(bf16, q4_0)`, for example";
        return if matches!(a, "f16" | "bf16") { Ok(()) } else { inputs.refuse(reason) };
    }
    if a != b && !(is_fp8(a) && is_fp8(b)) {
        return inputs.refuse(format!("tensor cores cannot multiply {a} by {b}: use one type, or two 8-bit types"));
    }
    Ok(())
}

/// Whether each accumulation mode to compile is `Fast`. Only wgmmas of fp8 or quantised inputs have a choice.
pub fn fast_or_not(modes: Option<&Vec<Located<&'static str>>>, input: &str, is_portable: bool) -> Vec<bool> {
    let modes = modes.filter(|_| (is_fp8(input) || is_quantized(input)) && !is_portable);
    modes.map_or(vec![false], |modes| modes.iter().map(|mode| mode.value == "Fast").collect())
}

pub fn missing_list(family: &Ident, example: &str) -> Error {
    Error::new(family.span(), format!("this family lacks a list: add `{example}`"))
}

pub fn element(name: &str) -> TokenStream {
    let name = format_ident!("{name}");
    if name == "f32" { quote!(f32) } else { quote!(::tilewright_dsl::#name) }
}

/// Expressions for a variant's pair of `DType`s, and for its `Accumulation`.
pub fn precision(inputs: [&str; 2], is_fast: bool) -> [TokenStream; 2] {
    let [a, b] = inputs.map(|name| format_ident!("{}", name.replace("tf32", "f32").to_uppercase()));
    let mode = match inputs[0] {
        "tf32" => quote!(Tf32),
        _ if is_fast => quote!(Fast),
        _ => quote!(Promoted),
    };
    [
        quote!((::tilewright_dsl::DType::#a, ::tilewright_dsl::DType::#b)),
        quote!(::tilewright_dsl::descriptor::Accumulation::#mode),
    ]
}
