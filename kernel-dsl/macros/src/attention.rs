//! `attention!`.

use heck::ToSnakeCase;
use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Error, ExprClosure, Ident, Result, Token, Type};

use crate::family::{declare, name_and_variants};
use crate::fields::{Located, parse_choice, parse_fields, parse_list};
use crate::pass::{BuildPass, Entry, Level, Start, entry_point};

const KEYS: [&str; 6] = ["inputs", "heads", "arguments", "mask", "score", "reference"];
/// The modules of the three kernels, in the order of a variant's `compiled`.
const KERNELS: [&str; 3] = ["forward", "queries", "keys"];
/// A launch has room for 18 parameters, and the kernel for dQ takes 11 itself.
const MAX_ARGUMENTS: usize = 7;

/// A family as written.
#[derive(Default)]
struct Fields {
    inputs: Vec<Located<&'static str>>,
    heads: Vec<Located<u32>>,
    arguments: Vec<(Ident, Type)>,
    mask: Option<ExprClosure>,
    score: Option<ExprClosure>,
    reference: Option<ExprClosure>,
}

pub fn expand(input: TokenStream) -> TokenStream {
    let stub = |name: &Ident| implement(name, &Fields::default(), quote!(|_, _, _| None), &[]);
    declare(input, family, stub)
}

fn parse_argument(input: ParseStream<'_>) -> Result<(Ident, Type)> {
    let name = input.parse()?;
    input.parse::<Token![:]>()?;
    Ok((name, input.parse()?))
}

/// Parses a closure that has as many parameters as `example` shows.
fn parse_closure(input: ParseStream<'_>, example: &str) -> Result<ExprClosure> {
    let closure: ExprClosure = input.parse()?;
    if closure.inputs.len() != example.split(',').count() {
        let message =
            format!("begin this closure with `{example}`: the family's `arguments` are in scope without more");
        return Err(Error::new_spanned(closure, message));
    }
    Ok(closure)
}

fn parse(name: &Ident, body: TokenTree) -> Result<Fields> {
    let mut fields = Fields::default();
    let field = |key: &str, input: ParseStream<'_>| {
        match key {
            "inputs" => {
                fields.inputs =
                    parse_list(input, |input| parse_choice(input, "a type that attention takes", &["f16", "bf16"]))?;
            }
            "heads" => fields.heads = parse_list(input, Located::parse)?,
            "arguments" => fields.arguments = parse_list(input, parse_argument)?,
            "mask" => fields.mask = Some(parse_closure(input, "|at|")?),
            "score" => fields.score = Some(parse_closure(input, "|score, at|")?),
            _ => fields.reference = Some(parse_closure(input, "|score, at|")?),
        }
        Ok(())
    };
    (|input: ParseStream<'_>| parse_fields(input, &KEYS, field)).parse2(body.into())?;
    for (is_missing, example) in
        [(fields.inputs.is_empty(), "inputs: [bf16]"), (fields.heads.is_empty(), "heads: [128]")]
    {
        if is_missing {
            return Err(Error::new(name.span(), format!("this family lacks a list: add `{example}`")));
        }
    }
    if let Some(size) = fields.heads.iter().find(|size| !matches!(size.value, 64 | 128 | 256)) {
        return size
            .refuse(format!("a head cannot have {} values: use 64, 128 or 256, and pad with zeros", size.value));
    }
    if let Some((extra, _)) = fields.arguments.get(MAX_ARGUMENTS) {
        let message = format!("attention takes at most {MAX_ARGUMENTS} arguments: pass some in a struct");
        return Err(Error::new(extra.span(), message));
    }
    Ok(fields)
}

