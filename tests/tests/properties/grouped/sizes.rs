//! The selector's own choice on any number and size of groups, and sizes that change between launches.

use tilewright::reference::GroupedCheck;
use tilewright::{Accumulation, DType, Device, GroupAxis, GroupedGemm, Result, SimulatorOptions, grouped_variants};

use super::experts::{Experts, PASSES, Pass, painted, scramble};
use crate::fixtures::{is_full_size, small_device};

/// Mostly empty groups, as many experts have when decoding. The last is in use.
fn sparse(count: usize) -> Vec<i32> {
    let size = |group| match scramble([count, group, 7], 16 + count / 8) {
        _ if group + 1 == count => 2,
        draw @ 0..4 => [1, 1, 3, 9][draw],
        _ => 0,
    };
    (0..count).map(size).collect()
}

fn rows_for(pass: Pass, sizes: &[i32], spare: usize) -> usize {
    spare + if pass == Pass::Masked { *sizes.iter().max().unwrap() } else { sizes.iter().sum() } as usize
}

#[test]
fn any_number_of_groups_is_right() -> Result<()> {
    let device = small_device()?;
    let is_full = is_full_size(&device, "wgrad in up to 65 groups and a bias's gradient in up to 33, not 1,025");
    for (turn, count) in [1, 2, 31, 32, 33, 64, 65, 129, 1024, 1025].into_iter().enumerate() {
        // Even an empty group of wgrad has its tiles.
        for pass in
            PASSES.into_iter().filter(|&pass| is_full || pass != Pass::Wgrad || [1, 32, 33, 65].contains(&count))
        {
            let (sizes, dtype) = (sparse(count), [DType::E4M3, DType::BF16, DType::F16][(turn + 2) % 3]);
            let experts = Experts::new(&device, pass, dtype, &sizes, [rows_for(pass, &sizes, turn % 3), 16, 16])?;
            let gemm = if is_full || count <= 33 { experts.gemm() } else { experts.bare() };
            gemm.portable(turn % 4 == 2).run_into(&experts.output.view)?;
            if is_full || count <= 33 { experts.assert_right() } else { experts.assert_product() }
        }
    }
    Ok(())
}

#[test]
fn the_most_groups_that_are_allowed_are_right() -> Result<()> {
    let device = small_device()?;
    let count = if is_full_size(&device, "4,095 groups, where a GPU runs 65,535") { 65_535 } else { 4095 };
    let mut sizes = vec![0; count];
    (sizes[0], sizes[count / 6 * 3 + 1], sizes[count - 1]) = (1, 2, 3);
    let (x, w) = (
        painted(&device, DType::BF16, &[7, 8], &[1.0], |_| 0)?,
        painted(&device, DType::BF16, &[count, 1, 8], &[1.0, 2.0, 3.0], |[group, ..]| group % 3)?,
    );
    let y = GroupedGemm::forward(&x, &w, &device.upload(&sizes, [sizes.len()])?).run::<f32>()?;
    assert_eq!(y.to_vec()?, [8.0, 16.0, 16.0, 24.0, 24.0, 24.0, 0.0]);
    Ok(())
}

#[test]
fn every_precision_is_right_on_skewed_groups_portable_or_not() -> Result<()> {
    let (device, sizes) = (small_device()?, [1, 0, 261, 7]);
    for (turn, dtype) in [DType::BF16, DType::F16, DType::E4M3, DType::E5M2, DType::F32].into_iter().enumerate() {
        for (pass, portable) in
            [(PASSES[turn % 3], false), (PASSES[(turn + 1) % 3], true), (Pass::Wgrad, turn % 2 == 1)]
        {
            let experts = Experts::new(&device, pass, dtype, &sizes, [rows_for(pass, &sizes, 5), 19, 21])?;
            let gemm = experts.gemm().portable(portable).accumulation(Accumulation::Tf32);
            let plan = gemm.plan(&experts.output.view)?;
            assert_eq!(plan.variant().tile.is_portable(), portable, "{plan:?}");
            gemm.launch(&plan, &experts.output.view)?;
            experts.assert_right();
        }
    }
    Ok(())
}

/// Tiles are numbered down bands of 2,048 rows. A cluster's neighbours may lie in two columns, bands or groups.
#[test]
fn clusters_cross_the_bands_of_a_tall_group() -> Result<()> {
    let device = small_device()?;
    let suited = grouped_variants().iter().filter(|it| it.groups == Some(GroupAxis::M) && it.inputs.0 == DType::BF16);
    let variant = suited.min_by_key(|it| (it.tile.cluster[0] == 1, it.tile.rows * it.tile.cols)).unwrap();
    let (rows, cols) = (variant.tile.rows as i32, variant.tile.cols as usize);
    let sizes = [1, 2048 + 2 * rows + 1, 2];
    let experts = Experts::new(&device, Pass::Forward, DType::BF16, &sizes, [sizes[1] as usize + 3, cols + 8, 8])?;
    experts.gemm().variant(variant.name).run_into(&experts.output.view)?;
    experts.assert_right();
    Ok(())
}

