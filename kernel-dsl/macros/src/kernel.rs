//! `#[kernel]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Error, FnArg, GenericArgument, GenericParam, Ident, ItemFn, Result, ReturnType, Signature, Token, Type};

use crate::fields::{Located, parse_arch, parse_list, parse_separated};
use crate::pass::{BuildPass, Entry, Level, entry_point};

const MAX_PARAMETERS: usize = 12;

/// `for T in [..]`.
struct Choices {
    parameter: Ident,
    values: Vec<GenericArgument>,
}

#[derive(Default)]
struct Options {
    lists: Vec<Choices>,
    /// `arch: [..]`. If it is empty, the builder chooses the architecture.
    archs: Vec<Located<&'static str>>,
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut options = Self::default();
        parse_separated(input, |input| {
            if input.parse::<Option<Token![for]>>()?.is_some() {
                let parameter = input.parse()?;
                input.parse::<Token![in]>()?;
                options.lists.push(Choices { parameter, values: parse_list(input, GenericArgument::parse)? });
            } else if input.parse::<Option<keyword::arch>>()?.is_some() {
                input.parse::<Token![:]>()?;
                for arch in parse_list(input, parse_arch)? {
                    if options.archs.iter().any(|earlier| earlier.value == arch.value) {
                        return arch.refuse(format!("the architecture `{}` is listed twice: remove one", arch.value));
                    }
                    options.archs.push(arch);
                }
            } else {
                return Err(input.error(
                    "`#[kernel]` takes only `for T in [..]` and `arch: [..]`: a tile's settings go in its `tile!`",
                ));
            }
            Ok(())
        })?;
        Ok(options)
    }
}

mod keyword {
    syn::custom_keyword!(arch);
}

struct Inputs {
    /// A leading `Block`, `Team` or `SharedMemory`, which the host does not pass.
    context: Option<Type>,
    level: Level,
    passed: Vec<Type>,
}

pub fn expand(attribute: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(function) = syn::parse2::<ItemFn>(item.clone()) else {
        let error = Error::new(Span::call_site(), "`#[kernel]` belongs on a function").into_compile_error();
        // rustc gives the better message for a function that does not parse.
        return quote!(#item #error);
    };
    let instances = instances(attribute, &function.sig).unwrap_or_else(Error::into_compile_error);
    let (visibility, name) = (&function.vis, &function.sig.ident);
    let docs = function.attrs.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let types = function.sig.generics.type_params().map(|parameter| &parameter.ident);
    let generics = function.sig.generics.params.iter().filter_map(|parameter| match parameter {
        GenericParam::Type(parameter) => Some(parameter.ident.to_token_stream()),
        GenericParam::Const(parameter) => Some(parameter.to_token_stream()),
        GenericParam::Lifetime(_) => None,
    });
    quote! {
        #[inline(always)]
        #[allow(dead_code, clippy::too_many_arguments)]
        #function

        // A struct with braces declares no value, so its name does not clash with the function's.
        #(#docs)*
        #[allow(non_camel_case_types, dead_code)]
        #visibility struct #name<#(#generics),*> {
            types: ::core::marker::PhantomData<(#(#types,)*)>,
        }

        #instances
    }
}

fn instances(attribute: TokenStream, signature: &Signature) -> Result<TokenStream> {
    let (inputs, pass) = (inputs(signature)?, BuildPass::current());
    let Options { lists, archs } = syn::parse2(attribute)?;
    if let (Some(arch), Level::Tile) = (archs.first(), inputs.level) {
        return arch
            .refuse("a kernel that takes a `Block` gets its architecture from its tile: move `arch` to the `tile!`");
    }
    let archs: Vec<_> = archs.iter().map(|arch| arch.value).collect();
    let mut names = Vec::new();
    let mut combinations: Vec<Vec<&GenericArgument>> = vec![Vec::new()];
    for parameter in &signature.generics.params {
        let name = match parameter {
            GenericParam::Type(parameter) => &parameter.ident,
            GenericParam::Const(parameter) => &parameter.ident,
            GenericParam::Lifetime(lifetime) => {
                return Err(Error::new_spanned(lifetime, "a kernel's arguments outlive it: remove this lifetime"));
            }
        };
        let Some(list) = lists.iter().find(|list| list.parameter == *name) else {
            let message = format!("list what to compile this kernel for: `#[kernel(for {name} in [..])]`");
            return Err(Error::new(name.span(), message));
        };
        let extended = |start: &Vec<_>| list.values.iter().map(|value| [&start[..], &[value]].concat()).collect();
        combinations = combinations.iter().flat_map::<Vec<_>, _>(extended).collect();
        names.push(name);
    }
    for list in &lists {
        let Some(index) = names.iter().position(|name| **name == list.parameter) else {
            return Err(Error::new(list.parameter.span(), "give one list for each generic parameter, and no other"));
        };
        names.swap_remove(index);
    }
    Ok(combinations.iter().map(|values| instance(signature, &inputs, values, &archs, &pass)).collect())
}

fn inputs(signature: &Signature) -> Result<Inputs> {
    if let ReturnType::Type(_, returned) = &signature.output {
        return Err(Error::new_spanned(
            returned,
            "a kernel returns nothing: write to a `DisjointSlice` or an `Output`",
        ));
    }
    if let Some(keyword) = signature.asyncness {
        return Err(Error::new(keyword.span, "a kernel cannot be `async`: its launch already is"));
    }
    let mut inputs = Inputs { context: None, level: Level::Thread, passed: Vec::new() };
    for (index, input) in signature.inputs.iter().enumerate() {
        let FnArg::Typed(input) = input else {
            return Err(Error::new_spanned(input, "a kernel is a free function: remove `self`"));
        };
        let mut kind = (*input.ty).clone();
        let last = if let Type::Path(path) = &kind { path.path.segments.last() } else { None };
        match last.map(|segment| segment.ident.to_string()).as_deref() {
            Some(name @ ("Block" | "Team" | "SharedMemory")) => {
                if index > 0 {
                    return Err(Error::new_spanned(kind, format!("make `{name}` the kernel's first parameter")));
                }
                inputs.level = match name {
                    "Block" => Level::Tile,
                    "Team" => Level::Chain,
                    _ => Level::Thread,
                };
                inputs.context = Some(kind);
            }
            Some(name @ ("Lhs" | "Rhs" | "Output")) if inputs.level != Level::Tile => {
                let message = format!("`{name}` needs a tile-level kernel: take `block: Block<YourTile>` first");
                return Err(Error::new_spanned(kind, message));
            }
            _ if matches!(&kind, Type::Reference(reference) if reference.mutability.is_some()) => {
                return Err(Error::new_spanned(kind, "every thread would hold this `&mut`: use `DisjointSlice<T>`"));
            }
            _ if inputs.passed.len() == MAX_PARAMETERS => {
                let message = format!("a kernel takes at most {MAX_PARAMETERS} arguments: pass some in a slice");
                return Err(Error::new_spanned(input, message));
            }
            _ => {
                MakeStatic.visit_type_mut(&mut kind);
                inputs.passed.push(kind);
            }
        }
    }
    Ok(inputs)
}

/// Gives each reference the lifetime `'static`, because an associated type cannot elide one.
struct MakeStatic;

impl VisitMut for MakeStatic {
    fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
        reference.lifetime = Some(syn::Lifetime::new("'static", reference.and_token.span));
        self.visit_type_mut(&mut reference.elem);
    }
}

