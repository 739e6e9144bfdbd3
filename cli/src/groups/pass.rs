//! How flags and messages name the tensors of each pass.

use clap::builder::{PossibleValue, TypedValueParser};
use tilewright::recipe::Pass;

use crate::choice::one_of;

pub fn names() -> impl TypedValueParser<Value = Pass> {
    let named = |pass: Pass, help: &'static str| (PossibleValue::new(pass.name()).help(help), pass);
    one_of([
        named(Pass::Fprop, "Y[T,N] from X and W"),
        named(Pass::Dgrad, "DX[T,K] from DY and W"),
        named(Pass::Wgrad, "DW[G,N,K] from DY and X"),
    ])
}

/// The two operands, in the library's order, and the result.
pub fn tensors(pass: Pass) -> [&'static str; 3] {
    match pass {
        Pass::Fprop => ["X", "W", "Y"],
        Pass::Dgrad => ["DY", "W", "DX"],
        Pass::Wgrad => ["DY", "X", "DW"],
    }
}

/// The letter of the reduction axis.
pub fn summed(pass: Pass) -> char {
    match pass {
        Pass::Fprop => 'K',
        Pass::Dgrad => 'N',
        Pass::Wgrad => 'T',
    }
}
