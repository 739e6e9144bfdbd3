//! Plans, streams, graphs, and launches that read what the one before wrote.

use tilewright::{ConvWgrad, Convolution, Device, Result, SimulatorOptions, Tensor, bf16, e4m3};

use super::fixtures::{LAYOUTS, assert_exact, same_3x3, shapes};
use crate::fixtures::{effort, filled, integers, on_threads, small_device};

const GRADIENT: [usize; 4] = [8, 3, 3, 5];

/// Five channels go through a copy in the workspace.
fn operands(device: &Device, convolution: Convolution, seed: usize) -> [Tensor<bf16>; 2] {
    let [x, dy] = shapes(convolution, [3, 6, 7, 5], 8);
    [integers(device, x, seed), integers(device, dy, seed + 1)]
}

#[test]
fn threads_share_one_plan_on_their_own_streams_and_on_one() -> Result<()> {
    let device = small_device()?;
    let [x, dy] = operands(&device, same_3x3(), 0);
    let plan = ConvWgrad::new(&x, &dy, same_3x3()).plan(&filled::<f32>(&device, GRADIENT, 0.0))?;
    on_threads(0..4, |thread| {
        let stream = if thread < 2 { device.new_stream()? } else { device.stream() };
        for round in 0..effort(&device, 2, 50) {
            let ([x, dy], dw) =
                (operands(&device, same_3x3(), 4 * round + thread), filled::<f32>(&device, GRADIENT, f32::NAN));
            let wgrad = ConvWgrad::new(&x, &dy, same_3x3()).on(&stream);
            wgrad.launch(&plan, &dw)?;
            assert_exact(wgrad, &dw);
        }
        Ok(())
    })
}

#[test]
fn a_graph_sees_new_values_and_outlives_its_tensors() -> Result<()> {
    let device = small_device()?;
    for convolution in LAYOUTS.map(|layout| Convolution::new([3, 3]).layout(layout)) {
        let [x_shape, dy_shape] = shapes(convolution, [3, 6, 7, 5], 8);
        let (x, dw) = (filled::<bf16>(&device, x_shape, 0.0), filled::<f32>(&device, GRADIENT, -1.0));
        let graph = {
            let dy = filled::<bf16>(&device, dy_shape, 2.0);
            device.stream().capture(|| ConvWgrad::new(&x, &dy, convolution).add_to_output(true).run_into(&dw))?
        };
        assert_eq!(dw.to_vec()?, [-1.0; 360], "a capture runs nothing");
        for (value, total) in [(1.0, 119.0), (3.0, 479.0)] {
            x.write(&vec![bf16::from_f32(value); x.len()])?;
            graph.launch()?;
            assert_eq!(dw.to_vec()?, [total; 360]);
        }
    }
    Ok(())
}

#[test]
fn each_launch_sees_the_operand_and_the_scale_that_the_ones_before_wrote() -> Result<()> {
    let (device, pointwise) = (small_device()?, Convolution::new([1, 1]));
    let (ones, column) = (filled::<e4m3>(&device, [2, 4, 4, 16], 1.0), filled::<e4m3>(&device, [1, 2, 2, 1], 1.0));
    for _ in 0..effort(&device, 1, 100) {
        let (scale, between) =
            (filled::<f32>(&device, [1; 4], f32::NAN), filled::<bf16>(&device, [16, 1, 1, 16], f32::NAN));
        let dw = filled::<f32>(&device, [16, 1, 1, 16], f32::NAN);
        let graph = device.stream().capture(|| {
            ConvWgrad::new(&column, &column, pointwise).run_into(&scale)?;
            ConvWgrad::new(&ones, &ones, pointwise).scale_dy(&scale).run_into(&between)?;
            ConvWgrad::new(&between, &between, pointwise).run_into(&dw)
        })?;
        graph.launch()?;
        assert_eq!(dw.to_vec()?, [16.0 * 128.0 * 128.0; 256]);
    }
    Ok(())
}

/// Only a simulator's free memory is not shared with the other tests.
#[test]
fn a_planned_launch_takes_no_memory_beyond_its_workspace() -> Result<()> {
    let device = Device::simulator_with(SimulatorOptions::default().sm_count(2));
    let ([x, dy], dw) = (operands(&device, same_3x3(), 0), filled::<f32>(&device, GRADIENT, 0.0));
    let wgrad = ConvWgrad::new(&x, &dy, same_3x3());
    let plan = wgrad.plan(&dw)?;
    device.stream().reserve_workspace(plan.workspace_bytes())?;
    let free = device.free_bytes()?;
    (0..2).try_for_each(|_| wgrad.launch(&plan, &dw))?;
    assert_eq!(device.free_bytes()?, free);
    Ok(())
}
