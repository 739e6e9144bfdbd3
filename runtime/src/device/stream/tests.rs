use std::sync::Arc;

use crate::device::handle::Device;
use crate::device::simulator_options::SimulatorOptions;
use crate::device::stream::{Allocator, Stream};
use crate::device::tensor::Tensor;
use crate::error::{Error, Result};
use crate::{Arch, Compiled, DType};

/// Each thread adds the parameter's second word to its own `u32` of the array at the first.
const ADD: &str = "
.version 8.0
.target sm_80
.address_size 64
.visible .entry add(.param .align 8 .b8 add_param_0[16])
{
    .reg .b32 %r<4>;
    .reg .b64 %rd<4>;
    ld.param.u64 %rd1, [add_param_0];
    ld.param.u32 %r1, [add_param_0+8];
    mov.u32 %r2, %tid.x;
    mul.wide.u32 %rd2, %r2, 4;
    add.s64 %rd3, %rd1, %rd2;
    ld.global.u32 %r3, [%rd3];
    add.s32 %r3, %r3, %r1;
    st.global.u32 [%rd3], %r3;
    ret;
}";

fn compiled() -> &'static Compiled {
    static KERNEL: std::sync::LazyLock<Compiled> = std::sync::LazyLock::new(|| {
        let zlib_ptx = miniz_oxide::deflate::compress_to_vec_zlib(ADD.as_bytes(), 1).leak();
        Compiled::new(("add", "tests.rs:4"), Arch::Sm80, (None, 1, 0), false, zlib_ptx)
    });
    &KERNEL
}

fn add(stream: &Stream, tensor: &Tensor<u32>, amount: u64, threads: u32) -> Result<()> {
    let function = stream.device().function(compiled())?;
    stream.launch(&function, [1; 3], [threads, 1, 1], &[tensor.address(), amount], &[tensor.as_any()])
}

#[test]
fn a_download_waits_for_the_stream_that_wrote() -> Result<()> {
    let device = Device::best()?;
    let (stream, tensor) = (device.new_stream()?, device.zeros::<u32>([3])?);
    let start = stream.event()?;
    (0..100).try_for_each(|_| add(&stream, &tensor, 2, 3))?;
    let end = stream.event()?;
    drop(stream);
    assert_eq!(tensor.to_vec()?, [200; 3]);
    assert!(!end.since(&start)?.is_zero());
    Ok(())
}

#[test]
fn a_graph_runs_only_when_launched() -> Result<()> {
    let device = Device::best()?;
    let (stream, tensor) = (device.new_stream()?, device.upload(&[1u32, 2], [2])?);
    let graph = stream.capture(|| add(&stream, &tensor, 10, 2).and_then(|()| add(&stream, &tensor, 5, 1)))?;
    assert_eq!(tensor.to_vec()?, [1, 2]);
    graph.launch()?;
    graph.launch()?;
    assert_eq!(tensor.to_vec()?, [31, 22]);
    Ok(())
}

#[test]
fn a_graph_keeps_its_tensors_and_one_workspace_alive() -> Result<()> {
    let device = Device::simulator_with(SimulatorOptions::default().memory_bytes(1000));
    let stream = device.stream();
    let graph = stream.capture(|| {
        stream.fill(device.zeros::<u8>([100])?.as_any(), 1)?;
        (0..5).try_for_each(|_| stream.fill(stream.workspace(300)?.as_any(), 0))
    })?;
    graph.launch()?;
    assert_eq!(device.free_bytes()?, 600);
    drop(graph);
    assert_eq!(device.free_bytes()?, 1000);
    Ok(())
}

#[test]
fn a_capture_refuses_what_it_cannot_repeat_and_ends() -> Result<()> {
    let device = Device::best()?;
    let (stream, other, tensor) = (device.new_stream()?, device.new_stream()?, device.zeros::<u8>([1])?);
    assert!(matches!(stream.capture(|| tensor.to_vec().map(drop)), Err(Error::Capturing { .. })));
    assert!(matches!(stream.capture(|| other.fill(tensor.as_any(), 1)), Err(Error::Capturing { .. })));
    stream.fill(tensor.as_any(), 7)?;
    assert_eq!(tensor.to_vec()?, [7]);
    Ok(())
}

