//! `#[derive(Parameter)]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DataEnum, DeriveInput, Error, Fields, Member, Result};

/// The bodies of the trait's `SCHEMA`, `write` and `read`.
struct Bodies {
    schema: TokenStream,
    write: TokenStream,
    read: TokenStream,
}

pub fn expand(item: TokenStream) -> Result<TokenStream> {
    let DeriveInput { ident, mut generics, data, .. } = syn::parse2(item)?;
    let module = quote!(::tilewright_dsl::data);
    let Bodies { schema, write, read } = match &data {
        Data::Struct(data) => of_struct(&data.fields),
        Data::Enum(data) => of_enum(data)?,
        Data::Union(data) => {
            return Err(Error::new(data.union_token.span, "a kernel cannot take a union: use a struct"));
        }
    };
    generics.type_params_mut().for_each(|parameter| parameter.bounds.push(syn::parse_quote!(#module::Data)));
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        impl #parameters #module::Data for #ident #arguments #bounds {
            const SCHEMA: #module::Schema = #module::Schema::#schema;
            type Exact = Self;

            fn write(&self, _put: &mut dyn FnMut(u32)) {
                #write
            }

            #[inline(always)]
            fn read(_take: &mut impl FnMut() -> u32) -> Self {
                #read
            }

            fn exact(given: &[f64]) -> Self {
                #module::from_halves(given)
            }
        }
    })
}

fn of_struct(fields: &Fields) -> Bodies {
    let members: Vec<_> = fields.members().collect();
    let names = members.iter().map(|member| match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(number) => number.to_token_stream().to_string(),
    });
    // A field that cannot be passed is reported at its own type.
    let as_data =
        |syn::Field { ty, .. }: &syn::Field| quote_spanned!(ty.span()=> <#ty as ::tilewright_dsl::data::Data>);
    let types: Vec<_> = fields.iter().map(as_data).collect();
    Bodies {
        schema: quote!(Struct(&[#((#names, #types::SCHEMA)),*])),
        write: quote!(#(#types::write(&self.#members, _put);)*),
        read: quote!(Self { #(#members: #types::read(_take)),* }),
    }
}

fn of_enum(data: &DataEnum) -> Result<Bodies> {
    if let Some(variant) = data.variants.iter().find(|variant| !matches!(variant.fields, Fields::Unit)) {
        return Err(Error::new_spanned(variant, "a kernel takes only enums without fields: move these into a struct"));
    }
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let first = variants.first().ok_or_else(|| Error::new(data.enum_token.span, "this enum has no value to pass"))?;
    let (names, numbers) = (variants.iter().map(|name| name.unraw().to_string()), 0..variants.len() as u32);
    let numbers: Vec<_> = numbers.collect();
    Ok(Bodies {
        schema: quote!(Enum(&[#(#names),*])),
        write: quote!(_put(match self { #(Self::#variants => #numbers),* })),
        read: quote!(match _take() { #(#numbers => Self::#variants,)* _ => Self::#first }),
    })
}
