//! The history and the update of delayed scaling.

use tilewright::recipe::{AmaxRule, Copies, DelayedScaling, Quantizer, Role};
use tilewright::{DType, Device, Result};

use super::fixtures::{assert_matches, noise, recipe, upload};
use super::reference::{Call, amax};

fn state(quantizer: &Quantizer) -> Result<(f32, Vec<f32>)> {
    Ok((quantizer.scale().unwrap().to_vec()?[0], quantizer.amax_history().unwrap().to_vec()?))
}

/// The scale after each of these steps.
fn scales(settings: DelayedScaling, role: Role, maxima: &[f32]) -> Result<Vec<f32>> {
    let device = Device::best()?;
    let quantizer = Quantizer::new(&device, settings.into(), role)?;
    let step = |&amax: &f32| {
        quantizer.quantize(&device.upload(&[amax], [1, 1])?, Copies::Rowwise)?;
        quantizer.update()?;
        Ok(state(&quantizer)?.0)
    };
    maxima.iter().map(step).collect()
}

#[test]
fn six_steps_of_a_captured_graph_follow_transformer_engine_but_for_the_first() -> Result<()> {
    let device = Device::best()?;
    let quantizer = Quantizer::new(&device, DelayedScaling::new().history_len(3).into(), Role::Input)?;
    let (x, quantized) = (device.zeros::<f32>([1, 1])?, quantizer.allocate(&[1, 1], Copies::Both)?);
    let step = device.stream().capture(|| quantizer.quantize_into(&x, &quantized).and_then(|()| quantizer.update()))?;
    for (amax, used, element, history, scale) in [
        (2.0, 224.0, 448.0, [0.0, 0.0, 2.0], 224.0),
        (8.0, 224.0, 448.0, [0.0, 2.0, 8.0], 56.0),
        (1.0, 56.0, 56.0, [0.0, 8.0, 1.0], 56.0),
        (1.0, 56.0, 56.0, [0.0, 1.0, 1.0], 56.0),
        (1.0, 56.0, 56.0, [0.0, 1.0, 1.0], 448.0),
        (0.0, 448.0, 0.0, [0.0, 1.0, 1.0], 448.0),
    ] {
        x.write(&[amax])?;
        step.launch()?;
        assert_eq!(state(&quantizer)?, (scale, history.to_vec()));
        let restored = element * f64::from(1.0f32 / used);
        assert_eq!(quantized.columnwise().unwrap().to_f64()?, [restored], "a copy keeps the scale that made it");
    }
    Ok(())
}

#[test]
fn the_margin_the_rule_and_the_format_set_the_scale() -> Result<()> {
    let plain = DelayedScaling::new();
    assert_eq!(scales(plain.margin(3), Role::Weight, &[3.0])?, [56.0 / 3.0]);
    assert_eq!(scales(plain, Role::Gradient, &[-8.0, 2.0])?, [7168.0; 2]);
    assert_eq!(scales(plain.amax_rule(AmaxRule::MostRecent), Role::Input, &[8.0, 2.0])?, [56.0, 224.0]);
    assert_eq!(scales(plain.history_len(1), Role::Input, &[8.0, 2.0])?, [56.0, 224.0]);
    assert_eq!(scales(plain, Role::Input, &[1e-40])?, [f32::MAX]);
    Ok(())
}

#[test]
fn infinity_and_nan_leave_no_trace() -> Result<()> {
    let short = DelayedScaling::new().history_len(3);
    for odd in [f32::INFINITY, f32::NAN] {
        assert_eq!(scales(short, Role::Input, &[2.0, odd, 4.0, 1.0])?, [224.0, 224.0, 112.0, 112.0]);
        assert_eq!(scales(short, Role::Input, &[odd, 2.0])?, [0.0, 224.0]);
        assert_eq!(
            scales(short.amax_rule(AmaxRule::MostRecent), Role::Input, &[2.0, odd, 4.0])?,
            [224.0, 224.0, 112.0]
        );
    }
    let quantizer = Quantizer::new(&Device::best()?, short.into(), Role::Input)?;
    quantizer.amax_history().unwrap().write(&[2.0, f32::INFINITY, f32::NAN])?;
    quantizer.update()?;
    assert_eq!(state(&quantizer)?.0, 224.0, "nor in a history that was written from elsewhere");
    Ok(())
}

#[test]
fn a_scale_that_has_seen_no_data_comes_from_the_tensor_itself() -> Result<()> {
    let (device, tiny) = (Device::best()?, 2f32.powi(-40));
    let quantizer = Quantizer::new(&device, recipe("delayed"), Role::Gradient)?;
    let step = |value: f32| -> Result<f64> {
        let quantized = quantizer.quantize(&device.upload(&[value], [1, 1])?, Copies::Rowwise)?;
        quantizer.update()?;
        Ok((quantized.rowwise().unwrap().to_f64()?[0] as f32).into())
    };
    assert_eq!([step(0.0)?, step(7.0 * tiny)?], [0.0, f64::from(7.0 * tiny)], "zeros are no data");
    assert_eq!(step(7.0)?, f64::from(7.0 * tiny), "the history now clips");
    quantizer.forget_history()?;
    assert_eq!(step(28.0)?, 28.0);
    Ok(())
}

#[test]
fn calls_between_updates_share_a_slot_and_cast_with_the_stored_scale() -> Result<()> {
    let (device, recipe) = (Device::best()?, recipe("delayed"));
    let (quantizer, values) = (Quantizer::new(&device, recipe, Role::Input)?, noise(130 * 24, 1));
    quantizer.scale().unwrap().write(&[37.3])?;
    for rows in [130, 1] {
        let x = upload(&device, DType::F32, &values[..rows * 24], &[rows, 24])?;
        let call = Call { delayed_scale: Some(37.3), ..Call::first(recipe, Role::Input) };
        assert_matches(call, &x, &quantizer.quantize(&x, Copies::Columnwise)?);
    }
    assert_eq!(state(&quantizer)?.1[..2], [amax(values), 0.0]);
    Ok(())
}

#[test]
fn many_histories_of_any_length_move_once_each() -> Result<()> {
    let (device, lens) = (Device::best()?, [1, 2, 255, 256, 257, 1024]);
    let (other_stream, mut all) = (device.new_stream()?, Vec::new());
    for index in 0..40 {
        let history: Vec<f32> = noise(lens[index % 6], index as u32).into_iter().map(f32::abs).collect();
        let quantizer = Quantizer::new(&device, DelayedScaling::new().history_len(history.len()).into(), Role::Input)?;
        quantizer.amax_history().unwrap().write(&history)?;
        all.push((if index < 6 { quantizer.on(&other_stream).portable(true) } else { quantizer }, history));
    }
    let stateless = Quantizer::new(&device, recipe("block"), Role::Input)?;
    Quantizer::update_all(&all.iter().map(|(it, _)| it).chain([&stateless, &all[7].0]).collect::<Vec<_>>())?;
    for (quantizer, mut history) in all {
        let scale = 448.0 / amax(history.iter().copied());
        history.rotate_left(1);
        history[0] = 0.0;
        assert_eq!(state(&quantizer)?, (scale, history));
    }
    assert!(stateless.scale().is_none() && stateless.amax_history().is_none());
    Ok(())
}
