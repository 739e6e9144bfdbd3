//! The build pass that the crate is being compiled in, which the builder names in an environment variable.
//!
//! The builder compiles a kernel crate once to list its entry points, and then once for each entry point alone, so that
//! no kernel leaks into another's module. The host's compilation embeds the results.

use std::path::PathBuf;
use std::{env, fs, process};

use proc_macro2::{Span, TokenStream};
use quote::quote;

pub enum BuildPass {
    /// For the host. The folder holds a descriptor for each kernel that a build script compiled.
    Host(Option<PathBuf>),
    /// For the device, to learn the entry points.
    List,
    /// For the device, with the entry point of this name.
    Entry(String),
}

/// An entry point that a macro could generate.
pub struct Entry<'a> {
    pub name: &'a str,
    pub declared_at: Span,
    pub level: Level,
    /// The architecture that its tile or `#[kernel(arch: [..])]` names for it, which overrides the builder's.
    pub arch: Option<&'a str>,
}

/// What an entry point works on, which decides how it is compiled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Thread,
    /// A kernel over a `Row` or a `Tile`.
    Region,
    Chain,
    /// A tile-level kernel. If the macro cannot see the tile, the builder finds out whether it is for `sm_80`.
    Tile,
}

impl Level {
    fn name(self) -> &'static str {
        match self {
            Self::Thread => "thread",
            Self::Region => "region",
            Self::Chain => "chain",
            Self::Tile => "tile",
        }
    }
}

impl BuildPass {
    pub fn current() -> Self {
        match env::var("TILEWRIGHT_DEVICE_PASS") {
            Ok(pass) => pass.strip_prefix("entry:").map_or(Self::List, |name| Self::Entry(name.into())),
            Err(_) => Self::Host(env::var_os("TILEWRIGHT_COMPILED").map(PathBuf::from)),
        }
    }

    /// Declares `entry` to the builder, and returns whether this pass compiles it.
    pub fn compiles(&self, entry: &Entry<'_>) -> bool {
        match self {
            Self::Host(_) => false,
            Self::Entry(name) => name == entry.name,
            Self::List => {
                let (at, level) = (entry.declared_at.unwrap(), entry.level.name());
                let arch = entry.arch.map(|arch| format!("@{arch}")).unwrap_or_default();
                println!("tilewright.entry {} {level}{arch} {} {} {}", entry.name, at.line(), at.column(), at.file());
                false
            }
        }
    }

    /// An expression for the kernel's `Option<&'static Compiled>`.
    pub fn compiled(&self, name: &str) -> TokenStream {
        let Self::Host(Some(folder)) = self else { return quote!(::core::option::Option::None) };
        let file = folder.join(format!("{name}.rs"));
        match file.to_str().filter(|_| file.exists()) {
            Some(file) => quote!({
                static COMPILED: ::tilewright_dsl::descriptor::Compiled = ::core::include!(#file);
                ::core::option::Option::Some(&COMPILED)
            }),
            None => quote!(::core::option::Option::None),
        }
    }
}

/// If the builder found errors in device code, prints them as this compiler's own and stops it.
///
/// No token carries the position of such an error, but cargo passes on each JSON diagnostic on a compiler's standard
/// error. An editor's macro server has no `--error-format`, and keeps running.
pub fn report_device_errors() {
    if let Some(file) = env::var_os("TILEWRIGHT_ERRORS")
        && env::args_os().any(|argument| argument == "--error-format=json")
        && let Ok(errors) = fs::read_to_string(file)
    {
        eprint!("{errors}");
        process::exit(1);
    }
}

/// How an entry point starts, before it reads its arguments.
pub enum Start {
    /// It makes its context of this type, if it has one. Under PDL it first waits for the previous kernel.
    Context { context: Option<TokenStream>, uses_pdl: bool },
    /// It finds its region of this type, and runs in this `Form`.
    Region { region: TokenStream, form: TokenStream },
}

/// The function behind an entry point. It reads each tuple type of `lists` from the parameter array, and passes
/// them to the closure `body`, after the context or the region if there is one.
pub fn entry_point(name: &str, start: Start, lists: &[TokenStream], body: TokenStream) -> TokenStream {
    let dsl = quote!(::tilewright_dsl);
    let kinds: Vec<_> = lists.iter().map(|list| quote!(<#list as #dsl::parameter::Parameters>::KINDS)).collect();
    let first_kinds = &kinds[0];
    let read = |reader: TokenStream| quote!(#(<#lists as #dsl::parameter::Parameters>::read(#reader)),*);
    let (context_kinds, run) = match start {
        Start::Context { context, uses_pdl } => {
            let kinds = context.as_ref().map(|context| quote!(<#context as #dsl::Context>::KINDS,));
            let context = context.map(|context| quote!(<#context as #dsl::Context>::enter(&mut reader, #first_kinds),));
            let (wait, read) = (uses_pdl.then(|| quote!(reader.use_pdl();)), read(quote!(&mut reader)));
            (kinds, quote!(#wait (#body)(#context #read)))
        }
        Start::Region { region, form } => {
            let (spec, read) = (quote!(<#region as #dsl::region::Layout>::SPEC), read(quote!(reader)));
            let vector = quote!(const { #dsl::region::vector_len(#spec, #first_kinds) });
            let run =
                quote!(#dsl::region::enter::<#region>(reader, #form, #vector, |region, reader| (#body)(region, #read)));
            (Some(quote!(&[#dsl::parameter::Kind::Division],)), run)
        }
    };
    let measure = quote!(#dsl::parameter::measure(&[#context_kinds #(#kinds),*]));
    quote! {
        #[unsafe(export_name = #name)]
        unsafe extern "ptx-kernel" fn __tilewright_entry(
            words: #dsl::parameter::Words<{ #measure.1 }>,
        ) {
            let mut reader = #dsl::parameter::Reader::new(&words.0, const { #measure.0 });
            unsafe { #run }
        }
    }
}
