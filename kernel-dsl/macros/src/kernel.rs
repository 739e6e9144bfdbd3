//! `#[kernel]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Error, FnArg, GenericArgument, GenericParam, Ident, ItemFn, Result, ReturnType, Signature, Token, Type};

use crate::arch::Arch;
use crate::fields::{Located, parse_list, parse_separated};
use crate::pass::{BuildPass, Entry, Level, Start, entry_point};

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
    pdl: Option<keyword::pdl>,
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
                for arch in parse_list(input, Arch::parse)? {
                    let arch =
                        Located { value: arch.require_ampere_or_hopper("a `#[kernel]`")?.name(), span: arch.span };
                    if options.archs.iter().any(|earlier| earlier.value == arch.value) {
                        return arch.refuse(format!("the architecture `{}` is listed twice: remove one", arch.value));
                    }
                    options.archs.push(arch);
                }
            } else if input.peek(keyword::pdl) {
                options.pdl = input.parse()?;
            } else {
                return Err(input.error(
                    "`#[kernel]` takes only `for T in [..]`, `arch: [..]` and `pdl`: a tile's settings go in its `tile!`",
                ));
            }
            Ok(())
        })?;
        Ok(options)
    }
}

mod keyword {
    syn::custom_keyword!(arch);
    syn::custom_keyword!(pdl);
}

struct Inputs {
    /// A leading `Row`, `Tile`, `Block`, `Team` or `SharedMemory`, which the host does not pass.
    context: Option<Type>,
    level: Level,
    is_row: bool,
    passed: Vec<Type>,
    names: Vec<String>,
}

/// What every instance of a kernel is compiled for.
struct Targets {
    archs: Vec<&'static str>,
    uses_pdl: bool,
    pass: BuildPass,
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
        // On the host, `erf` is also an unstable method of `f32`.
        #[allow(dead_code, unstable_name_collisions, clippy::too_many_arguments)]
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
    let inputs = inputs(signature)?;
    let Options { lists, archs, pdl } = syn::parse2(attribute)?;
    if let Some(pdl) = pdl.filter(|_| inputs.level != Level::Thread) {
        return Err(Error::new(
            pdl.span,
            "`pdl` is for per-thread kernels, as the others see to it themselves: remove it",
        ));
    }
    if let (Some(arch), Level::Tile) = (archs.first(), inputs.level) {
        return arch
            .refuse("a kernel that takes a `Block` gets its architecture from its tile: move `arch` to the `tile!`");
    }
    let mut archs: Vec<_> = archs.iter().map(|arch| arch.value).collect();
    if archs.is_empty() && inputs.is_row {
        archs = vec!["sm_80", "sm_90a"];
    }
    let targets = Targets { archs, uses_pdl: pdl.is_some(), pass: BuildPass::current() };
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
    Ok(combinations.iter().map(|values| instance(signature, &inputs, values, &targets)).collect())
}

