//! Products of quantised matrices, in every recipe and pass.

use tilewright::recipe::{Copies, Quantized, Quantizer, Recipe, Role, RowGroups, Scaled, ScaledGemm};
use tilewright::{DType, Device, Result, Tensor};

use crate::fixtures::assert_refused;

fn quantize(tensor: &Tensor, recipe: Recipe, role: Role) -> Result<Quantized> {
    Quantizer::new(tensor.device(), recipe, role)?.quantize(tensor, Copies::Both)
}

/// x, W and dy, each in its role.
fn quantize_layer([x, w, dy]: [&Tensor; 3], recipe: Recipe) -> Result<[Quantized; 3]> {
    Ok([quantize(x, recipe, Role::Input)?, quantize(w, recipe, Role::Weight)?, quantize(dy, recipe, Role::Gradient)?])
}

fn copies(quantized: &Quantized) -> [&Scaled; 2] {
    [quantized.rowwise().unwrap(), quantized.columnwise().unwrap()]
}

/// Each sum of a row of `a` and one of `b`, and that of its terms' magnitudes.
fn exact(a: &[f64], b: &[f64], k: usize) -> Vec<[f64; 2]> {
    let dot = |a: &[f64], b: &[f64]| {
        a.iter().zip(b).fold([0.0; 2], |[sum, size], (a, b)| [sum + a * b, size + (a * b).abs()])
    };
    a.chunks(k).flat_map(|a| b.chunks(k).map(move |b| dot(a, b))).collect()
}

fn rms_error(found: &[f64], expected: &[[f64; 2]]) -> f64 {
    let errors: f64 = found.iter().zip(expected).map(|(found, [sum, _])| (found - sum).powi(2)).sum();
    (errors / expected.iter().map(|[sum, _]| sum * sum).sum::<f64>()).sqrt()
}

#[test]
fn each_pass_multiplies_the_quantised_values_and_approaches_the_true_product() -> Result<()> {
    let device = Device::best()?;
    let [x, w, dy] = [([37, 150], 1), ([131, 150], 2), ([37, 131], 3)]
        .map(|(shape, seed)| device.random(DType::BF16, shape, seed).unwrap());
    for recipe in Recipe::ALL {
        let [of_x, of_w, of_dy] = quantize_layer([&x, &w, &dy], recipe)?;
        let ([x_rows, x_cols], [w_rows, w_cols], [dy_rows, dy_cols]) = (copies(&of_x), copies(&of_w), copies(&of_dy));
        for (a, b, sources) in [
            (x_rows, w_rows, [x.clone(), w.clone()]),
            (dy_rows, w_cols, [dy.clone(), w.t()]),
            (dy_cols, x_cols, [dy.t(), x.t()]),
        ] {
            let (gemm, d) = (ScaledGemm::new(a, b), device.zeros::<f32>([a.shape()[0], b.shape()[0]])?);
            let plan = gemm.plan(&d)?;
            gemm.launch(&plan, &d)?;
            assert_eq!(plan.is_emulated(), recipe.is_emulated());
            // 8-bit tensor cores keep 13 bits of each of a block's 136 terms, and 16-bit ones 23 of each sum.
            let (found, share) = (d.to_f64()?, if recipe.is_emulated() { 160.0 / 8_388_608.0 } else { 136.0 / 8192.0 });
            let quantised = exact(&a.to_f64()?, &b.to_f64()?, a.shape()[1]);
            assert!(
                found.iter().zip(&quantised).all(|(found, [sum, size])| (found - sum).abs() <= share * size),
                "{recipe}"
            );
            assert!(rms_error(&found, &quantised) < 1e-3, "{recipe}");
            // Half a step of the coarser format: 2^-3 for e5m2, and 2^-2 for e2m1.
            let original = exact(&sources[0].to_f64()?, &sources[1].to_f64()?, sources[0].shape()[1]);
            assert!(
                rms_error(&found, &original) < if matches!(recipe, Recipe::Nvfp4(_)) { 0.25 } else { 0.125 },
                "{recipe}"
            );
        }
    }
    Ok(())
}

#[test]
fn a_block_of_zeros_adds_nothing() -> Result<()> {
    let device = Device::best()?;
    let row: Vec<f32> = (0..256).map(|k| if k < 128 { 0.0 } else { 1.0 }).collect();
    let (x, w) = (device.upload(&row, [1, 256])?.erase(), device.upload(&[1.0f32; 256], [1, 256])?.erase());
    for recipe in Recipe::ALL {
        let (x, w) = (quantize(&x, recipe, Role::Input)?, quantize(&w, recipe, Role::Weight)?);
        let found = ScaledGemm::new(copies(&x)[0], copies(&w)[0]).run::<f32>()?.to_vec()?[0];
        // An inverse scale such as 1/448 is rounded, and so is their product.
        assert!((found - 128.0).abs() <= 128.0 * 2.0 * f32::EPSILON, "{recipe}: {found}");
    }
    Ok(())
}

