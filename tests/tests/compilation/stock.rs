//! The stock kernels' code.

use std::collections::HashSet;

use tilewright::{Accumulation, Arch, DType, GemmVariant, GroupAxis, gemm_variants, grouped_variants, kernels, ptx};
use tilewright_codegen::Ptxas;
use tilewright_skip::{Need, skip};

fn variants() -> impl Iterator<Item = &'static GemmVariant> {
    gemm_variants()
        .iter()
        .chain(grouped_variants())
        .chain(tilewright::quantized_variants())
        .chain(tilewright::native_variants())
}

#[test]
fn ptxas_assembles_every_kernel_with_no_spills_and_no_serialised_wgmma() {
    let Some(ptxas) = Ptxas::find().or_else(|| skip(Need::Ptxas)) else { return };
    let (kernels, ptxas) = (kernels(), &ptxas);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for share in kernels.chunks(kernels.len().div_ceil(threads)) {
            scope.spawn(move || {
                for kernel in share {
                    let assembly = ptxas.assemble(&ptx(kernel), kernel.arch).expect(kernel.name);
                    let is_clean = assembly.spilled_bytes == 0 && assembly.serialized.is_empty();
                    assert!(assembly.registers > 0 && is_clean, "{}: {assembly:?}", kernel.name);
                }
            });
        }
    });
}

#[test]
fn every_gemm_uses_its_multiplier_and_calls_nothing() {
    for variant in variants() {
        let code = ptx(variant.compiled.expect(variant.name));
        let multiplier = match (variant.inputs.0, variant.accumulation) {
            (DType::F32, Accumulation::Promoted) => "ld.shared.v4.f32",
            _ if variant.tile.is_portable() || (variant.tile.weights.is_some() && variant.tile.rows == 16) => {
                "mma.sync"
            }
            _ => "wgmma.mma_async",
        };
        let multiplier = match variant.tile.arch {
            Arch::Sm100a => "tcgen05.mma",
            Arch::Sm89 | Arch::Sm120a => "mma.sync",
            _ => multiplier,
        };
        assert!(code.contains(multiplier), "{}", variant.name);
        assert!(!code.split_whitespace().any(|word| word.split('.').next() == Some("call")), "{}", variant.name);
    }
}

#[test]
fn portable_kernels_ask_nothing_of_a_consumer_ampere_that_it_lacks() {
    for variant in variants().filter(|variant| variant.tile.is_portable()) {
        let compiled = variant.compiled.expect(variant.name);
        assert!(ptx(compiled).contains(".target sm_80") && !compiled.uses_pdl, "{}", variant.name);
        assert!(compiled.shared_bytes <= 99 << 10, "{}", variant.name);
    }
}

#[test]
fn a_kernel_uses_pdl_only_if_it_waits_for_the_previous_one() {
    for kernel in kernels() {
        assert_eq!(kernel.uses_pdl, ptx(kernel).contains("griddepcontrol.wait;"), "{}", kernel.name);
    }
}

/// Another library's kernel may start at the trigger, and read what the kernel before ours wrote.
#[test]
fn no_kernel_triggers_its_dependents_before_its_own_wait() {
    for kernel in kernels() {
        let code = ptx(kernel).replace("griddepcontrol.wait; griddepcontrol.launch_dependents;", "");
        assert!(!code.contains("launch_dependents"), "{}", kernel.name);
    }
}

/// ptxas holds each to the version that it declares. On such a driver, a row kernel's `sm_80` code stands in for the code
/// that reduces across a cluster.
#[test]
fn every_portable_or_hopper_kernel_loads_on_a_driver_for_cuda_12_0() {
    for kernel in kernels().into_iter().filter(|kernel| matches!(kernel.arch, Arch::Sm80 | Arch::Sm90a)) {
        let has_stand_in = kernels().iter().any(|other| kernel.name.strip_suffix("_sm90a") == Some(other.name));
        let version = if has_stand_in && ptx(kernel).contains("st.async") { ".version 8.1" } else { ".version 8.0" };
        assert!(ptx(kernel).lines().any(|line| line == version), "{}", kernel.name);
    }
}

#[test]
fn only_grouped_variants_have_groups_and_each_name_is_one_kernels() {
    assert!(gemm_variants().iter().all(|variant| variant.groups.is_none()));
    assert!(grouped_variants().iter().all(|variant| variant.groups.is_some()));
    let names: HashSet<_> = kernels().iter().map(|kernel| kernel.name).collect();
    assert!(names.len() == kernels().len() && variants().all(|variant| names.contains(variant.name)));
}

#[test]
fn every_precision_of_the_dense_product_has_both_grouped_forms_on_both_architectures() {
    for (dense, axis) in gemm_variants().iter().flat_map(|dense| [(dense, GroupAxis::M), (dense, GroupAxis::K)]) {
        // Any GPU can serve a request for tf32 with whole `f32` products.
        let serves = |variant: &GemmVariant| {
            (variant.inputs, variant.groups) == (dense.inputs, Some(axis))
                && [dense.accumulation, Accumulation::Promoted].contains(&variant.accumulation)
                && (variant.tile.is_portable() || !dense.tile.is_portable())
                && variant.tile.has_room_to_fuse()
        };
        assert!(grouped_variants().iter().any(serves), "{} has no form with groups along {axis:?}", dense.name);
    }
}

/// Each costs every user compile time, in rustc and again in the driver.
#[test]
fn the_variants_stay_within_their_budget() {
    let tuned = gemm_variants().iter().filter(|variant| !variant.tile.is_portable() && variant.inputs.0 != DType::F32);
    assert!(tuned.clone().count() <= 145, "{} 8- and 16-bit variants for Hopper", tuned.count());
    assert!(kernels().len() <= 720, "{} kernels in all", kernels().len());
}
