//! The variants that a GEMM chooses from when it names no family: the stock ones, and the registered ones.

use std::sync::{LazyLock, PoisonError, RwLock};

use tilewright_dsl::GemmFamily;

use crate::GemmVariant;
use crate::error::{Error, Result};
use crate::ops::registered;
use crate::ops::stock::{block_scaled_variants, gemm_variants, grouped_variants, quantized_variants};

/// How a GEMM's operands are encoded.
#[derive(Clone, Copy)]
pub(super) enum Operands {
    Plain,
    BlockScaled,
    Quantized,
}

/// For each kind of [`Operands`], the dense variants and then the grouped ones.
type Lists = [[&'static [GemmVariant]; 2]; 3];

static LISTS: LazyLock<RwLock<Lists>> = LazyLock::new(|| {
    let by_groups = |all: &'static [GemmVariant]| all.split_at(all.partition_point(|it| it.groups.is_none())).into();
    RwLock::new([
        [gemm_variants(), grouped_variants()],
        by_groups(block_scaled_variants()),
        by_groups(quantized_variants()),
    ])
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
        let operands = match (variant.tile.weights, variant.tile.scales) {
            (Some(_), _) => Operands::Quantized,
            (_, Some(_)) => Operands::BlockScaled,
            _ => Operands::Plain,
        };
        let list = &mut lists[operands as usize][usize::from(variant.groups.is_some())];
        registered::append(list, F::NAME, variant)?;
    }
    *shared = lists;
    Ok(())
}
