//! Ada and both Blackwells, on the simulator. The stock variants' drawn cases run with those of their families.

use tilewright::recipe::{Copies, Quantizer, Recipe, Role, ScaledGemm};
use tilewright::testing::FamilyTest;
use tilewright::{Arch, Card, DType, Device, DeviceDescription, Gemm, Result, SimulatorOptions, TiledScales};
use tilewright_tests::native::{Native, NativeSaving};

use crate::fixtures::assert_refused;

fn simulator(card: Card) -> Device {
    Device::simulator_with(SimulatorOptions::of(card).sm_count(4))
}

#[test]
fn a_users_tiles_match_the_reference() {
    FamilyTest::of::<Native>().run();
}

#[test]
fn a_users_epilogue_matches_the_reference() {
    FamilyTest::of::<NativeSaving>().run();
}

#[test]
fn each_card_takes_its_own_kernels_unless_they_are_ruled_out() -> Result<()> {
    let device = Device::simulator();
    let (a, d) = (device.empty(DType::E4M3, [2048, 2048])?, device.empty(DType::BF16, [2048, 2048])?);
    for (card, arch) in [
        (Card::A100, Arch::Sm80),
        (Card::Rtx4090, Arch::Sm89),
        (Card::B200, Arch::Sm100a),
        (Card::Rtx5090, Arch::Sm120a),
    ] {
        let chosen = |card: &DeviceDescription, portable| -> Result<Arch> {
            Ok(Gemm::new(&a, &a.t()).portable(portable).explain_for(&d, card)?.candidates[0].variant.tile.arch)
        };
        let mut card = DeviceDescription::of(card);
        assert_eq!((chosen(&card, false)?, chosen(&card, true)?), (arch, Arch::Sm80), "{}", card.name);
        // A real card of a model that nobody has verified.
        (card.name, card.ordinal) = ("unverified".to_owned(), Some(0));
        assert_eq!((chosen(&card, false)?, card.native_arch()), (Arch::Sm80, None));
    }
    Ok(())
}

#[test]
fn every_pass_of_the_microscaled_recipes_is_native_on_blackwell() -> Result<()> {
    let recipes = || Recipe::ALL.into_iter().filter(|recipe| recipe.is_emulated());
    for (card, recipe) in [Card::B200, Card::Rtx5090].into_iter().flat_map(|card| recipes().map(move |it| (card, it))) {
        let device = simulator(card);
        let [x, w, dy] =
            [([37, 150], Role::Input), ([131, 150], Role::Weight), ([37, 131], Role::Gradient)].map(|(shape, role)| {
                let tensor = device.random(DType::BF16, shape, shape[0] as u64).unwrap();
                Quantizer::new(&device, recipe, role).unwrap().quantize(&tensor, Copies::Both).unwrap()
            });
        for [a, b] in [[x.rowwise(), w.rowwise()], [dy.rowwise(), w.columnwise()], [dy.columnwise(), x.columnwise()]] {
            let (a, b) = (a.unwrap(), b.unwrap());
            let (k, rows, cols) = (a.shape()[1], a.to_f64()?, b.to_f64()?);
            for portable in [false, true] {
                let gemm = ScaledGemm::new(a, b).portable(portable);
                let d = gemm.run::<f32>()?;
                assert_eq!(gemm.plan(&d)?.is_emulated(), portable, "{recipe} on the {card}");
                let terms = rows.chunks(k).flat_map(|row| cols.chunks(k).map(move |col| row.iter().zip(col)));
                for (found, terms) in d.to_f64()?.into_iter().zip(terms) {
                    let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), (a, b)| (sum + a * b, size + (a * b).abs()));
                    // Each of at most 160 terms loses less than 2^-23 of the largest sum.
                    assert!(
                        (found - sum).abs() <= 160.0 / 8_388_608.0 * size,
                        "{recipe} on the {card}: {found}, {sum}"
                    );
                }
            }
        }
    }
    Ok(())
}

#[test]
fn experts_are_native_too() -> Result<()> {
    let (device, sizes) = (simulator(Card::B200), [5, 0, 155]);
    let (x, w) = (device.random(DType::BF16, [160, 96], 1)?, device.random(DType::BF16, [3, 40, 96], 2)?);
    let sizes = device.upload(&sizes, [3])?;
    for recipe in Recipe::ALL.into_iter().filter(|recipe| recipe.is_emulated()) {
        let x = Quantizer::new(&device, recipe, Role::Input)?.quantize(&x, Copies::Rowwise)?;
        let w = Quantizer::new(&device, recipe, Role::Weight)?.quantize(&w, Copies::Rowwise)?;
        let gemm = ScaledGemm::new(x.rowwise().unwrap(), w.rowwise().unwrap()).grouped_rows(&sizes);
        let [native, emulated] = [false, true].map(|portable| gemm.portable(portable).run::<f32>().unwrap());
        assert!(!gemm.plan(&native)?.is_emulated(), "{recipe}");
        let (native, emulated) = (native.to_f64()?, emulated.to_f64()?);
        let largest = emulated.iter().fold(0.0, |largest: f64, sum| largest.max(sum.abs()));
        assert!(
            largest > 0.0 && native.iter().zip(&emulated).all(|(a, b)| (a - b).abs() <= 1e-5 * largest),
            "{recipe}"
        );
    }
    Ok(())
}

#[test]
fn mxfp4_applies_each_scale_to_its_own_32_values() -> Result<()> {
    for card in [Card::B200, Card::Rtx5090] {
        let device = simulator(card);
        // Each byte is 1.0 and then 2.0.
        let (a, b) = (device.upload(&[0x42u8; 3 * 32], [3, 32])?, device.upload(&[0x42u8; 2 * 32], [2, 32])?.t());
        let of_a = TiledScales::new(&device.upload(&[127u8, 127, 128, 127, 127, 125], [3, 2])?)?;
        let of_b = TiledScales::new(&device.upload(&[127u8, 127, 127, 129], [2, 2])?)?;
        let found = Gemm::new(&a, &b).tiled_scales(&of_a, &of_b).run::<f32>()?.to_vec()?;
        assert_eq!(found, [2.0, 5.0, 3.0, 6.0, 1.25, 2.0].map(|scales| 80.0 * scales), "{card}");
        assert_refused!(Gemm::new(&a, &b).tiled_scales(&of_b, &of_b).run::<f32>(), BadArgument, "scales");
    }
    Ok(())
}

#[test]
fn tiled_scales_need_blackwell() -> Result<()> {
    let device = simulator(Card::H100);
    let (a, scales) =
        (device.random(DType::E4M3, [2, 32], 1)?, TiledScales::new(&device.upload(&[127u8; 2], [2, 1])?)?);
    assert_refused!(Gemm::new(&a, &a.t()).tiled_scales(&scales, &scales).run::<f32>(), WrongArch, "sm_100a");
    Ok(())
}
