//! cuDNN 9's weight gradient, through its backend API.

mod config;
mod descriptor;
mod graph;
mod plan;
mod sys;

use std::sync::{Arc, Mutex, MutexGuard};

use tilewright::{Device, Result, Tensor, lock};

pub(crate) use self::config::Config;
pub(crate) use self::graph::Wgrad;
pub(crate) use self::plan::Plan;
use self::sys::{Api, LibraryHandle, failure};

/// The scales of x, of dy and of an 8-bit result. The last keeps a sum of a million normal products within e4m3.
const SCALES: [f32; 3] = [0.5, 0.25, 0.0625];

/// The library, started on one GPU.
pub(crate) struct Cudnn {
    api: &'static Api,
    /// The handle is never destroyed, as its last stream may no longer exist.
    handle: LibraryHandle,
    /// Serialises use of the handle, which has one stream at a time.
    turn: Mutex<()>,
    device: Device,
    scales: Vec<Tensor>,
    pub version: String,
}

impl Cudnn {
    pub fn open(device: &Device) -> Result<Arc<Self>> {
        device.description().driver_version.ok_or_else(|| failure("it needs a GPU".to_owned()))?;
        let (api, _current, mut handle) = (Api::find()?, device.enter()?, LibraryHandle::default());
        // SAFETY: `cudnnCreate` writes one pointer, to `handle`.
        let (status, version) = unsafe { ((api.cudnnCreate)(&mut handle), (api.cudnnGetVersion)()) };
        let version = format!("{}.{}.{}", version / 10_000, version / 100 % 100, version % 100);
        api.check(status, "cudnnCreate", &version)?;
        let scales = SCALES.iter().map(|&scale| Ok(device.upload(&[scale; 4], [4])?.erase())).collect::<Result<_>>()?;
        Ok(Arc::new(Self { api, handle, turn: Mutex::default(), device: device.clone(), scales, version }))
    }

    /// Has the library work on `stream` until the guard is dropped.
    fn turn_on(&self, stream: sys::Raw) -> Result<MutexGuard<'_, ()>> {
        let turn = lock(&self.turn);
        // SAFETY: the cuDNN handle is never destroyed, and `stream` is a live CUDA stream.
        let status = unsafe { (self.api.cudnnSetStream)(self.handle, stream) };
        self.api.check(status, "cudnnSetStream", "").map(|()| turn)
    }
}
