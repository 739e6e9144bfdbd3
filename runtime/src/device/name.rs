//! Choosing a device by name.

use std::fmt;
use std::io::Write;
use std::str::FromStr;
use std::sync::{Mutex, Once};

use crate::device::handle::Device;
use crate::device::simulator_options::SimulatorOptions;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::{Arch, Card};

/// A choice of device, spelt `auto`, `sim`, `sim:CARD`, `cuda` or `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceName {
    /// The first Hopper GPU, or else the first from Ampere on, or else the simulator. A driver that is installed
    /// but broken or too old is an error.
    #[default]
    Auto,
    /// The one simulated H100 that the whole process shares.
    Simulator,
    /// The same for any card, as in `sim:b200`.
    Simulated(Card),
    /// The GPU with this number.
    Cuda(usize),
}

impl Device {
    /// Opens the device that `TILEWRIGHT_DEVICE` names. The default is a GPU that runs the stock kernels, or else the
    /// simulator, with one notice on standard error. A driver that is broken or too old is an error.
    pub fn best() -> Result<Self> {
        DeviceName::from_env()?.open()
    }
}

impl DeviceName {
    /// What `TILEWRIGHT_DEVICE` says; `auto` if it is unset or empty.
    pub fn from_env() -> Result<Self> {
        let value = std::env::var_os("TILEWRIGHT_DEVICE").filter(|value| !value.is_empty());
        let Some(value) = value else { return Ok(Self::Auto) };
        let value = value.to_string_lossy();
        value.parse().map_err(|_| Error::UnknownDevice { name: format!("TILEWRIGHT_DEVICE={value}") })
    }

    /// Opens the device. The same name always gives the same device.
    pub fn open(self) -> Result<Device> {
        static SIMULATORS: Mutex<Vec<Device>> = Mutex::new(Vec::new());
        match self {
            Self::Cuda(ordinal) => Device::cuda(ordinal),
            Self::Simulator => Self::Simulated(Card::H100).open(),
            Self::Simulated(card) => {
                let mut open = lock(&SIMULATORS);
                let known = open.iter().find(|device| device.description().simulated_card() == Some(card)).cloned();
                Ok(known.unwrap_or_else(|| open.push_mut(Device::simulator_with(SimulatorOptions::of(card))).clone()))
            }
            Self::Auto => best_device(),
        }
    }
}

/// The simulator stands in for a GPU that is absent or older than Ampere, and never for one that fails to open.
fn best_device() -> Result<Device> {
    static NOTICE: Once = Once::new();
    let mut gpus = Vec::new();
    let failure = loop {
        match Device::cuda(gpus.len()) {
            Ok(gpu) if gpu.description().runs(Arch::Sm90a) => return Ok(gpu),
            Ok(gpu) => gpus.push(gpu),
            Err(error) => break error,
        }
    };
    if let Some(gpu) = gpus.iter().find(|gpu| gpu.description().runs(Arch::Sm80)) {
        return Ok(gpu.clone());
    }
    let Error::NoGpu { reason, .. } = failure else { return Err(failure) };
    let reason = gpus.first().map_or(reason, |first| {
        let (name, (major, minor)) = (&first.description().name, first.description().compute_capability);
        format!("{name} (compute capability {major}.{minor}) is older than Ampere, and does not run {}", Arch::Sm80)
    });
    NOTICE.call_once(|| {
        let _ = writeln!(std::io::stderr(), "tilewright: {reason}, so kernels run on the CPU simulator");
    });
    DeviceName::Simulator.open()
}

impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_ascii_lowercase().as_str() {
            "auto" => Some(Self::Auto),
            "sim" => Some(Self::Simulator),
            "cuda" => Some(Self::Cuda(0)),
            other => match other.split_once(':') {
                Some(("cuda", ordinal)) => ordinal.parse().ok().map(Self::Cuda),
                Some(("sim", card)) => card.parse().ok().map(Self::Simulated),
                _ => None,
            },
        }
        .ok_or_else(|| Error::UnknownDevice { name: name.to_owned() })
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Simulator => f.write_str("sim"),
            Self::Simulated(card) => write!(f, "sim:{}", card.name()),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}