fn instance(
    signature: &Signature,
    inputs: &Inputs,
    values: &[&GenericArgument],
    archs: &[&str],
    pass: &BuildPass,
) -> TokenStream {
    let (dsl, function) = (quote!(::tilewright_dsl), &signature.ident);
    let name = entry_name(function, values);
    // These aliases bind the signature's generic parameters to this instance's values.
    let aliases = signature.generics.params.iter().zip(values).map(|(parameter, value)| match parameter {
        GenericParam::Const(syn::ConstParam { ident, ty, .. }) => quote!(const #ident: #ty = #value;),
        GenericParam::Type(syn::TypeParam { ident, .. }) => quote!(type #ident = #value;),
        GenericParam::Lifetime(_) => TokenStream::new(),
    });
    let Inputs { context, level, passed } = inputs;
    let tuple = quote_spanned!(signature.inputs.span()=> (#(#passed,)*));
    let tile = context.as_ref().map_or(quote!(None), |context| quote!(<#context as #dsl::Context>::TILE));
    let (compiled, this) = (pass.compiled(&name), quote!(#function<#(#values),*>));
    let safe = signature.unsafety.is_none().then(|| quote!(unsafe impl #dsl::SafeKernel for #this {}));

    // With both architectures, the `sm_80` entry point has the plain name.
    let hopper_name = format!("{name}_sm90a");
    let (entries, compiled_for) = if archs.len() > 1 {
        let (hopper, module) = (pass.compiled(&hopper_name), quote!(#dsl::descriptor));
        let method = quote! {
            fn compiled_for(arch: #module::Arch) -> Option<&'static #module::Compiled> {
                if arch == #module::Arch::Sm90a { #hopper } else { Self::compiled() }
            }
        };
        (vec![(&name, Some("sm_80")), (&hopper_name, Some("sm_90a"))], Some(method))
    } else {
        (vec![(&name, archs.first().copied())], None)
    };
    let is_compiled = |&(name, arch): &(&String, _)| {
        pass.compiles(&Entry { name, declared_at: function.span(), level: *level, arch })
    };
    let entry = entries.into_iter().filter(is_compiled).map(|(name, _)| {
        let fields: Vec<_> = (0..passed.len()).map(|index| format_ident!("__argument{index}")).collect();
        let first = context.as_ref().map(|_| quote!(__context,));
        let call = quote!(|#first (#(#fields,)*): #tuple| #function::<#(#values),*>(#first #(#fields),*));
        entry_point(name, context.as_ref().map(Type::to_token_stream), std::slice::from_ref(&tuple), call)
    });
    quote! {
        #[allow(dead_code)]
        const _: () = {
            #(#aliases)*

            unsafe impl #dsl::Kernel for #this {
                type Parameters = #tuple;
                const NAME: &'static str = #name;
                const TILE: Option<#dsl::descriptor::TileSpec> = #tile;

                fn compiled() -> Option<&'static #dsl::descriptor::Compiled> {
                    // Naming the function checks its bounds on the host too.
                    let _ = #function::<#(#values),*>;
                    #compiled
                }

                #compiled_for
            }
            #safe
            #(#entry)*
        };
    }
}

/// The name of an instance's entry point, such as `matmul_bf16_wide`.
fn entry_name(function: &Ident, values: &[&GenericArgument]) -> String {
    let mut name = syn::ext::IdentExt::unraw(function).to_string();
    for value in values {
        let text = value.to_token_stream().to_string().to_lowercase().replace('-', "minus");
        for word in text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
            name = format!("{name}_{word}");
        }
    }
    name
}
