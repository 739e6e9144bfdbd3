//! Products that make no sense are typed errors, which name the operand.

use tilewright::{Accumulation, DType, Device, Gemm, Result, bf16, e4m3, f16, gemm_variants};
use tilewright_tests::families::{Affine, OddTiles, Saving};

use crate::fixtures::{assert_refused, filled};

#[test]
fn shapes_must_make_a_product() -> Result<()> {
    let device = Device::best()?;
    let (a, b, d) = (device.zeros::<bf16>([4, 8])?, device.zeros::<bf16>([8, 6])?, filled::<f32>(&device, [6, 4], 5.0));
    assert_refused!(Gemm::new(&a, &b.t()).run::<f32>(), BadArgument, "B has shape [6, 8]", "A has shape [4, 8]");
    assert_refused!(Gemm::new(&a, &b).run_into(&d), BadArgument, "D has shape [6, 4]", "M = 4");
    assert_refused!(Gemm::new(&a.reshape([32])?, &b).run::<f32>(), BadArgument, "A has shape [32]", "matrix");
    assert_refused!(Gemm::new(&a, &b).scales(&d, &d).run::<f32>(), BadArgument, "the scale of A", "single value");
    assert_eq!(d.to_vec()?, [5.0; 24]);
    Ok(())
}

#[test]
fn types_must_be_those_of_a_variant() -> Result<()> {
    let device = Device::best()?;
    let [single, half, brain] = [DType::F32, DType::F16, DType::BF16].map(|dtype| device.empty(dtype, [8, 8]).unwrap());
    assert_refused!(Gemm::new(&single, &half).run::<f32>(), NoVariant, "f32 x f16", "never rounded unasked");
    assert_refused!(Gemm::new(&half, &brain).run::<f32>(), NoVariant, "f16 x bf16", "bf16 x bf16");
    assert_refused!(Gemm::new(&half, &half).run::<u8>(), BadArgument, "D holds u8");
    assert_refused!(Gemm::new(&half, &half).family::<OddTiles>(()).run::<f32>(), NoVariant, "OddTiles");
    Ok(())
}

#[test]
fn a_named_variant_must_exist_and_fit() -> Result<()> {
    let device = Device::best()?;
    let fast = gemm_variants().iter().find(|variant| variant.accumulation == Accumulation::Fast).unwrap();
    let (a, b) = (device.empty(fast.inputs.0, [16, 16])?, device.empty(fast.inputs.1, [16, 16])?);
    let wide = device.zeros::<bf16>([16, 16])?;
    assert_refused!(Gemm::new(&a, &b).variant("quick").run::<f32>(), NoVariant, "no variant named `quick`");
    assert_refused!(Gemm::new(&a, &b).variant(fast.name).run::<f32>(), NoVariant, "fast accumulation");
    assert_refused!(Gemm::new(&wide, &wide).variant(fast.name).run::<f32>(), NoVariant, fast.name, "bf16 x bf16");
    Ok(())
}

#[test]
fn an_output_must_have_memory_of_its_own() -> Result<()> {
    let device = Device::best()?;
    let (a, b, d) = (device.zeros::<bf16>([8, 8])?, device.zeros::<bf16>([8, 8])?, device.zeros::<f32>([8, 8])?);
    let (corner, peak) = (d.narrow(0, 7..)?.narrow(1, 7..)?, device.zeros::<f32>([1])?);
    let gemm = Gemm::new(&a, &b);
    assert_refused!(gemm.run_into(&b.t()), Overlap, "D is written", "overlap B");
    assert_refused!(gemm.scales(&peak, &corner).run_into(&d), Overlap, "the scale of B");
    assert_refused!(gemm.run_into(&d.as_strided([8, 8], [4, 1], 0)?), BadArgument, "share an address");
    assert_refused!(gemm.family::<Saving>((None, &d, &peak)).run_into(&d), Overlap, "argument 2");
    Ok(())
}

#[test]
fn an_epilogues_vectors_must_fit_the_output() -> Result<()> {
    let device = Device::best()?;
    let (a, b) = (device.zeros::<f16>([4, 8])?, device.zeros::<f16>([8, 6])?);
    let (gain, bias) = (device.zeros::<f32>([4])?, device.zeros::<bf16>([12])?);
    let run = |bias: &tilewright::Tensor| Gemm::new(&a, &b).family::<Affine>((1.0f32, &gain, bias)).run::<f32>();
    assert_refused!(run(bias.as_any()), BadArgument, "`Affine`", "argument 3", "N = 12", "N = 6");
    assert_refused!(run(bias.as_strided([6], [2], 0)?.as_any()), BadArgument, "contiguous");
    assert_refused!(run(gain.as_any()), BadArgument, "holds f32, but must hold bf16");
    Ok(())
}

#[test]
fn a_plan_serves_only_the_problem_that_it_was_made_for() -> Result<()> {
    let device = Device::best()?;
    let (wide, d) = (device.zeros::<e4m3>([16, 32])?, device.zeros::<f32>([16, 16])?);
    let (a, shifted, b) = (wide.narrow(1, ..16)?, wide.narrow(1, 1..17)?, wide.narrow(1, 16..)?.t());
    let (gemm, plan) = (Gemm::new(&a, &b), Gemm::new(&a, &b).plan(&d)?);
    assert_refused!(Gemm::new(&wide, &wide.t()).launch(&plan, &d), WrongPlan, "16x16x16", "16x16x32");
    assert_refused!(gemm.launch(&plan, &device.zeros::<f16>([16, 16])?), WrongPlan, "to f32", "to f16");
    assert_refused!(Gemm::new(&shifted, &b).launch(&plan, &d), WrongPlan, "reads A in place", "address");
    assert_refused!(gemm.family::<OddTiles>(()).launch(&plan, &d), WrongPlan, "family");
    assert_refused!(gemm.launch(&gemm.accumulation(Accumulation::Fast).plan(&d)?, &d), WrongPlan, "fast");
    Ok(())
}

#[test]
fn everything_must_be_on_one_device() -> Result<()> {
    let (device, other) = (Device::best()?, Device::simulator());
    let (here, there) = (device.zeros::<bf16>([8, 8])?, other.zeros::<bf16>([8, 8])?);
    let d = device.zeros::<f32>([8, 8])?;
    assert_refused!(Gemm::new(&here, &there).run_into(&d), WrongDevice);
    assert_refused!(Gemm::new(&here, &here).on(&other.stream()).run_into(&d), WrongDevice);
    let foreign_plan = Gemm::new(&there, &there).plan(&other.zeros::<f32>([8, 8])?)?;
    assert_refused!(Gemm::new(&here, &here).launch(&foreign_plan, &d), WrongDevice, "plan");
    Ok(())
}

#[test]
fn sizes_beyond_the_limits_are_refused_before_any_work() -> Result<()> {
    let device = Device::simulator();
    let value = device.zeros::<bf16>([1])?;
    let broadcast = |shape: [usize; 2]| value.as_strided(shape, [0, 0], 0).unwrap();
    let product = |[m, n, k]: [usize; 3]| Gemm::new(&broadcast([m, k]), &broadcast([k, n])).run::<f32>();
    assert_refused!(product([1, 1, 1 << 31]), TooLarge, "A of shape [1, 2147483648]", "2147418112");
    assert_refused!(product([1 << 30, 1 << 30, 1]), OutOfMemory);
    Ok(())
}
