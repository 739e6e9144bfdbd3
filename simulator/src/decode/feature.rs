//! Which cards have an instruction.

use super::{Operand, Statement};
use crate::card::Feature;
use crate::program::{Source, Special};

/// The feature that a card needs for the instruction, unless every card from Ampere on has it.
pub(crate) fn feature(s: &Statement) -> Option<Feature> {
    let has_prefix = |prefixes: &[&str]| s.has_any_that(|it| prefixes.iter().any(|prefix| it.starts_with(prefix)));
    let reads_cluster = s.operands.iter().any(|operand| {
        use Special::*;
        let Operand::Value(Source::Special(special)) = operand else { return false };
        matches!(special, Cluster(_) | ClusterCount(_) | BlockInCluster(_) | ClusterSize(_) | Rank | RankCount)
    });
    Some(match s.name {
        "wgmma" => Feature::Wgmma,
        "tcgen05" => Feature::Tcgen05,
        "cp" if has_prefix(&["cta_group", "tile::scatter4"]) => Feature::Tcgen05,
        "redux" if s.has("f32") => Feature::Tcgen05,
        "cvt" if s.has("rs") => Feature::Tcgen05,
        "mma" if has_prefix(&["kind::"]) => Feature::ScaledMma,
        "clusterlaunchcontrol" => Feature::Blackwell,
        "st" if s.has("bulk") => Feature::Blackwell,
        "min" | "max" if s.operands.len() == 4 => Feature::Blackwell,
        "ldmatrix" | "stmatrix" if has_prefix(&["b8"]) => Feature::Blackwell,
        _ if has_prefix(&["e2m", "e3m2", "ue8m0", "f32x2", "tile::gather4"]) => Feature::Blackwell,
        "elect" | "stmatrix" | "setmaxnreg" | "griddepcontrol" | "mapa" | "getctarank" | "tensormap" => Feature::Hopper,
        "st" | "red" | "fence" if has_prefix(&["async"]) => Feature::Hopper,
        "add" | "sub" | "mul" | "ex2" | "tanh" | "setp" | "set" | "atom" | "red" if has_prefix(&["bf16"]) => {
            Feature::Hopper
        }
        "atom" | "red" if has_prefix(&["v2", "v4", "v8", "b128"]) => Feature::Hopper,
        _ if reads_cluster => Feature::Hopper,
        _ if has_prefix(&[
            "bulk",
            "cluster",
            "shared::cluster",
            "try_wait",
            "expect_tx",
            "complete_tx",
            "tensormap",
        ]) =>
        {
            Feature::Hopper
        }
        _ if has_prefix(&["e4m3", "e5m2"]) => Feature::Fp8,
        _ => return None,
    })
}