fn inputs(signature: &Signature) -> Result<Inputs> {
    if let ReturnType::Type(_, returned) = &signature.output {
        return Err(Error::new_spanned(
            returned,
            "a kernel returns nothing: write to a `MatrixMut`, a `DisjointSlice` or an `Output`",
        ));
    }
    if let Some(keyword) = signature.asyncness {
        return Err(Error::new(keyword.span, "a kernel cannot be `async`: its launch already is"));
    }
    let mut inputs =
        Inputs { context: None, level: Level::Thread, is_row: false, passed: Vec::new(), names: Vec::new() };
    for (index, input) in signature.inputs.iter().enumerate() {
        let FnArg::Typed(input) = input else {
            return Err(Error::new_spanned(input, "a kernel is a free function: remove `self`"));
        };
        let mut kind = (*input.ty).clone();
        let (last, is_region) = (type_name(&kind), inputs.level == Level::Region);
        match last.as_deref() {
            Some(name @ ("Row" | "Tile" | "Block" | "Team" | "SharedMemory")) => {
                if index > 0 {
                    return Err(Error::new_spanned(kind, format!("make `{name}` the kernel's first parameter")));
                }
                inputs.level = match name {
                    "Row" | "Tile" => Level::Region,
                    "Block" => Level::Tile,
                    "Team" => Level::Chain,
                    _ => Level::Thread,
                };
                (inputs.is_row, inputs.context) = (name == "Row", Some(kind));
            }
            Some(name @ ("Matrix" | "MatrixMut" | "PerRowMut" | "Table" | "TableMut")) if !is_region => {
                let message =
                    format!("`{name}` needs a region: take `row: Row` or `tile: Tile<64, 64>` first, or use a `View`");
                return Err(Error::new_spanned(kind, message));
            }
            Some(name @ ("Transposed" | "TransposedMut" | "PerColumnMut")) if !is_region || inputs.is_row => {
                return Err(Error::new_spanned(
                    kind,
                    format!("`{name}` needs a 2-D tile: take `tile: Tile<64, 64>` first"),
                ));
            }
            Some("DisjointSlice") if is_region => {
                let message = "a `DisjointSlice` belongs to single threads: write rows and tiles to a `MatrixMut`";
                return Err(Error::new_spanned(kind, message));
            }
            Some(name @ ("Lhs" | "Rhs" | "Gathered" | "Im2col" | "Output")) if inputs.level != Level::Tile => {
                let message = format!("`{name}` needs a tile-level kernel: take `block: Block<YourTile>` first");
                return Err(Error::new_spanned(kind, message));
            }
            Some(name @ ("PanelsMut" | "Sequences")) if inputs.level != Level::Chain => {
                return Err(Error::new_spanned(
                    kind,
                    format!("`{name}` needs a chain kernel: take `team: Team` first"),
                ));
            }
            _ if matches!(&kind, Type::Reference(reference) if reference.mutability.is_some()) => {
                return Err(Error::new_spanned(
                    kind,
                    format!(
                        "every thread would hold this `&mut`: use `{}<T>`",
                        if is_region { "MatrixMut" } else { "DisjointSlice" }
                    ),
                ));
            }
            _ if inputs.passed.len() == MAX_PARAMETERS => {
                let message = format!("a kernel takes at most {MAX_PARAMETERS} arguments: pass some in a slice");
                return Err(Error::new_spanned(input, message));
            }
            _ => {
                MakeStatic.visit_type_mut(&mut kind);
                inputs.passed.push(kind);
                inputs.names.push(match &*input.pat {
                    syn::Pat::Ident(pattern) => syn::ext::IdentExt::unraw(&pattern.ident).to_string(),
                    _ => format!("argument_{}", inputs.passed.len()),
                });
            }
        }
    }
    let gives_shape =
        |kind| type_name(kind).is_some_and(|name| name.starts_with("Matrix") || name.starts_with("Transposed"));
    if inputs.level == Level::Region && !inputs.passed.iter().any(gives_shape) {
        let message = "a kernel over rows or tiles takes its shape from a `MatrixMut` or a `Matrix`: add one";
        return Err(Error::new_spanned(&signature.inputs, message));
    }
    Ok(inputs)
}

/// The last word of a type's path, or of the path inside an `Option`.
fn type_name(kind: &Type) -> Option<String> {
    let last = if let Type::Path(path) = kind { path.path.segments.last()? } else { return None };
    match &last.arguments {
        syn::PathArguments::AngleBracketed(inner) if last.ident == "Option" => match inner.args.first()? {
            GenericArgument::Type(inner) => type_name(inner),
            _ => None,
        },
        _ => Some(last.ident.to_string()),
    }
}

/// Gives each reference the lifetime `'static`, because an associated type cannot elide one.
struct MakeStatic;

impl VisitMut for MakeStatic {
    fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
        reference.lifetime = Some(syn::Lifetime::new("'static", reference.and_token.span));
        self.visit_type_mut(&mut reference.elem);
    }
}

