//! Grouped products that make no sense are typed errors, which name the tensor as the caller knows it.

use tilewright::{DType, Device, Gemm, GroupAxis, GroupedGemm, Result, Tensor, bf16, f16, grouped_variants};
use tilewright_tests::families::OddTiles;
use tilewright_tests::grouped::{GroupedGated, GroupedMisdescribed, OddGroups};

use crate::fixtures::assert_refused;

/// Three groups in ten rows, with N = 16 and K = 8.
struct Layer {
    device: Device,
    x: Tensor<bf16>,
    w: Tensor<bf16>,
    dy: Tensor<bf16>,
    sizes: Tensor<i32>,
}

impl Layer {
    fn new() -> Result<Self> {
        let device = Device::best()?;
        let (x, w, dy) = (device.zeros([10, 8])?, device.zeros([3, 16, 8])?, device.zeros([10, 16])?);
        Ok(Self { x, w, dy, sizes: device.upload(&[4, 0, 5], [3])?, device })
    }

    fn zeros(&self, shape: &[usize]) -> Tensor<f32> {
        self.device.zeros(shape).unwrap()
    }

    fn forward(&self) -> GroupedGemm<'_> {
        GroupedGemm::forward(&self.x, &self.w, &self.sizes)
    }

    fn wgrad(&self) -> GroupedGemm<'_> {
        GroupedGemm::wgrad(&self.dy, &self.x, &self.sizes)
    }
}

#[test]
fn shapes_must_be_those_of_the_pass() -> Result<()> {
    let layer = Layer::new()?;
    let Layer { x, w, dy, sizes, .. } = &layer;
    assert_refused!(GroupedGemm::forward(dy, w, sizes).run::<f32>(), BadArgument, "w is [G, N, K]", "K = 8", "K = 16");
    assert_refused!(GroupedGemm::dgrad(x, w, sizes).run::<f32>(), BadArgument, "dy has shape [10, 8]", "N = 16");
    assert_refused!(GroupedGemm::masked(x, w, sizes).run::<f32>(), BadArgument, "x has shape [10, 8]", "[G, R, K]");
    assert_refused!(GroupedGemm::forward(x, x, sizes).run::<f32>(), BadArgument, "w has shape [10, 8]", "[G, N, K]");
    assert_refused!(GroupedGemm::wgrad(dy, &x.narrow(0, 1..)?, sizes).run::<f32>(), BadArgument, "T = 9", "T = 10");
    assert_refused!(layer.forward().run_into(&layer.zeros(&[9, 16])), BadArgument, "y is [T, N]", "T = 9");
    assert_refused!(layer.wgrad().run_into(&layer.zeros(&[3, 8, 16])), BadArgument, "dw is [G, N, K]", "N = 8");
    Ok(())
}

#[test]
fn sizes_must_be_a_contiguous_list_with_one_to_each_weight() -> Result<()> {
    let Layer { device, x, w, sizes, .. } = Layer::new()?;
    let run = |sizes: Tensor<i32>| GroupedGemm::forward(&x, &w, &sizes).run::<f32>();
    assert_refused!(run(sizes.narrow(0, ..2)?), BadArgument, "the list of sizes", "G = 2", "G = 3");
    assert_refused!(run(sizes.narrow(0, ..0)?), BadArgument, "at least one group");
    assert_refused!(run(sizes.reshape([3, 1])?), BadArgument, "the list of sizes has shape [3, 1]");
    assert_refused!(run(device.zeros([6])?.as_strided([3], [2], 0)?), BadArgument, "contiguous");
    assert_refused!(run(device.zeros([65_536])?), TooLarge, "65535 groups");
    assert_refused!(run(Device::simulator().zeros([3])?), WrongDevice);
    Ok(())
}

#[test]
fn a_scale_cannot_change_along_the_sum() -> Result<()> {
    let layer = Layer::new()?;
    let (one, dgrad) = (layer.zeros(&[1]), GroupedGemm::dgrad(&layer.dy, &layer.w, &layer.sizes));
    let first = |gemm: GroupedGemm<'_>, shape: &[usize]| gemm.scales(&layer.zeros(shape), &one).run::<f32>();
    let second = |gemm: GroupedGemm<'_>, shape: &[usize]| gemm.scales(&one, &layer.zeros(shape)).run::<f32>();
    assert_refused!(first(layer.forward(), &[1, 8]), BadArgument, "the scale of x has shape [1, 8]", "reduction");
    assert_refused!(first(layer.forward(), &[10]), BadArgument, "the scale of x has shape [10]");
    assert_refused!(second(layer.forward(), &[3]), BadArgument, "the scale of w", "[3, 1, 1]");
    assert_refused!(second(layer.forward(), &[2, 1, 1]), BadArgument, "the scale of w");
    assert_refused!(second(layer.forward(), &[3, 1, 8]), BadArgument, "the scale of w", "[3, 16, 1]");
    assert_refused!(second(dgrad, &[3, 16, 1]), BadArgument, "the scale of w", "[3, 1, 8]");
    assert_refused!(first(layer.wgrad(), &[10, 1]), BadArgument, "the scale of dy", "[3, 1, 16]");
    assert_refused!(second(layer.wgrad(), &[10, 1]), BadArgument, "the scale of x", "[3, 1, 8]");
    Ok(())
}

