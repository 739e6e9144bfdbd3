//! GEMMs with quantised weights.

use tilewright::reference::GemmCheck;
use tilewright::testing::FamilyTest;
use tilewright::{
    Accumulation, Activation, DType, Device, DeviceDescription, Gemm, GemmVariant, QuantizedWeights, Result, Tensor,
    WeightBlocks, WeightFormat, bf16, f16, quantized_variants,
};
use tilewright_tests::families::{Decoding, OddTiles, OwnFormats, Q5_1, SavingDecoded};

use crate::fixtures::matrix;

#[test]
fn dense_variants_match_the_reference() {
    let [dense, _] = FamilyTest::stock_quantized();
    dense.quick().run();
}

#[test]
fn grouped_variants_match_the_reference() {
    let [_, grouped] = FamilyTest::stock_quantized();
    grouped.quick().run();
}

#[test]
fn a_family_with_its_own_epilogue_sees_rows_and_columns_as_its_caller_does() {
    FamilyTest::of::<Decoding>().cases(12).run();
    FamilyTest::of::<SavingDecoded>().cases(12).run();
}

#[test]
fn a_format_of_ones_own_needs_only_its_description() {
    FamilyTest::of::<OwnFormats>().run();
}

#[test]
fn the_check_expects_a_nan_amax_where_an_offset_turns_infinity_into_nan() -> Result<()> {
    let device = Device::best()?;
    let weights = QuantizedWeights::quantize(&device.random(DType::F32, [16, 64], 1)?, WeightFormat::Q4_1)?;
    let x = matrix::<bf16>(&device, [1, 64], |_, col| if col == 3 { f32::INFINITY } else { 1.0 });
    let amax = device.zeros::<f32>([1])?;
    let gemm = Gemm::quantized(&x, &weights).amax(&amax);
    let (check, y) = (GemmCheck::of(&gemm)?, gemm.run::<f32>()?);
    assert!(amax.to_vec()?[0].is_nan() && check.check(&y)?.passed);
    amax.write(&[f32::INFINITY])?;
    assert!(!check.check(&y)?.passed);
    Ok(())
}

#[test]
fn quantising_moves_no_value_by_more_than_a_step_and_keeps_nan() -> Result<()> {
    let device = Device::best()?;
    let source = device.random(DType::F32, [6, 512], 1)?;
    let (values, broken) =
        (source.to_f64()?, matrix::<f32>(&device, [1, 256], |_, col| if col == 7 { f32::NAN } else { 1.0 }));
    let range = 2.0 * values.iter().fold(0.0, |most: f64, value| most.max(value.abs()));
    for format in WeightFormat::ALL.into_iter().chain([Q5_1]) {
        let weights = QuantizedWeights::quantize(&source, format)?;
        let (decoded, step) =
            (weights.decode::<f32>()?.to_f64()?, range / f64::from((1 << format.layout().bits()) - 2));
        assert!(decoded.iter().zip(&values).all(|(found, value)| (found - value).abs() <= step), "{format}");
        let rows = weights.decode_rows::<f32>(&device.stream(), &device.upload(&[5, 0, 5], [3])?)?;
        assert_eq!(rows.to_f64()?, [&decoded[5 * 512..], &decoded[..512], &decoded[5 * 512..]].concat());
        assert!(QuantizedWeights::quantize(&broken, format)?.decode::<f32>()?.to_vec()?[7].is_nan(), "{format}");
    }
    Ok(())
}

fn operands(device: &Device, dtype: DType, [m, n, k]: [usize; 3], format: WeightFormat) -> (Tensor, QuantizedWeights) {
    let weights = QuantizedWeights::quantize(&device.random(DType::F32, [n, k], 2).unwrap(), format).unwrap();
    (device.random(dtype, [m, k], 1).unwrap(), weights)
}

#[test]
fn a_bias_an_activation_and_a_residual_pass_through_a_tall_tiles_registers() {
    let device = Device::best().unwrap();
    let ((x, weights), d) =
        (operands(&device, DType::BF16, [140, 136, 96], WeightFormat::Q4_0), device.zeros::<bf16>([140, 136]).unwrap());
    let tall = quantized_variants()
        .iter()
        .filter(|it| it.groups.is_none() && it.tile.rows >= 128 && it.name.contains("bf16_q4_0"));
    for (variant, (bias, dtype)) in
        tall.flat_map(|it| [([1, 136], DType::BF16), ([140, 1], DType::F32)].map(|how| (it, how)))
    {
        let (bias, c) = (device.random(dtype, bias, 3).unwrap(), device.random(dtype, [140, 136], 4).unwrap());
        let gemm =
            Gemm::quantized(&x, &weights).variant(variant.name).bias(&bias).plus(0.5, &c).activation(Activation::Gelu);
        gemm.run_into(&d).unwrap();
        let report = GemmCheck::of(&gemm).unwrap().check(&d).unwrap();
        assert!(report.passed, "{}: {report}", variant.name);
    }
}