#[test]
fn a_workspace_is_reused_but_never_shared() -> Result<()> {
    let stream = Device::best()?.new_stream()?;
    stream.reserve_workspace(4096)?;
    let first = stream.workspace(100)?.address();
    let held = stream.workspace(4096)?;
    assert_eq!(held.address(), first);
    assert_ne!(stream.workspace(100)?.address(), first);
    Ok(())
}

/// An allocator whose keep-alive guards are clones of `owners`, so that a test can count them.
struct Mock {
    device: Device,
    owners: Option<Arc<()>>,
}

impl Allocator for Mock {
    fn allocate(&self, dtype: DType, shape: &[usize]) -> Result<Tensor, String> {
        self.device.empty(dtype, shape).map_err(|error| error.to_string())
    }

    fn keep(&self, _: &Tensor) -> Option<Box<dyn Send>> {
        Some(Box::new(self.owners.clone()?))
    }
}

fn stream_of(device: &Device, owners: Option<&Arc<()>>) -> Stream {
    // SAFETY: `Device::empty` gives the requested type and shape, aligned to 256 bytes, in this stream's order.
    unsafe { device.stream().allocating_from(Arc::new(Mock { device: device.clone(), owners: owners.cloned() })) }
}

#[test]
fn an_external_workspace_is_kept_only_if_it_is_small_and_the_allocator_agrees() -> Result<()> {
    let (device, owners) = (Device::simulator(), Arc::new(()));
    let (agrees, refuses, free) = (stream_of(&device, Some(&owners)), stream_of(&device, None), device.free_bytes()?);
    for (stream, bytes, kept) in [
        (&refuses, 300, 0),
        (&agrees, (32 << 20) + 1, 0),
        (&agrees, 300, 300),
        (&agrees, 100, 300),
        (&agrees, 500, 500),
    ] {
        stream.reserve_workspace(bytes)?;
        assert_eq!(free - device.free_bytes()?, kept, "after {bytes}");
        assert_eq!(Arc::strong_count(&owners), 2 + usize::from(kept > 0));
    }
    Ok(())
}

#[test]
fn a_kept_workspace_in_use_is_neither_shared_nor_given_back() -> Result<()> {
    let (device, first, second) = (Device::simulator(), Arc::new(()), Arc::new(()));
    let held = stream_of(&device, Some(&first)).workspace(300)?;
    let (stream, address) = (stream_of(&device, Some(&second)), held.address());
    for bytes in [100, 500] {
        assert_ne!(stream.workspace(bytes)?.address(), address);
        assert_eq!(Arc::strong_count(&first), 2);
    }
    drop(held);
    assert_eq!(stream.workspace(100)?.address(), address);
    Ok(())
}

#[test]
fn bad_launches_are_errors() -> Result<()> {
    let (device, other) = (Device::simulator(), Device::simulator());
    let (stream, tensor) = (device.stream(), device.zeros::<u32>([2])?);
    assert!(matches!(add(&stream, &tensor, 1, 3), Err(Error::Fault { kernel: "add", .. })));
    assert!(matches!(add(&other.stream(), &tensor, 1, 2), Err(Error::WrongDevice { .. })));
    let short = stream.launch(&device.function(compiled())?, [1; 3], [1; 3], &[tensor.address()], &[]);
    assert!(matches!(short, Err(Error::BadKernel { .. })));
    Ok(())
}

#[test]
fn the_simulator_refuses_hours_of_work_unless_forced() {
    let work = crate::device::simulator_cost::SimulatorCost::launches(550_000);
    let admit = |unlimited| Device::simulator_with(SimulatorOptions::default().unlimited(unlimited)).admit_work(work);
    let message = admit(false).unwrap_err().to_string();
    assert!(message.contains("9 minutes") && message.contains("TILEWRIGHT_SIM_UNLIMITED=1"), "{message}");
    assert!(admit(true).is_ok());
}