#[test]
fn experts_get_the_products_of_their_own_rows() -> Result<()> {
    let (device, ranges) = (Device::best()?, [0..16, 16..16, 16..160]);
    let [x, dy] = [1, 2].map(|seed| device.random(DType::BF16, [160, 24], seed).unwrap());
    let (w, sizes) = (device.random(DType::BF16, [3, 8, 24], 3)?, device.upload(&[16, 0, 144], [3])?);
    for recipe in Recipe::ALL {
        let [x, w, dy] = quantize_layer([&x, &w, &dy], recipe)?;
        let ([x_rows, x_cols], w, dy) = (copies(&x), copies(&w)[0], copies(&dy)[1]);
        let y = ScaledGemm::new(x_rows, w).grouped_rows(&sizes).run::<f32>()?.to_f64()?;
        let dw =
            ScaledGemm::new(dy, x_cols).grouped_sums(&sizes).sizes_are_multiples_of_16(true).run::<f32>()?.to_f64()?;
        let [x_rows, x_cols, w, dy] = [x_rows, x_cols, w, dy].map(|scaled| scaled.to_f64().unwrap());
        let (mut of_y, mut of_dw) = (Vec::new(), Vec::new());
        for (rows, w) in ranges.iter().zip(w.chunks(8 * 24)) {
            let own = |all: &[f64]| {
                (0..all.len()).map(|at| if rows.contains(&(at % 160)) { all[at] } else { 0.0 }).collect::<Vec<_>>()
            };
            of_y.extend(exact(&x_rows[24 * rows.start..24 * rows.end], w, 24));
            of_dw.extend(exact(&own(&dy), &x_cols, 160));
        }
        assert!(rms_error(&y, &of_y) < 1e-3 && rms_error(&dw, &of_dw) < 1e-3, "{recipe}");
    }
    Ok(())
}

#[test]
fn matrices_that_do_not_go_together_are_refused() -> Result<()> {
    let device = Device::best()?;
    let (x, sizes) = (device.random(DType::BF16, [32, 32], 1)?, device.upload(&[5, 27], [2])?);
    let [block, nvfp4] = ["block", "nvfp4"].map(|name| quantize(&x, name.parse().unwrap(), Role::Input).unwrap());
    let [rows, cols] = copies(&nvfp4);
    assert_refused!(ScaledGemm::new(copies(&block)[0], rows).run::<f32>(), BadArgument, "NVFP4", "one recipe");
    assert_refused!(ScaledGemm::new(rows, cols).run::<f32>(), BadArgument, "Hadamard");
    assert_refused!(ScaledGemm::new(cols, cols).grouped_sums(&sizes).run::<f32>(), BadArgument, "multiples of 16");
    Ok(())
}

#[test]
fn a_grouped_quantiser_writes_what_both_backward_passes_read_in_place() -> Result<()> {
    let (device, counts) = (Device::best()?, [70, 0, 131]);
    let sizes = device.upload(&counts, [3])?;
    let [x, w, dy] = [(&[201, 48][..], 1), (&[3, 32, 48], 2), (&[201, 32], 3)]
        .map(|(shape, seed)| device.random(DType::BF16, shape, seed).unwrap());
    let exact_dx = tilewright::GroupedGemm::dgrad(&dy, &w, &sizes).run::<f32>()?;
    let exact_dw = tilewright::GroupedGemm::wgrad(&dy, &x, &sizes).run::<f32>()?;
    for recipe in Recipe::ALL.into_iter().filter(|recipe| matches!(recipe, Recipe::Current(_) | Recipe::Block(_))) {
        let quantizer = |role| Quantizer::grouped(&device, recipe, role, 3);
        let by_rows = |role, tensor, groups| quantizer(role)?.by_rows(groups).quantize(tensor, Copies::Both);
        let [groups, other] = [(); 2].map(|()| RowGroups::new(&device.stream(), &sizes, 201).unwrap());
        let w8 = quantizer(Role::Weight)?.quantize(&w, Copies::Both)?;
        let (x8, dy8) = (by_rows(Role::Input, &x, &groups)?, by_rows(Role::Gradient, &dy, &groups)?);
        let dgrad = ScaledGemm::new(copies(&dy8)[0], copies(&w8)[1]).grouped_rows(&sizes);
        let wgrad = ScaledGemm::new(copies(&dy8)[1], copies(&x8)[1]);
        for (gemm, exact) in [(dgrad, &exact_dx), (wgrad.grouped_sums(&sizes), &exact_dw)] {
            let found = gemm.run::<f32>()?;
            assert!(!gemm.plan(&found)?.notes().concat().contains("copied"), "{recipe:?}");
            let wide = |tensor: &Tensor<f32>| tensor.to_vec().unwrap().into_iter().map(f64::from);
            let error =
                rms_error(&wide(&found).collect::<Vec<_>>(), &wide(exact).map(|sum| [sum, 0.0]).collect::<Vec<_>>());
            // One operand has e5m2's rounding error at most, which is 2^-3 of a value.
            assert!(error < 0.125, "{recipe:?}: {error}");
        }
        assert_refused!(wgrad.run::<f32>(), BadArgument, "`grouped_sums`");
        let stray = by_rows(Role::Input, &x, &other)?;
        let mixed = ScaledGemm::new(copies(&dy8)[1], copies(&stray)[1]).grouped_sums(&sizes);
        assert_refused!(mixed.run::<f32>(), BadArgument, "the same `RowGroups`");
    }
    Ok(())
}