#[test]
fn a_tile_that_rounds_weights_rounds_each_to_nearest() -> Result<()> {
    let device = Device::best()?;
    let identity = |row, col| f32::from(row == col);
    let half = matrix::<f16>(&device, [64, 64], identity).erase();
    let brain = matrix::<bf16>(&device, [64, 64], identity).erase();
    for (x, format) in [(&half, WeightFormat::Q4_0), (&half, WeightFormat::Q8_0), (&brain, WeightFormat::Q4_0)] {
        let weights = operands(&device, x.dtype(), [64, 100, 64], format).1;
        let rounds = |it: &&GemmVariant| {
            (it.accumulation, it.inputs.0, it.tile.weights) == (Accumulation::Fast, x.dtype(), Some(format))
        };
        let gemm = Gemm::quantized(x, &weights).variant(quantized_variants().iter().find(rounds).unwrap().name);
        let expected =
            if x.dtype() == DType::F16 { weights.decode::<f16>()?.erase() } else { weights.decode::<bf16>()?.erase() };
        assert_eq!(gemm.accumulation(Accumulation::Fast).run::<f32>()?.t().to_f64()?, expected.to_f64()?);
    }
    Ok(())
}

#[test]
fn weights_are_rounded_only_where_the_output_is_no_more_precise() {
    let weights = QuantizedWeights::placeholder(WeightFormat::Q4_0, [14336, 4096]).unwrap();
    let chosen = |rows: usize, input, output| {
        let (x, y) =
            (Tensor::placeholder(input, [rows, 4096]).unwrap(), Tensor::placeholder(output, [rows, 14336]).unwrap());
        let variant =
            Gemm::quantized(&x, &weights).explain_for(&y, &DeviceDescription::h200()).unwrap().candidates[0].variant;
        (variant.tile.rows, variant.accumulation)
    };
    assert_eq!(chosen(1, DType::BF16, DType::BF16), (16, Accumulation::Promoted));
    for (input, output) in [(DType::BF16, DType::BF16), (DType::F16, DType::F16), (DType::F16, DType::BF16)] {
        assert_eq!(chosen(2048, input, output), (256, Accumulation::Fast));
    }
    for (input, output) in [(DType::BF16, DType::F32), (DType::F16, DType::F32), (DType::BF16, DType::F16)] {
        assert_eq!(chosen(2048, input, output).1, Accumulation::Promoted);
    }
}

#[test]
fn what_does_not_suit_quantised_weights_is_refused() {
    let device = Device::best().unwrap();
    let ((x, q4), (wide, q8)) = (
        operands(&device, DType::BF16, [2, 8, 64], WeightFormat::Q4_0),
        operands(&device, DType::F32, [2, 8, 64], WeightFormat::Q8_0),
    );
    let d = device.zeros::<f32>([2, 8]).unwrap();
    let refused = |outcome: Result<()>, expected: &str| {
        let message = outcome.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    };
    refused(Gemm::quantized(&wide, &q4).run_into(&d), "holds f32, but q4_0 weights multiply f16 or bf16");
    refused(Gemm::quantized(&x.narrow(1, ..32).unwrap(), &q4).run_into(&d), "so K = 64");
    refused(Gemm::quantized(&x, &q4).swap_operands(true).run_into(&d), "do not swap");
    refused(
        Gemm::quantized(&x, &q8).launch(&Gemm::quantized(&x, &q4).plan(&d).unwrap(), &d),
        "which takes bf16 x q4_0",
    );
    refused(Gemm::quantized(&x, &q4).family::<OddTiles>(()).run_into(&d), "A and B are bf16 x q4_0, and it takes only");
    refused(QuantizedWeights::quantize(&wide.narrow(1, ..32).unwrap(), WeightFormat::Q4_0).map(drop), "not row-major");
    refused(WeightBlocks::new(WeightFormat::Q4_0, [2, 32], vec![0; 35]).map(drop), "take 36 bytes, not 35");
    let blocks = WeightBlocks::new(WeightFormat::Q4_0, [1, 64], vec![0; 36]).unwrap();
    refused(blocks.gather(1, &[0..32, 32..48]).map(drop), "32..48 cuts a block");
    refused(QuantizedWeights::placeholder(WeightFormat::Q8_0, [1 << 30, 1 << 30]).map(drop), "tiles of 64x64");
}
