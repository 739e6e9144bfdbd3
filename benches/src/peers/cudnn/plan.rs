//! cuDNN execution plans, built from engine configs.

use std::fmt;
use std::sync::Arc;

use tilewright::{Result, Stream, Tensor};

use super::SCALES;
use super::config::{Config, Source};
use super::descriptor::Descriptor;
use super::graph::{FIRST_ID, dense_strides};
use super::sys::{Pointer, Raw, attribute, failure, kind};

const MAX_WORKSPACE_BYTES: usize = 2 << 30;

/// An execution plan. It owns its compiled kernels, so it must outlive the CUDA graphs that captured it.
pub(crate) struct Plan {
    descriptor: Descriptor,
    config: Config,
    workspace_bytes: usize,
}

impl Config {
    /// Builds the config's execution plan. Several threads may build plans at once.
    pub fn build(self) -> Result<Arc<Plan>> {
        let library = &self.source.library;
        let _current = library.device.enter()?;
        let descriptor = Descriptor::new(library.api, kind::EXECUTION_PLAN)?
            .with(attribute::EXECUTION_PLAN_ENGINE_CONFIG, &[self.descriptor.raw])?
            .with(attribute::EXECUTION_PLAN_HANDLE, &[library.handle])?
            .finalize()?;
        let workspace_bytes = descriptor.value::<i64>(attribute::EXECUTION_PLAN_WORKSPACE_SIZE)? as usize;
        if workspace_bytes > MAX_WORKSPACE_BYTES {
            return Err(failure(format!("{} wants {workspace_bytes} bytes of workspace", self.name)));
        }
        Ok(Arc::new(Plan { descriptor, config: self, workspace_bytes }))
    }
}

impl Plan {
    /// The factor by which the plan scales the gradient.
    pub fn scale(&self) -> f64 {
        SCALES[..self.config.form().scales].iter().product::<f32>().into()
    }

    /// Views the start of `room` as the dW \[K, R, S, C / groups\] that the plan writes, in its type and layout.
    pub fn gradient(&self, room: &Tensor) -> Result<Tensor> {
        let Source { wgrad, form, .. } = &*self.config.source;
        let shape = wgrad.gradient_shape();
        room.reinterpret(form.output, shape, dense_strides(shape, form.layout), 0)
    }

    /// x and dy must be dense and match the plan. They and `room`, which receives dW, must be 16-byte aligned.
    pub fn launch(self: &Arc<Self>, stream: &Stream, [x, dy, room]: [&Tensor; 3]) -> Result<()> {
        let (dw, workspace) = (self.gradient(room)?, stream.workspace(self.workspace_bytes.max(1))?);
        let mut uses = vec![x, dy, &dw];
        uses.extend(&self.config.source.library.scales[..self.config.form().scales]);
        let pointer = |tensor: &Tensor| Pointer(tensor.address() as Raw);
        let pointers: Vec<_> = uses.iter().copied().map(pointer).collect();
        let (plan, scratch) = (self.clone(), pointer(workspace.as_any()));
        uses.push(workspace.as_any());
        stream.submit_foreign(&uses, move |stream| plan.execute(stream, &pointers, scratch))
    }

    /// `pointers` are in the order of the tensors' ids.
    fn execute(&self, stream: Raw, pointers: &[Pointer], workspace: Pointer) -> Result<()> {
        let library = &self.config.source.library;
        let ids: Vec<i64> = (FIRST_ID..).take(pointers.len()).collect();
        let pack = Descriptor::new(library.api, kind::VARIANT_PACK)?
            .with(attribute::VARIANT_PACK_WORKSPACE, &[workspace])?
            .with(attribute::VARIANT_PACK_DATA_POINTERS, pointers)?
            .with(attribute::VARIANT_PACK_UNIQUE_IDS, &ids)?
            .finalize()?;
        let _turn = library.turn_on(stream)?;
        // SAFETY: the descriptors are live and match the tensors, which the stream keeps alive for the work.
        let status = unsafe { (library.api.cudnnBackendExecute)(library.handle, self.descriptor.raw, pack.raw) };
        library.api.check(status, "cudnnBackendExecute", &self.config.name)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.config.form(), self.config.name)
    }
}
