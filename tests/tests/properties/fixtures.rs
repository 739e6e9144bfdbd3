//! Tensors with known values, and assertions on results.

use std::io::Write;

use tilewright::reference::GemmCheck;
use tilewright::{Device, Float, Result, SimulatorOptions, Tensor};

/// The GPU, or a simulator with so few SMs that a small product gives a block several tiles.
pub fn small_device() -> Result<Device> {
    let best = Device::best()?;
    Ok(if best.description().is_simulated {
        Device::simulator_with(SimulatorOptions::default().sm_count(4))
    } else {
        best
    })
}

/// Whether the device is a GPU. If not, it says what the test runs in place of its full size.
pub fn is_full_size(device: &Device, what: &str) -> bool {
    if device.description().is_simulated {
        // The test harness would hide `eprintln!`.
        let _ = writeln!(std::io::stderr(), "SCALED DOWN on the simulator: {what}");
    }
    !device.description().is_simulated
}

/// A GPU needs many more tries than the simulator can afford to show a race.
pub fn effort(device: &Device, simulated: usize, real: usize) -> usize {
    if device.description().is_simulated { simulated } else { real }
}

/// Runs `work` on each item, all at once, each on a thread of its own.
pub fn on_threads<T: Send>(items: impl Iterator<Item = T>, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

/// `value` gets a row and a column. The rows of a batch are numbered on through all of its matrices.
pub fn matrix<T: Float>(device: &Device, shape: impl AsRef<[usize]>, value: impl Fn(usize, usize) -> f32) -> Tensor<T> {
    let shape = shape.as_ref();
    let (len, cols) = (shape.iter().product(), shape[shape.len() - 1]);
    let values: Vec<T> = (0..len).map(|index: usize| T::from_f32(value(index / cols, index % cols))).collect();
    device.upload(&values, shape).unwrap()
}

pub fn filled<T: Float>(device: &Device, shape: impl AsRef<[usize]>, value: f32) -> Tensor<T> {
    matrix(device, shape, |_, _| value)
}

/// Values from -2 to 2, with no period that a tile has.
pub fn integers<T: Float>(device: &Device, shape: impl AsRef<[usize]>, seed: usize) -> Tensor<T> {
    matrix(device, shape, |row, col| ((row * 131 + col * 31 + row * col + seed) % 257 % 5) as f32 - 2.0)
}

#[track_caller]
pub fn assert_exact<A, B, D>(a: &Tensor<A>, b: &Tensor<B>, d: &Tensor<D>) {
    let report = GemmCheck::new(a, b).exact().check(d).unwrap();
    assert!(report.passed, "{report}");
}

/// Asserts an error of this variant, whose message has each of these parts.
macro_rules! assert_refused {
    ($result:expr, $variant:ident $(, $part:expr)*) => {
        let error = crate::fixtures::error_of($result);
        assert!(matches!(error, tilewright::Error::$variant { .. }), "{error:?}");
        $(assert!(error.to_string().contains($part), "{error}");)*
    };
}
pub(crate) use assert_refused;

#[track_caller]
pub fn error_of<T>(result: Result<T>) -> tilewright::Error {
    result.map(drop).expect_err("it should be refused")
}
