//! Random tensors.

use tilewright::{DType, Device, Float, Result, SimulatorOptions, bf16, e4m3, e5m2, f16};

use crate::fixtures::assert_refused;

#[test]
fn values_are_standard_normal_and_independent() -> Result<()> {
    const COUNT: usize = 1 << 17;
    let device = Device::best()?;
    let [values, others] = [1, 2].map(|seed| device.random(DType::F32, [COUNT + 1], seed).unwrap().to_f64().unwrap());
    let expect = |what: &str, term: &dyn Fn(usize) -> f64, mean: f64, variance: f64| {
        let found = (0..COUNT).map(term).sum::<f64>() / COUNT as f64;
        assert!((found - mean).abs() < 4.0 * (variance / COUNT as f64).sqrt(), "{what}: {found}, not {mean}");
    };
    expect("mean", &|i| values[i], 0.0, 1.0);
    expect("variance", &|i| values[i].powi(2), 1.0, 2.0);
    expect("fourth moment", &|i| values[i].powi(4), 3.0, 96.0);
    expect("share beyond 3", &|i| f64::from(values[i].abs() > 3.0), 0.0027, 0.0027);
    expect("neighbours' correlation", &|i| values[i] * values[i + 1], 0.0, 1.0);
    expect("seeds' correlation", &|i| values[i] * others[i], 0.0, 1.0);
    Ok(())
}

#[test]
fn every_device_and_type_rounds_the_same_sequence() -> Result<()> {
    fn compare<T: Float>(device: &Device, wide: &[f32]) -> Result<()> {
        let found = device.random(T::DTYPE, [50, 100], 9)?.typed::<T>()?.to_vec()?;
        assert!(
            found.iter().zip(wide).all(|(found, &wide)| found.to_word() == T::from_f32(wide).to_word()),
            "{}",
            T::DTYPE
        );
        Ok(())
    }
    let simulator = Device::simulator_with(SimulatorOptions::default().sm_count(1));
    let (device, wide) = (Device::best()?, simulator.random(DType::F32, [5000], 9)?.typed::<f32>()?.to_vec()?);
    let types = [compare::<f32>, compare::<f16>, compare::<bf16>, compare::<e4m3>, compare::<e5m2>];
    types.into_iter().try_for_each(|compare| compare(&device, &wide))
}

#[test]
fn only_floats_are_made() -> Result<()> {
    assert_refused!(Device::best()?.random(DType::U32, [4], 0), BadKernel, "not u32");
    Ok(())
}
