//! The stock kernels' code.

use std::io::Write;

use tilewright::{Accumulation, DType, gemm_variants, kernels, ptx};
use tilewright_codegen::Ptxas;

#[test]
fn ptxas_assembles_every_kernel_with_no_spills_and_no_serialised_wgmma() {
    let Some(ptxas) = Ptxas::find() else {
        // The test harness would swallow `eprintln!`.
        let notice = b"\nSKIPPED: no ptxas checked the kernels for spills. Put one on PATH, or set TILEWRIGHT_PTXAS\n";
        return std::io::stderr().write_all(notice).unwrap();
    };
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
    for variant in gemm_variants() {
        let code = ptx(variant.compiled.expect(variant.name));
        let multiplier = match (variant.inputs.0, variant.accumulation) {
            (DType::F32, Accumulation::Promoted) => "ld.shared.v4.f32",
            _ if variant.tile.is_portable() => "mma.sync",
            _ => "wgmma.mma_async",
        };
        assert!(code.contains(multiplier), "{}", variant.name);
        assert!(!code.split_whitespace().any(|word| word.split('.').next() == Some("call")), "{}", variant.name);
    }
}

#[test]
fn portable_kernels_ask_nothing_of_a_consumer_ampere_that_it_lacks() {
    for variant in gemm_variants().iter().filter(|variant| variant.tile.is_portable()) {
        let compiled = variant.compiled.expect(variant.name);
        assert!(ptx(compiled).contains(".target sm_80") && !compiled.starts_early, "{}", variant.name);
        assert!(compiled.shared_bytes <= 99 << 10, "{}", variant.name);
    }
}

/// Each costs every user compile time, in rustc and again in the driver.
#[test]
fn the_variants_stay_within_their_budget() {
    let tuned = gemm_variants().iter().filter(|variant| !variant.tile.is_portable() && variant.inputs.0 != DType::F32);
    assert!(tuned.clone().count() <= 120, "{} 8- and 16-bit variants for Hopper", tuned.count());
    assert!(kernels().len() <= 500, "{} kernels in all", kernels().len());
}