/// The first fills every row, so that the others meet no NaN.
fn changing(pass: Pass) -> [[i32; 4]; 4] {
    [if pass == Pass::Masked { [150; 4] } else { [37, 38, 37, 38] }, [0, 0, 0, 150], [0; 4], [1, 129, 0, 3]]
}

#[test]
fn one_plan_and_one_graph_serve_any_sizes() -> Result<()> {
    let device = small_device()?;
    let stream = device.new_stream()?;
    for (pass, dtype) in PASSES.into_iter().flat_map(|pass| [(pass, DType::BF16), (pass, DType::E4M3)]) {
        let mut experts = Experts::new(&device, pass, dtype, &changing(pass)[0], [150, 24, 16])?;
        let plan = experts.gemm().split(2).plan(&experts.output.view)?;
        let launch = |experts: &Experts| experts.gemm().on(&stream).launch(&plan, &experts.output.view);
        let graph = stream.capture(|| launch(&experts))?;
        for (sizes, in_graph) in changing(pass).into_iter().zip([true; 4]).chain([([70, 0, 1, 9], false)]) {
            experts.resize(&sizes)?;
            if in_graph { graph.launch() } else { launch(&experts) }?;
            stream.synchronize()?;
            experts.assert_right();
        }
    }
    Ok(())
}

#[test]
fn a_cut_tile_is_right_however_far_its_group_is_from_the_expected_size() -> Result<()> {
    let device = small_device()?;
    for dtype in [DType::BF16, DType::E4M3] {
        let mut experts = Experts::new(&device, Pass::Wgrad, dtype, &[1100], [1100, 16, 16])?;
        for (expected_rows, size) in [(1100, 0), (1100, 1), (1100, 130), (1100, 1100), (300, 1100), (300, 257)] {
            experts.resize(&[size])?;
            let gemm = experts.gemm().expected_rows(expected_rows).split(4);
            let plan = gemm.plan(&experts.output.view)?;
            assert!(plan.split() > 1, "{plan:?}");
            gemm.launch(&plan, &experts.output.view)?;
            experts.assert_right();
        }
    }
    Ok(())
}

#[test]
fn a_deep_product_that_may_be_cut_is_right_however_full_its_last_wave_is() -> Result<()> {
    let mut experts = Experts::new(&small_device()?, Pass::Forward, DType::BF16, &[2; 6], [12, 16, 520])?;
    for tiles in [1, 2, 3, 5, 0] {
        experts.resize(&std::array::from_fn::<_, 6, _>(|group| if group < tiles { 2 } else { 0 }))?;
        experts.gemm().split(4).run_into(&experts.output.view)?;
        experts.assert_right();
    }
    Ok(())
}

#[test]
fn normal_values_give_the_same_bits_every_time_and_in_any_order_of_warps() -> Result<()> {
    let palette: Vec<_> = (0..257).map(|at| (f64::from(at * at) * 0.7).sin() * 3.0).collect();
    let bits = |device: &Device, pass, dtype| -> Result<Vec<u8>> {
        let mut experts = Experts::new(device, pass, dtype, &[3, 0, 200, 0, 517], [720, 24, 40])?;
        for (salt, operand) in experts.operands.iter_mut().enumerate() {
            let choose = |[plane, row, col]: [usize; 3]| scramble([plane + 9 * salt, row, col], 257);
            *operand = painted(device, dtype, operand.shape(), &palette, choose)?;
        }
        let (gemm, output) = (experts.gemm().expected_rows(500).split(3), &experts.output.view);
        gemm.run_into(output)?;
        let report = GroupedCheck::of(&gemm, output)?.zero_mean().check(output)?;
        assert!(report.passed, "{}: {report}", experts.describe());
        Ok([output.to_bytes()?, experts.gradient.view.to_bytes()?].concat())
    };
    let device = small_device()?;
    let others: Vec<_> = match device.description().is_simulated {
        true => vec![Device::simulator_with(SimulatorOptions::default().sm_count(4).seed(7))],
        false => vec![device.clone(); 20],
    };
    for pass in [Pass::Forward, Pass::Wgrad] {
        for dtype in [DType::BF16, DType::E4M3] {
            let first = bits(&device, pass, dtype)?;
            for other in &others {
                assert!(bits(other, pass, dtype)? == first, "{pass:?} of {dtype} changed its result");
            }
        }
    }
    Ok(())
}
