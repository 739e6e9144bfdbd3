//! The declarations and `key: value` lists that the macros take.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Attribute, Error, Ident, LitInt, Result, Token, Visibility, braced, bracketed, parenthesized};

/// A value, and where its author wrote it.
#[derive(Clone, Copy)]
pub struct Located<T> {
    pub value: T,
    pub span: Span,
}

impl<T> Located<T> {
    pub fn refuse<U>(&self, message: impl std::fmt::Display) -> Result<U> {
        Err(Error::new(self.span, message))
    }
}

/// Declares a type for each name in `input`. `items` parses what follows the name, and generates the type's items.
pub fn declare_types(
    input: TokenStream,
    items: impl Fn(&Ident, ParseStream<'_>) -> Result<TokenStream>,
) -> TokenStream {
    let declarations = |input: ParseStream<'_>| {
        let mut output = TokenStream::new();
        while !input.is_empty() {
            let (attributes, visibility): (_, Visibility) = (Attribute::parse_outer(input)?, input.parse()?);
            let name = input.parse()?;
            let items = items(&name, input)?;
            output.extend(quote!(#(#attributes)* #visibility struct #name; #items));
        }
        Ok(output)
    };
    declarations.parse2(input).unwrap_or_else(Error::into_compile_error)
}

/// Parses `{ key: value, .. }`. `field` parses the value of each of the `known` keys. Returns the braces' span.
pub fn parse_fields(
    input: ParseStream<'_>,
    known: &[&str],
    mut field: impl FnMut(&str, ParseStream<'_>) -> Result<()>,
) -> Result<Span> {
    let content;
    let braces = braced!(content in input);
    let mut seen = Vec::new();
    parse_separated(&content, |content| {
        let key: Ident = content.parse()?;
        let name = key.to_string();
        if name == "output" {
            return Err(Error::new(key.span(), "each launch chooses the output's type: remove `output`"));
        }
        if !known.contains(&name.as_str()) {
            return Err(Error::new(key.span(), format!("unknown key `{name}`: use {}", alternatives(known))));
        }
        if seen.contains(&name) {
            return Err(Error::new(key.span(), format!("`{name}` is given twice: remove one")));
        }
        content.parse::<Token![:]>()?;
        field(&name, content)?;
        seen.push(name);
        Ok(())
    })?;
    Ok(braces.span.join())
}

fn alternatives(names: &[&str]) -> String {
    let quoted: Vec<String> = names.iter().map(|name| format!("`{name}`")).collect();
    match quoted.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} or {last}", rest.join(", ")),
        _ => quoted.concat(),
    }
}

/// Parses `[item, ..]`, with at least one item.
pub fn parse_list<T>(input: ParseStream<'_>, item: impl Fn(ParseStream<'_>) -> Result<T>) -> Result<Vec<T>> {
    let content;
    let brackets = bracketed!(content in input);
    if content.is_empty() {
        return Err(Error::new(brackets.span.join(), "an empty list gives nothing to compile: add an entry"));
    }
    parse_separated(&content, item)
}

/// Parses the rest of `input` as items with commas between, and perhaps one after the last.
pub fn parse_separated<T>(
    input: ParseStream<'_>,
    mut item: impl FnMut(ParseStream<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    while !input.is_empty() {
        items.push(item(input)?);
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
    }
    Ok(items)
}

/// Parses one of the `allowed` names. `what` describes them in the error, such as "a layout".
pub fn parse_choice(input: ParseStream<'_>, what: &str, allowed: &[&'static str]) -> Result<Located<&'static str>> {
    let name: Ident = input.parse()?;
    match allowed.iter().find(|choice| name == choice) {
        Some(value) => Ok(Located { value, span: name.span() }),
        None => Err(Error::new(name.span(), format!("`{name}` is not {what}: use {}", alternatives(allowed)))),
    }
}

/// Parses `(a, b)`, each as in [`parse_choice`].
pub fn parse_pair(input: ParseStream<'_>, what: &str, allowed: &[&'static str]) -> Result<Located<[&'static str; 2]>> {
    let content;
    let parentheses = parenthesized!(content in input);
    let first = parse_choice(&content, what, allowed)?.value;
    content.parse::<Token![,]>()?;
    let second = parse_choice(&content, what, allowed)?.value;
    Ok(Located { value: [first, second], span: parentheses.span.join() })
}

impl Parse for Located<u32> {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let literal: LitInt = input.parse()?;
        Ok(Self { value: literal.base10_parse()?, span: literal.span() })
    }
}

impl Parse for Located<[u32; 2]> {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let span = input.span();
        match parse_list(input, Located::<u32>::parse)?[..] {
            [first, second] => Ok(Self { value: [first.value, second.value], span }),
            _ => Err(Error::new(span, "give two numbers, one along M and one along N")),
        }
    }
}
