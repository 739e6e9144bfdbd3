//! Repeats, streams, graphs, and launches that read what the one before wrote.

use tilewright::{Accumulation, DType, Device, Gemm, Result, SimulatorOptions, Stream, Tensor, bf16, e4m3};

use crate::fixtures::{assert_exact, effort, filled, integers, matrix, on_threads};

fn product_bits(
    device: &Device,
    dtype: DType,
    accumulation: Accumulation,
    variant: Option<&str>,
) -> Result<(&'static str, Vec<u8>)> {
    let (a, b) = (device.random(dtype, [200, 528], 1)?, device.random(dtype, [168, 528], 2)?.t());
    let (gemm, d) = (Gemm::new(&a, &b).accumulation(accumulation), device.empty(DType::F32, [200, 168])?);
    let plan = variant.map_or(gemm, |name| gemm.variant(name)).plan(&d)?;
    gemm.launch(&plan, &d)?;
    Ok((plan.variant().name, d.to_bytes()?))
}

/// On a GPU, this is also the test that the simulator's arithmetic is the hardware's.
#[test]
fn a_variant_gives_the_same_bits_every_time_and_on_any_simulator() -> Result<()> {
    let device = Device::best()?;
    let (promoted, fast) = (Accumulation::Promoted, Accumulation::Fast);
    for (dtype, mode) in [(DType::BF16, promoted), (DType::F16, promoted), (DType::E4M3, promoted), (DType::E5M2, fast)]
    {
        let first = product_bits(&device, dtype, mode, None)?;
        for _ in 0..effort(&device, 1, 100) {
            assert!(product_bits(&device, dtype, mode, None)? == first, "{} changed its result", first.0);
        }
        let other = Device::simulator_with(SimulatorOptions::default().sm_count(5).seed(7));
        assert!(product_bits(&other, dtype, mode, Some(first.0))? == first, "{} differs on the simulator", first.0);
    }
    Ok(())
}

/// Multiplies `x` by a matrix that rotates its columns by one, `steps` times, back and forth between two buffers.
fn rotate(stream: &Stream, [x, y]: [&Tensor<bf16>; 2], rotation: &Tensor<bf16>, steps: usize) -> Result<()> {
    (0..steps).try_for_each(|step| {
        let (from, to) = if step % 2 == 0 { (x, y) } else { (y, x) };
        Gemm::new(from, rotation).on(stream).run_into(to)
    })
}

#[test]
fn each_launch_sees_all_that_the_one_before_wrote() -> Result<()> {
    let device = Device::best()?;
    let (rows, steps) = (effort(&device, 70, 3000), effort(&device, 6, 200));
    // Rows of 100 are unaligned, so each step also goes through the workspace.
    for (cols, in_graph) in [(128, false), (128, true), (100, false), (100, true)] {
        let (x, y) = (integers::<bf16>(&device, [rows, cols], 0), filled::<bf16>(&device, [rows, cols], f32::NAN));
        let rotation = matrix::<bf16>(&device, [cols, cols], |row, col| f32::from((row + 1) % cols == col));
        let (stream, mut expected) = (device.new_stream()?, x.to_vec()?);
        let work = || rotate(&stream, [&x, &y], &rotation, steps);
        if in_graph {
            stream.capture(work)?.launch()?
        } else {
            work()?
        }
        expected.chunks_mut(cols).for_each(|row| row.rotate_right(steps % cols));
        assert!(x.to_vec()? == expected, "{cols} columns; in a graph: {in_graph}");
    }
    Ok(())
}

#[test]
fn a_scale_is_read_after_the_launch_that_wrote_it() -> Result<()> {
    let device = Device::best()?;
    let (row, one) = (filled::<bf16>(&device, [1, 4096], 1.0), filled::<f32>(&device, [1, 1], 1.0));
    let (a, scale) = (filled::<e4m3>(&device, [16, 16], 1.0), filled::<f32>(&device, [1, 1], f32::NAN));
    let d = filled::<f32>(&device, [16, 16], f32::NAN);
    let graph = device.stream().capture(|| {
        Gemm::new(&row, &row.t()).run_into(&scale)?;
        Gemm::new(&a, &a.t()).scales(&scale, &one).run_into(&d)
    })?;
    graph.launch()?;
    assert_eq!(d.to_vec()?, [16.0 * 4096.0; 256]);
    Ok(())
}

#[test]
fn a_graph_sees_new_values_and_outlives_its_tensors() -> Result<()> {
    let device = Device::best()?;
    let (a, d) = (filled::<bf16>(&device, [9, 11], 1.0), filled::<f32>(&device, [9, 7], -1.0));
    let graph = {
        let b = filled::<bf16>(&device, [11, 7], 2.0);
        device.stream().capture(|| Gemm::new(&a, &b).run_into(&d))?
    };
    assert_eq!(d.to_vec()?, [-1.0; 63], "a capture runs nothing");
    for value in [1.0, 3.0] {
        a.write(&[bf16::from_f32(value); 99])?;
        graph.launch()?;
        assert_eq!(d.to_vec()?, [22.0 * value; 63]);
    }
    Ok(())
}

#[test]
fn threads_share_one_plan_on_their_own_streams_and_on_one() -> Result<()> {
    let device = Device::best()?;
    let operands = |seed| (integers::<bf16>(&device, [65, 77], seed), integers::<bf16>(&device, [77, 51], seed + 1));
    let (a, b) = operands(0);
    let plan = Gemm::new(&a, &b).plan(&device.empty(DType::F32, [65, 51])?)?;
    assert!(plan.workspace_bytes() > 0);
    on_threads(0..8, |thread| {
        let stream = if thread < 4 { device.new_stream()? } else { device.stream() };
        for round in 0..effort(&device, 2, 50) {
            let ((a, b), d) = (operands(8 * round + thread), filled::<f32>(&device, [65, 51], f32::NAN));
            Gemm::new(&a, &b).on(&stream).launch(&plan, &d)?;
            assert_exact(&a, &b, &d);
        }
        Ok(())
    })
}

/// Only a simulator's free memory is not shared with the other tests.
#[test]
fn a_planned_launch_takes_no_memory_beyond_its_workspace() -> Result<()> {
    let device = Device::simulator();
    let (a, b) = (integers::<bf16>(&device, [9, 11], 0), integers::<bf16>(&device, [11, 7], 1));
    let (gemm, d) = (Gemm::new(&a, &b), device.zeros::<f32>([9, 7])?);
    let plan = gemm.plan(&d)?;
    device.stream().reserve_workspace(plan.workspace_bytes())?;
    let free = device.free_bytes()?;
    (0..3).try_for_each(|_| gemm.launch(&plan, &d))?;
    assert_eq!(device.free_bytes()?, free);
    Ok(())
}