fn family(name: &Ident, body: TokenTree) -> Result<TokenStream> {
    let (fields, pass, dsl) = (parse(name, body)?, BuildPass::current(), quote!(::tilewright_dsl));
    let Some(reference) = &fields.reference else {
        let message = "tests need to know what this attention means: add `reference: |score, at| ..`, which gives the \
                       score in f64, or `None` for a hidden key";
        return Err(Error::new(name.span(), message));
    };
    let (names, types): (Vec<_>, Vec<_>) = fields.arguments.iter().map(|(name, kind)| (name, kind)).unzip();
    let [given, score, at] = ["arguments", "score", "at"].map(|name| Ident::new(name, Span::mixed_site()));
    // Each clause gets its own parameters and every argument, though it may use only some.
    let clause = |closure: &ExprClosure, parameters: TokenStream, arguments: TokenStream| {
        let (patterns, body) = (closure.inputs.iter().map(crate::gemm::untyped), &closure.body);
        quote_spanned! {closure.span()=>
            #[allow(unused_variables)]
            let (#(#names,)*) = #arguments;
            let (#(#patterns,)*) = #parameters;
            #body
        }
    };
    let mask = fields.mask.as_ref().map_or(quote!(0..#at.keys), |mask| clause(mask, quote!((#at,)), quote!(*#given)));
    let modified =
        fields.score.as_ref().map_or(quote!(#score), |it| clause(it, quote!((#score, #at)), quote!(*#given)));
    let hosts = quote!(<(#(#types,)*) as #dsl::mirror::Mirrors<_>>::hosts(#given));
    let exact = clause(reference, quote!((#score, #at)), hosts);
    let has_score = fields.score.is_some();
    let mut items = quote! {
        impl #dsl::attention::Pattern for #name {
            type Arguments = (#(#types,)*);
            const HAS_SCORE: bool = #has_score;

            #[inline(always)]
            fn mask(#given: &Self::Arguments, #at: #dsl::attention::QueryAt) -> ::core::ops::Range<i32> {
                #mask
            }

            #[inline(always)]
            fn score(#given: &Self::Arguments, #score: #dsl::attention::Score, #at: #dsl::attention::ScoreAt) -> #dsl::attention::Score {
                #modified
            }
        }
    };
    let (mut descriptors, mut seen) = (Vec::new(), Vec::new());
    for (input, size) in fields.inputs.iter().flat_map(|input| fields.heads.iter().map(move |size| (input, size))) {
        if seen.contains(&(input.value, size.value)) {
            return size.refuse(format!("{} heads of {} are listed twice: remove one", input.value, size.value));
        }
        seen.push((input.value, size.value));
        for arch in ["sm_90a", "sm_80"] {
            let (entries, descriptor) = variant(name, (input.value, *size, arch), &pass);
            items.extend(entries);
            descriptors.extend(matches!(pass, BuildPass::Host(_)).then_some(descriptor));
        }
    }
    items.extend(implement(name, &fields, quote!(|#score, #at, #given| { #exact }), &descriptors));
    Ok(items)
}

/// The entry points of a variant that this pass compiles, and the variant's descriptor.
fn variant(
    family: &Ident,
    (input, size, arch): (&str, Located<u32>, &str),
    pass: &BuildPass,
) -> (TokenStream, TokenStream) {
    let (dsl, element, head) = (quote!(::tilewright_dsl), format_ident!("{input}"), size.value);
    let name = format!("{}_{input}_{head}_{}", family.to_string().to_snake_case(), arch.replace('_', ""));
    let (mut entries, mut compiled, mut kinds) = (TokenStream::new(), Vec::new(), Vec::new());
    for kernel in KERNELS {
        let (name, module) = (format!("{name}_{kernel}"), format_ident!("{kernel}"));
        let problem = quote!(#dsl::attention::#module::Problem<#dsl::#element, #head>);
        if pass.compiles(&Entry { name: &name, declared_at: size.span, level: Level::Chain, arch: Some(arch) }) {
            let start = Start::Context { context: Some(quote!(#dsl::chain::Team)), uses_pdl: false };
            let lists = [problem.clone(), quote!(<#family as #dsl::attention::Pattern>::Arguments)];
            let entry = entry_point(
                &name,
                start,
                &lists,
                quote!(#dsl::attention::#module::kernel::<#family, #dsl::#element, #head>),
            );
            entries.extend(quote!(const _: () = { #entry };));
        }
        compiled.push(pass.compiled(&name));
        kinds.push(quote!(<#problem as #dsl::parameter::Parameters>::KINDS));
    }
    let arch = if arch == "sm_80" { quote!(Sm80) } else { quote!(Sm90a) };
    let key = quote!((#name, <#dsl::#element as #dsl::Element>::DTYPE, #head, #dsl::descriptor::Arch::#arch));
    (entries, quote!(#dsl::attention::AttentionVariant::new(#key, [#(#compiled),*], [#(#kinds),*])))
}

fn implement(name: &Ident, fields: &Fields, reference: TokenStream, descriptors: &[TokenStream]) -> TokenStream {
    let (names, types): (Vec<_>, Vec<_>) = fields.arguments.iter().map(|(name, kind)| (name.to_string(), kind)).unzip();
    let items = name_and_variants(name, quote!(attention::AttentionVariant), descriptors);
    // The device has no `f64` methods for a reference to call.
    let reference = matches!(BuildPass::current(), BuildPass::Host(_))
        .then(|| quote!(const REFERENCE: ::tilewright_dsl::attention::family::Reference = #reference;));
    quote! {
        unsafe impl ::tilewright_dsl::attention::AttentionFamily for #name {
            type Arguments = (#(#types,)*);
            const NAMES: &'static [&'static str] = &[#(#names),*];
            #reference
            #items
        }
    }
}
