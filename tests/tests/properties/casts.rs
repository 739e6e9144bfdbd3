//! The device's conversions against the host's, on every 16-bit pattern.

use tilewright::{Device, Element, Float, Grid, Result, bf16, e4m3, e5m2, f16};
use tilewright_tests::casts::{round, widen};

fn patterns<T: Element>() -> Vec<T> {
    (0..1 << (8 * size_of::<T>())).map(T::from_word).collect()
}

/// Every f16 and bf16, which include each tie between two 8-bit values, and the `f32` on either side of each.
fn samples() -> Vec<f32> {
    let exact = patterns::<f16>().into_iter().map(f16::to_f32).chain(patterns::<bf16>().into_iter().map(bf16::to_f32));
    exact.flat_map(|value| [value.next_down(), value, value.next_up()]).collect()
}

fn same(device: f32, host: f32) -> bool {
    device.to_bits() == host.to_bits() || (device.is_nan() && host.is_nan())
}

macro_rules! casts_match_the_host {
    ($($name:ident: $type:ty;)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            let (device, grid, wide, narrow) = (Device::best()?, Grid::new([8], [256]), samples(), patterns::<$type>());
            let (rounded, widened) = (device.zeros::<$type>([wide.len()])?, device.zeros::<f32>([narrow.len()])?);
            device.kernel::<round<$type>>()?.launch(grid, (&device.upload(&wide, [wide.len()])?, &rounded))?;
            device.kernel::<widen<$type>>()?.launch(grid, (&device.upload(&narrow, [narrow.len()])?, &widened))?;
            for (value, got) in wide.into_iter().zip(rounded.to_vec()?) {
                let (got, expected) = (Float::to_f32(got), <$type>::from_f32(value).to_f32());
                assert!(same(got, expected), "{value:e} rounds to {got:e}, and on the host to {expected:e}");
            }
            for (value, got) in narrow.into_iter().zip(widened.to_vec()?) {
                assert!(same(got, value.to_f32()), "{:#x} widens to {got:e}", value.to_word());
            }
            Ok(())
        }
    )*};
}

casts_match_the_host! {
    f16_casts_match_the_host: f16;
    bf16_casts_match_the_host: bf16;
    e4m3_casts_match_the_host: e4m3;
    e5m2_casts_match_the_host: e5m2;
}
