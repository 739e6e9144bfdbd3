//! The architectures that a tile can name, and what the macros must know of each.

use std::fmt;

use quote::{ToTokens, format_ident};
use syn::Result;
use syn::parse::ParseStream;

use crate::fields::{Located, parse_choice};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Arch {
    Sm80,
    Sm89,
    #[default]
    Sm90a,
    Sm100a,
    Sm120a,
}

impl Arch {
    const ALL: [Self; 5] = [Self::Sm90a, Self::Sm80, Self::Sm89, Self::Sm100a, Self::Sm120a];

    pub fn parse(input: ParseStream<'_>) -> Result<Located<Self>> {
        let Located { value, span } = parse_choice(input, "an architecture", &Self::ALL.map(Self::name))?;
        Ok(Located { value: Self::ALL.into_iter().find(|arch| arch.name() == value).unwrap_or_default(), span })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sm80 => "sm_80",
            Self::Sm89 => "sm_89",
            Self::Sm90a => "sm_90a",
            Self::Sm100a => "sm_100a",
            Self::Sm120a => "sm_120a",
        }
    }

    pub fn uses_mma_sync(self) -> bool {
        matches!(self, Self::Sm80 | Self::Sm89 | Self::Sm120a)
    }

    pub fn has_tma(self) -> bool {
        !matches!(self, Self::Sm80 | Self::Sm89)
    }

    /// Whether its tensor cores keep only 13 fraction bits of an fp8 sum, so that full accuracy needs promotion.
    pub fn truncates_fp8(self) -> bool {
        matches!(self, Self::Sm89 | Self::Sm90a)
    }

    /// The shared memory of a block. That of `sm_80` is the least of any GPU that runs its code.
    pub fn shared_bytes(self) -> u32 {
        if self.uses_mma_sync() { 101_376 } else { 232_448 }
    }
}

impl Located<Arch> {
    /// Refuses the architectures that only the plain tiles of `gemm!` and `grouped_gemm!` have.
    pub fn require_ampere_or_hopper(self, what: &str) -> Result<Arch> {
        match self.value {
            arch @ (Arch::Sm80 | Arch::Sm90a) => Ok(arch),
            arch => self.refuse(format!("{what} cannot be for {arch}: use sm_80, which that GPU also runs")),
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ToTokens for Arch {
    fn to_tokens(&self, tokens: &mut proc_macro2::TokenStream) {
        let variant = format_ident!("{self:?}");
        tokens.extend(quote::quote!(::tilewright_dsl::descriptor::Arch::#variant));
    }
}
