//! Products whose scales change along K.

use tilewright::reference::{GemmCheck, GroupedCheck};
use tilewright::testing::FamilyTest;
use tilewright::{DType, Device, Gemm, GemmVariant, GroupAxis, GroupedGemm, Result, ScaleBlock, Tensor, e4m3};

use crate::fixtures::{assert_refused, filled, integers, matrix, small_device};

/// Of ones, on both paths.
fn assert_product(
    [m, n, k]: [usize; 3],
    [of_a, of_b]: [&Tensor<f32>; 2],
    expected: impl Fn(usize, usize) -> f32,
) -> Result<()> {
    let (a, b) = (filled::<e4m3>(of_a.device(), [m, k], 1.0), filled::<e4m3>(of_a.device(), [n, k], 1.0).t());
    for portable in [false, true] {
        let found = Gemm::new(&a, &b).block_scales(of_a, of_b).portable(portable).run::<f32>()?.to_vec()?;
        assert_eq!(found, (0..m * n).map(|at| expected(at / n, at % n)).collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn dense_variants_match_the_reference() {
    let [dense, _] = FamilyTest::stock_block_scaled();
    dense.quick().run();
}

#[test]
fn grouped_variants_match_the_reference() {
    let [_, grouped] = FamilyTest::stock_block_scaled();
    grouped.quick().run();
}

#[test]
fn each_scale_is_applied_once() -> Result<()> {
    let device = Device::best()?;
    let of_a = matrix(&device, [2, 1], |row, _| [2.0, 4.0][row]);
    let of_b = matrix(&device, [1, 128], |_, col| (1 + col / 64) as f32);
    assert_product([256, 128, 128], [&of_a, &of_b], |row, col| [[256.0, 512.0], [512.0, 1024.0]][row / 128][col / 64])
}

#[test]
fn a_partial_tile_has_its_own_scales() -> Result<()> {
    let device = Device::best()?;
    let of_a = matrix(&device, [192, 2], |row, block| ((row + 1) * (block + 1)) as f32);
    let of_b = filled(&device, [2, 1], 1.0);
    assert_product([192, 128, 256], [&of_a, &of_b], |row, _| 384.0 * (row + 1) as f32)
}

#[test]
fn scales_are_read_by_their_strides() -> Result<()> {
    let device = Device::best()?;
    let of_a = matrix(&device, [2, 128], |block, _| (block + 1) as f32).t();
    let of_b = matrix(&device, [2, 2], |col, block| [[1.0, 2.0], [4.0, 8.0]][block][col]).t();
    assert_product([128, 256, 256], [&of_a, &of_b], |_, col| [1152.0, 2304.0][col / 128])
}

#[test]
fn groups_that_share_a_block_keep_their_own_values() -> Result<()> {
    let (device, sizes) = (Device::best()?, [3, 0, 130, 1, 127]);
    // The third group's last token is NaN, and so is every token after the last group.
    let x =
        matrix::<e4m3>(&device, [16, 272], |_, token| if token == 132 || token >= 261 { f32::NAN } else { 1.0 }).t();
    let (scales, sizes) = (matrix(&device, [3, 16], |block, _| (block + 1) as f32), device.upload(&sizes, [5])?);
    for portable in [false, true] {
        let dw = GroupedGemm::wgrad(&x, &x, &sizes)
            .block_scales(&scales, &scales)
            .portable(portable)
            .run::<f32>()?
            .to_vec()?;
        let firsts: Vec<_> = dw.chunks(256).map(|group| format!("{}", group[0])).collect();
        assert_eq!(firsts, ["3", "0", "NaN", "4", "533"]);
        assert!(dw.chunks(256).all(|group| group.iter().all(|sum| sum.to_bits() == group[0].to_bits())));
    }
    Ok(())
}

#[test]
fn scales_of_the_wrong_shape_or_for_wide_inputs_are_refused() -> Result<()> {
    let device = Device::best()?;
    let [a, b] = [[200, 300], [300, 8]].map(|shape| filled::<e4m3>(&device, shape, 1.0));
    let wide = device.empty(DType::BF16, [8, 8])?;
    let [of_a, of_b, turned, single] =
        [[200, 3], [3, 8], [3, 200], [1, 1]].map(|shape| device.zeros::<f32>(shape).unwrap());
    let gemm = Gemm::new(&a, &b);
    assert_refused!(
        gemm.block_scales(&turned, &of_b).run::<f32>(),
        BadArgument,
        "A's block scales",
        "[3, 200]",
        "200, or 2"
    );
    assert_refused!(gemm.block_scales(&of_a, &single).run::<f32>(), BadArgument, "B's block scales", "3 along");
    assert_refused!(Gemm::new(&wide, &wide).block_scales(&single, &single).run::<f32>(), NoVariant, "bf16 x bf16");
    let d = device.zeros::<f32>([200, 8])?;
    assert_refused!(gemm.block_scales(&d.narrow(1, ..3)?, &of_b).run_into(&d), Overlap, "block scales");
    let plan = gemm.block_scales(&of_a, &device.zeros::<f32>([3, 1])?).swap_operands(false).plan(&d)?;
    assert_refused!(gemm.launch(&plan, &d), WrongPlan);
    Ok(())
}

/// Scales that are contiguous along their rows, as the quantisers write them, and so go by bulk copies.
fn by_lines(device: &Device, lines: usize, blocks: usize) -> Tensor<f32> {
    matrix(device, [blocks, lines], |block, line| [0.5, 1.0, 2.0][(line * 7 + line / 5 + block) % 3]).t()
}

#[test]
fn contiguous_scales_reach_their_rows_wherever_a_group_starts() -> Result<()> {
    let (device, [tokens, n, k]) = (small_device()?, [672, 192, 384]);
    let (x, w) = (integers::<e4m3>(&device, [tokens, k], 1), integers::<e4m3>(&device, [4, n, k], 2));
    let (of_x, sizes) = (by_lines(&device, tokens, 3), device.upload(&[1, 1, 265, 405], [4])?);
    let of_w = matrix(&device, [4, 2, 3], |row, block| [0.5, 1.0, 2.0][(row + block) % 3]);
    for variant in hopper_variants(Some(GroupAxis::M)) {
        let gemm = GroupedGemm::forward(&x, &w, &sizes).block_scales(&of_x, &of_w).variant(variant.name);
        let y = filled::<f32>(&device, [tokens, n], f32::NAN);
        let check = GroupedCheck::of(&gemm, &y)?.exact();
        let report = gemm.run_into(&y).and_then(|()| check.check(&y))?;
        assert!(report.passed, "{}: {report}", variant.name);
    }
    Ok(())
}

#[test]
fn contiguous_scales_of_both_operands_serve_whole_tiles_and_edges_in_turn() -> Result<()> {
    let (device, [m, n, k]) = (small_device()?, [388, 260, 384]);
    let (a, b) = (integers::<e4m3>(&device, [m, k], 1), integers::<e4m3>(&device, [n, k], 2).t());
    let (of_a, of_lines, of_squares) = (by_lines(&device, m, 3), by_lines(&device, n, 3).t(), by_lines(&device, 3, 3));
    for variant in hopper_variants(None) {
        let of_b = if variant.tile.scales == Some(ScaleBlock::Line) { &of_lines } else { &of_squares };
        let gemm = Gemm::new(&a, &b).block_scales(&of_a, of_b).variant(variant.name);
        let report = GemmCheck::of(&gemm)?.exact().check(&gemm.run::<f32>()?)?;
        assert!(report.passed, "{}: {report}", variant.name);
    }
    Ok(())
}

fn hopper_variants(groups: Option<GroupAxis>) -> impl Iterator<Item = &'static GemmVariant> {
    let all = tilewright::block_scaled_variants().iter();
    all.filter(move |it| it.groups == groups && it.inputs == (DType::E4M3, DType::E4M3) && !it.tile.is_portable())
}
