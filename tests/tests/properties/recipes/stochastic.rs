//! NVFP4's rounding of gradients.

use tilewright::recipe::{Copies, Nvfp4Scaling, Quantizer, Role};
use tilewright::{DType, Device, Result};

use super::fixtures::{assert_matches, bits, noise, quantize_row, recipe, upload};
use super::reference::Call;

const GRID: [f64; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

#[test]
fn the_mean_is_the_value_and_neighbours_are_independent() -> Result<()> {
    const BLOCKS: usize = 8192;
    // 2688 makes the tensor's scale 1, and 6 each block's.
    let block = [0.01, -0.1, 0.25, 0.49, 0.6, -0.93, 1.1, 1.4, -1.77, 2.2, 2.9, 3.3, -4.1, 5.5, 1.5, 6.0];
    let (device, values) = (Device::best()?, [block.repeat(BLOCKS), vec![2688.0; 128]].concat());
    let x = upload(&device, DType::F32, &values, &[values.len() / 128, 128])?;
    let quantized = Quantizer::new(&device, recipe("nvfp4"), Role::Gradient)?.quantize(&x, Copies::Rowwise)?;
    let restored = quantized.rowwise().unwrap().to_f64()?;
    let errors = |k: usize| (0..BLOCKS).map(|index| restored[16 * index + k] - f64::from(block[k])).collect::<Vec<_>>();
    let mut deviations = Vec::new();
    for (k, value) in block.into_iter().map(|value| f64::from(value).abs()).enumerate() {
        let (low, high) =
            (GRID.iter().rfind(|&&it| it <= value).unwrap(), GRID.iter().find(|&&it| it >= value).unwrap());
        assert!((0..BLOCKS).all(|index| [low, high].contains(&&restored[16 * index + k].abs())), "{value}");
        deviations.push(((value - low) * (high - value)).sqrt());
        // Four standard errors. Rounding to nearest is off by at least three times that.
        let (bias, allowed) =
            (errors(k).iter().sum::<f64>() / BLOCKS as f64, 4.0 * deviations[k] / (BLOCKS as f64).sqrt());
        assert!(bias.abs() <= allowed, "{value} is off by {bias}, and chance explains {allowed}");
    }
    for (first, second) in (0..16).flat_map(|first| (0..first).map(move |second| (first, second))) {
        let covariance = errors(first).iter().zip(errors(second)).map(|(a, b)| a * b).sum::<f64>() / BLOCKS as f64;
        let allowed = 5.0 * deviations[first] * deviations[second] / (BLOCKS as f64).sqrt();
        assert!(covariance.abs() <= allowed, "values {first} and {second} have covariance {covariance}");
    }
    Ok(())
}

#[test]
fn values_that_share_a_draw_round_independently() -> Result<()> {
    const TILES: usize = 512;
    // Half way between two codes. A draw serves two blocks, 64 apart, of two rows, 8 apart.
    let values: Vec<f32> = (0..TILES * 16 * 80).map(|at| if at % 16 == 15 { 6.0 } else { 2.5 }).collect();
    let (device, places) = (Device::best()?, [0, 64, 8 * 80, 8 * 80 + 64].map(|first| first..first + 15));
    let x = upload(&device, DType::BF16, &values, &[TILES * 16, 80])?;
    let quantized = Quantizer::new(&device, recipe("nvfp4"), Role::Gradient)?.quantize(&x, Copies::Rowwise)?;
    let (restored, places) = (quantized.rowwise().unwrap().to_f64()?, places.into_iter().flatten().collect::<Vec<_>>());
    for (index, first) in places.iter().enumerate() {
        for second in &places[..index] {
            let agreeing = restored.chunks(16 * 80).filter(|tile| tile[*first] == tile[*second]).count() as f64;
            // Five standard errors of a fair coin.
            assert!((agreeing - TILES as f64 / 2.0).abs() < 2.5 * (TILES as f64).sqrt(), "{first} and {second}");
        }
    }
    Ok(())
}

#[test]
fn the_seed_alone_decides_the_bits() -> Result<()> {
    let codes = |seed| bits(&quantize_row(Nvfp4Scaling::new().seed(seed), Role::Gradient, DType::BF16, &noise(99, 1))?);
    assert_eq!(codes(7)?, codes(7)?);
    assert_ne!(codes(7)?, codes(7 + (1 << 32))?);
    Ok(())
}

#[test]
fn each_replay_of_a_graph_draws_new_bits() -> Result<()> {
    let (device, recipe) = (Device::best()?, recipe("nvfp4"));
    let (quantizer, x) =
        (Quantizer::new(&device, recipe, Role::Gradient)?, upload(&device, DType::BF16, &noise(640, 2), &[20, 32])?);
    let quantized = quantizer.allocate(x.shape(), Copies::Both)?;
    let (graph, mut seen) = (device.stream().capture(|| quantizer.quantize_into(&x, &quantized))?, Vec::new());
    for number in 0..3 {
        graph.launch()?;
        assert_matches(Call { number, ..Call::first(recipe, Role::Gradient) }, &x, &quantized);
        let found = bits(quantized.rowwise().unwrap())?;
        assert!(!seen.contains(&found));
        seen.push(found);
    }
    Ok(())
}