#[test]
fn a_bias_and_its_gradient_belong_to_their_passes() -> Result<()> {
    let layer = Layer::new()?;
    let (forward, wgrad, right) = (layer.forward(), layer.wgrad(), layer.zeros(&[3, 16]));
    for shape in [&[8][..], &[10, 16], &[3, 1, 16]] {
        assert_refused!(forward.bias(&layer.zeros(shape)).run::<f32>(), BadArgument, "the bias", "[3, 16]");
    }
    assert_refused!(forward.bias(&layer.device.empty(DType::E4M3, [16])?).run::<f32>(), BadArgument, "holds e4m3");
    assert_refused!(wgrad.bias(&right).run::<f32>(), BadArgument, "not added in wgrad");
    assert_refused!(forward.bias_gradient(&right).run::<f32>(), BadArgument, "`bias_gradient`", "wgrad");
    assert_refused!(forward.add_to_output(true).run_into(&layer.zeros(&[10, 16])), BadArgument, "`add_to_output`");
    assert_refused!(wgrad.add_to_output(true).run::<f32>(), BadArgument, "`run_into`");
    assert_refused!(wgrad.bias_gradient(&layer.zeros(&[3, 8])).run::<f32>(), BadArgument, "gradient is [G, N]");
    assert_refused!(wgrad.bias_gradient(&layer.zeros(&[16, 3]).t()).run::<f32>(), BadArgument, "row-major");
    Ok(())
}

#[test]
fn what_is_written_must_have_memory_of_its_own() -> Result<()> {
    let layer = Layer::new()?;
    let (dw, y, one) = (layer.zeros(&[3, 16, 8]), layer.zeros(&[10, 16]), layer.zeros(&[1]));
    let (in_dw, db) = (dw.as_strided([3, 16], [16, 1], 0)?, layer.zeros(&[3, 16]));
    let dgrad = GroupedGemm::dgrad(&layer.dy, &layer.w, &layer.sizes);
    assert_refused!(dgrad.run_into(&layer.dy.narrow(1, ..8)?), Overlap, "dx is written", "overlap dy");
    assert_refused!(dgrad.run_into(&layer.w.as_strided([10, 8], [8, 1], 0)?), Overlap, "overlap w");
    assert_refused!(layer.forward().bias(&y.narrow(0, ..3)?).run_into(&y), Overlap, "y is written", "the bias");
    assert_refused!(layer.wgrad().run_into(&dw.as_strided([3, 16, 8], [0, 8, 1], 0)?), BadArgument, "share an address");
    assert_refused!(layer.wgrad().bias_gradient(&in_dw).run_into(&dw), Overlap, "gradient is written", "overlap dw");
    let scale = db.reshape([3, 1, 16])?;
    assert_refused!(layer.wgrad().scales(&scale, &one).bias_gradient(&db).run_into(&dw), Overlap, "the scale of dy");
    Ok(())
}

#[test]
fn a_family_or_a_variant_must_have_the_groups_of_the_product() -> Result<()> {
    let layer = Layer::new()?;
    let (forward, transposed) = (layer.forward(), layer.x.t());
    let dense = Gemm::new(&layer.x, &transposed);
    assert_refused!(forward.family::<OddTiles>(()).run::<f32>(), NoVariant, "has no groups", "groups along M");
    assert_refused!(dense.family::<OddGroups>(()).run::<f32>(), NoVariant, "this GEMM has no groups");
    assert_refused!(layer.wgrad().family::<GroupedMisdescribed>(()).run::<f32>(), NoVariant, "along M", "along K");
    let along_k = grouped_variants().iter().find(|variant| variant.groups == Some(GroupAxis::K)).unwrap().name;
    assert_refused!(forward.variant(along_k).run::<f32>(), NoVariant, along_k, "along K", "along M");
    assert_refused!(dense.variant(along_k).run::<f32>(), NoVariant, "no variant named");
    let (half, bias) = (layer.device.zeros::<f16>([10, 8])?, layer.zeros(&[16]));
    assert_refused!(GroupedGemm::forward(&half, &layer.w, &layer.sizes).run::<f32>(), NoVariant, "f16 x bf16");
    assert_refused!(
        forward.bias(&bias).family::<GroupedGated>((&bias,)).run::<f32>(),
        BadArgument,
        "standard epilogue"
    );
    Ok(())
}

#[test]
fn a_plan_serves_only_its_own_pass_and_number_of_groups() -> Result<()> {
    let layer = Layer::new()?;
    let (y, dw) = (layer.zeros(&[10, 16]), layer.zeros(&[3, 16, 8]));
    let (plan, two) = (layer.forward().plan(&y)?, (layer.w.narrow(0, ..2)?, layer.sizes.narrow(0, ..2)?));
    assert_refused!(
        GroupedGemm::forward(&layer.x, &two.0, &two.1).launch(&plan, &y),
        WrongPlan,
        "in 3 groups",
        "in 2 groups"
    );
    assert_refused!(layer.wgrad().launch(&plan, &dw), WrongPlan, "along M", "along K");
    let (fewer, wgrad_plan) = (GroupedGemm::wgrad(&layer.dy, &layer.x, &two.1), layer.wgrad().plan(&dw)?);
    assert_refused!(fewer.launch(&wgrad_plan, &dw.narrow(0, ..2)?), WrongPlan, "in 3 groups", "in 2 groups");
    let weight = layer.w.as_strided([8, 16], [1, 8], 0)?;
    let dense = Gemm::new(&layer.x, &weight);
    assert_refused!(dense.launch(&plan, &y), WrongPlan, "in 3 groups along M");
    assert_refused!(layer.forward().launch(&dense.plan(&y)?, &y), WrongPlan, "in 3 groups along M");
    Ok(())
}
