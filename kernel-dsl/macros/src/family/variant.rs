//! One combination of a family's lists.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::Result;

use crate::fields::Located;
use crate::pass::{BuildPass, Entry, Level, Start, entry_point};
use crate::tile::Tile;

pub type Pair = Located<[&'static str; 2]>;

pub struct Variant<Layout> {
    pub name: String,
    pub inputs: Pair,
    pub layout: Located<Layout>,
    pub fast: bool,
    /// The axis that is divided into groups, for a grouped GEMM.
    pub groups: Option<&'static str>,
    pub tile: Tile,
}

/// Whether this names a constant of the author's, which is a `WeightFormat`.
pub fn is_own_format(name: &str) -> bool {
    name.starts_with(char::is_uppercase)
}

pub fn is_quantized(name: &str) -> bool {
    name.starts_with('q') || is_own_format(name)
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
    let is_mxfp8 = |name: &str| name.starts_with("mxfp8");
    if a != b && !(is_fp8(a) && is_fp8(b)) && !(is_mxfp8(a) && is_mxfp8(b)) {
        return inputs.refuse(format!("tensor cores cannot multiply {a} by {b}: use one type, or two fp8 types"));
    }
    Ok(())
}

impl<Layout> Variant<Layout> {
    /// Whether the variant promotes its partial sums into `f32` registers, which only fp8 on Ada and Hopper needs.
    pub fn promotes(&self) -> bool {
        is_fp8(self.inputs.value[0]) && !self.fast && self.tile.arch.truncates_fp8()
    }

    /// The types that the tensor cores multiply. Quantised weights are decoded to the type of A.
    fn multiplied(&self) -> [&'static str; 2] {
        let [a, b] = self.inputs.value;
        [a, if is_quantized(b) { a } else { b }].map(|name| match name {
            "mxfp8" => "e4m3",
            "mxfp8_e5m2" => "e5m2",
            "mxfp4" | "nvfp4" => "e2m1x2",
            element => element,
        })
    }

    /// The paths of the types that the tensor cores multiply.
    pub fn elements(&self) -> [TokenStream; 2] {
        let names = self.multiplied().map(|name| format_ident!("{name}"));
        names.map(|name| match name.to_string().as_str() {
            "f32" | "i8" => quote!(#name),
            "e2m1x2" => quote!(::tilewright_dsl::engine::microscaled::#name),
            _ => quote!(::tilewright_dsl::#name),
        })
    }

    /// Expressions for the variant's pair of `DType`s, and for its `Accumulation`.
    pub fn precision(&self) -> [TokenStream; 2] {
        let stored = self.multiplied().map(|name| name.replace("tf32", "f32").replace("e2m1x2", "u8"));
        let [a, b] = stored.map(|name| format_ident!("{}", name.to_uppercase()));
        let mode = match self.inputs.value[0] {
            "tf32" => quote!(Tf32),
            _ if self.fast => quote!(Fast),
            _ => quote!(Promoted),
        };
        [
            quote!((::tilewright_dsl::DType::#a, ::tilewright_dsl::DType::#b)),
            quote!(::tilewright_dsl::descriptor::Accumulation::#mode),
        ]
    }

    /// Declares the variant to the builder, and returns whether `pass` compiles it.
    pub fn is_compiled_in(&self, pass: &BuildPass) -> bool {
        let arch = Some(self.tile.arch.name());
        pass.compiles(&Entry { name: &self.name, declared_at: self.tile.span, level: Level::Tile, arch })
    }

    /// An entry point that passes a block and the tuples `lists` to `kernel`, in which `__Tile` is the variant's tile.
    pub fn entry_point(&self, lists: &[TokenStream], kernel: TokenStream) -> TokenStream {
        let context = Some(quote!(::tilewright_dsl::tile::Block<__Tile>));
        let entry = entry_point(&self.name, Start::Context { context, uses_pdl: false }, lists, kernel);
        let tiling = self.tile.implement_for(&format_ident!("__Tile"));
        quote!(const _: () = { struct __Tile; #tiling #entry };)
    }
}
