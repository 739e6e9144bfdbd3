//! The variants that a GEMM chooses from when it names no family: the stock ones, and the registered ones.

use std::sync::{LazyLock, PoisonError, RwLock};

use tilewright_dsl::GemmFamily;

use crate::GemmVariant;
use crate::error::{Error, Result};
use crate::ops::registered;
use crate::ops::stock::{block_scaled_variants, gemm_variants, grouped_variants, native_variants, quantized_variants};

/// How a GEMM's operands are encoded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operands {
    Plain,
    BlockScaled,
    Quantized,
}

impl Operands {
    fn of(variant: &GemmVariant) -> Self {
        match (variant.tile.weights, variant.tile.scales) {
            (Some(_), _) => Self::Quantized,
            (_, Some(_)) => Self::BlockScaled,
            _ => Self::Plain,
        }
    }
}

/// For each kind of [`Operands`], the dense variants and then the grouped ones.
type Lists = [[&'static [GemmVariant]; 2]; 3];

static LISTS: LazyLock<RwLock<Lists>> = LazyLock::new(|| {
    let stock = [gemm_variants(), grouped_variants(), block_scaled_variants(), quantized_variants(), native_variants()];
    let list = |operands, is_grouped| {
        let belongs = |it: &&GemmVariant| Operands::of(it) == operands && it.groups.is_some() == is_grouped;
        &*stock.into_iter().flatten().filter(belongs).cloned().collect::<Vec<_>>().leak()
    };
    RwLock::new(
        [Operands::Plain, Operands::BlockScaled, Operands::Quantized].map(|it| [list(it, false), list(it, true)]),
    )
});

pub(super) fn variants(operands: Operands, is_grouped: bool) -> &'static [GemmVariant] {
    LISTS.read().unwrap_or_else(PoisonError::into_inner)[operands as usize][usize::from(is_grouped)]
}

/// Makes the variants of `F` compete with the stock ones in every later GEMM of this process that names no family.
///
/// `F` is a `gemm!` or `grouped_gemm!` with no epilogue. Registering twice changes nothing; earlier plans stay valid.
/// A `conv_wgrad!` is registered with [`register_wgrad`](crate::register_wgrad).
pub fn register<F: GemmFamily>() -> Result<()> {
    if F::REFERENCE.is_some() || F::STRIPS.is_some() {
        let reason = "its epilogue is custom, so it cannot be registered; select it with `family`".to_owned();
        return Err(Error::NoVariant { family: F::NAME, reason });
    }
    let mut shared = LISTS.write().unwrap_or_else(PoisonError::into_inner);
    let mut lists = *shared;
    for variant in F::variants() {
        let list = &mut lists[Operands::of(variant) as usize][usize::from(variant.groups.is_some())];
        registered::append(list, F::NAME, variant)?;
    }
    *shared = lists;
    Ok(())
}