fn instance(signature: &Signature, inputs: &Inputs, values: &[&GenericArgument], targets: &Targets) -> TokenStream {
    let Targets { archs, uses_pdl, pass } = targets;
    let (dsl, function) = (quote!(::tilewright_dsl), &signature.ident);
    let name = entry_name(function, values);
    // These aliases bind the signature's generic parameters to this instance's values.
    let aliases = signature.generics.params.iter().zip(values).map(|(parameter, value)| match parameter {
        GenericParam::Const(syn::ConstParam { ident, ty, .. }) => quote!(const #ident: #ty = #value;),
        GenericParam::Type(syn::TypeParam { ident, .. }) => quote!(type #ident = #value;),
        GenericParam::Lifetime(_) => TokenStream::new(),
    });
    let Inputs { context, level, passed, names, .. } = inputs;
    let tuple = quote_spanned!(signature.inputs.span()=> (#(#passed,)*));
    let region = context.as_ref().filter(|_| *level == Level::Region);
    let tile = context.as_ref().filter(|_| region.is_none());
    let tile = tile.map_or(quote!(None), |context| quote!(<#context as #dsl::Context>::TILE));
    let spec = region.map_or(
        quote!(None),
        |region| quote_spanned!(region.span()=> Some(<#region as ::tilewright_dsl::region::Layout>::SPEC)),
    );
    let is_chain = *level == Level::Chain;
    let function_name = syn::ext::IdentExt::unraw(function).to_string();
    let (compiled, this) = (pass.compiled(&name), quote!(#function<#(#values),*>));
    let safe = signature.unsafety.is_none().then(|| quote!(unsafe impl #dsl::SafeKernel for #this {}));

    let (module, mut entries, mut arms) = (quote!(#dsl::descriptor), Vec::new(), Vec::new());
    let forms = [
        (quote!(#module::Form::Aligned), "", true),
        (quote!(#module::Form::Skewed), "_skewed", inputs.is_row),
        (quote!(#module::Form::Strided), "_strided", region.is_some()),
    ];
    for (form, suffix, _) in forms.into_iter().filter(|(.., is_needed)| *is_needed) {
        let name = format!("{name}{suffix}");
        // With both architectures, the `sm_80` entry point has the plain name.
        if archs.len() > 1 {
            let hopper_name = format!("{name}_sm90a");
            let hopper = pass.compiled(&hopper_name);
            arms.push(quote!((#form, #module::Arch::Sm90a) => #hopper));
            entries.push((hopper_name, Some("sm_90a"), form.clone()));
        }
        let code = if suffix.is_empty() { quote!(Self::compiled()) } else { pass.compiled(&name) };
        arms.push(quote!((#form, _) => #code));
        entries.push((name, if archs.len() > 1 { Some("sm_80") } else { archs.first().copied() }, form));
    }
    entries.retain(|&(ref name, arch, _)| {
        pass.compiles(&Entry { name, declared_at: function.span(), level: *level, arch })
    });
    let entry = entries.into_iter().map(|(name, _, form)| {
        let fields: Vec<_> = (0..passed.len()).map(|index| format_ident!("__argument{index}")).collect();
        let first = context.as_ref().map(|_| quote!(__context,));
        let call = quote!(|#first (#(#fields,)*): #tuple| #function::<#(#values),*>(#first #(#fields),*));
        let start = match region {
            Some(region) => Start::Region { region: region.to_token_stream(), form },
            None => Start::Context { context: context.as_ref().map(Type::to_token_stream), uses_pdl: *uses_pdl },
        };
        entry_point(&name, start, std::slice::from_ref(&tuple), call)
    });
    quote! {
        #[allow(dead_code)]
        const _: () = {
            #(#aliases)*

            unsafe impl #dsl::Kernel for #this {
                type Parameters = #tuple;
                const NAME: &'static str = #name;
                const FUNCTION: &'static str = #function_name;
                const NAMES: &'static [&'static str] = &[#(#names),*];
                const REGION: Option<#dsl::descriptor::RegionSpec> = #spec;
                const TILE: Option<#dsl::descriptor::TileSpec> = #tile;
                const IS_CHAIN: bool = #is_chain;

                fn compiled() -> Option<&'static #dsl::descriptor::Compiled> {
                    // Naming the function checks its bounds on the host too.
                    let _ = #function::<#(#values),*>;
                    #compiled
                }

                fn compiled_as(form: #module::Form, arch: #module::Arch) -> Option<&'static #module::Compiled> {
                    match (form, arch) {
                        #(#arms,)*
                        _ => None,
                    }
                }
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
