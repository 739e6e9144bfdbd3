//! Estimates a linear layer's times without running it. GEMM times come from the cost model, with equal experts as a
//! batch; quantising and dequantising cost the bytes that they move.

use tilewright::recipe::{Pass, Recipe, Role};
use tilewright::{DType, DeviceDescription, Gemm, Result, ScaleBlock, Tensor, TiledScales};

use super::operands::factors;
use super::{LinearCase, LinearTimes, RecipeTimes, excuse};

/// The fraction of the nominal memory bandwidth that a kernel reaches when it both reads and writes.
const STREAMING_EFFICIENCY: f64 = 0.78;
const LAUNCH_US: f64 = 2.0;
/// The side of a block of block scaling, and the pitch of a quantised row.
const BLOCK: usize = 128;

/// The modelled times of a linear layer on a device that need not be present.
pub fn estimate_linear(device: &DeviceDescription, case: LinearCase, recipes: &[Recipe]) -> Result<LinearTimes> {
    let recipe_times = |&recipe: &Recipe| {
        let prequantized_us @ [fprop, dgrad, wgrad] = each_pass(|pass| recipe_us(device, case, recipe, pass))?;
        let roles = [Role::Input, Role::Weight, Role::Gradient];
        let [x, w, dy] = std::array::from_fn(|at| quantize_us(device, recipe, roles[at], case.elements()[at]));
        Ok(RecipeTimes { prequantized_us, autocast_us: [fprop + x + w, dgrad + dy, wgrad] })
    };
    Ok(LinearTimes {
        bf16_us: each_pass(|pass| bf16_us(device, case, pass))?,
        peer_us: Err("cuBLASLt is not modelled".to_owned()),
        recipes: recipes.iter().map(|recipe| excuse(recipe_times(recipe))).collect::<Result<_>>()?,
        sampled_experts: None,
    })
}

fn each_pass(us: impl Fn(Pass) -> Result<f64>) -> Result<[f64; 3]> {
    Ok([us(Pass::Fprop)?, us(Pass::Dgrad)?, us(Pass::Wgrad)?])
}

fn matrices(case: LinearCase, dtype: DType, shape: [usize; 2]) -> Result<Tensor> {
    Tensor::placeholder(dtype, case.experts.into_iter().chain(shape).collect::<Vec<_>>())
}

fn modelled_us(device: &DeviceDescription, case: LinearCase, pass: Pass, gemm: Gemm<'_>) -> Result<f64> {
    let [m, n, _] = case.shape(pass);
    let explanation = gemm.portable(case.portable).explain_for(&matrices(case, DType::BF16, [m, n])?, device)?;
    Ok(explanation.candidates[0].modelled_us)
}

pub(super) fn bf16_us(device: &DeviceDescription, case: LinearCase, pass: Pass) -> Result<f64> {
    let (LinearCase { rows, inputs, outputs, .. }, of) = (case, |shape| matrices(case, DType::BF16, shape));
    let [a, b] = factors(pass, [of([rows, inputs])?, of([outputs, inputs])?, of([rows, outputs])?]);
    modelled_us(device, case, pass, Gemm::new(&a, &b))
}

/// The modelled time of one pass under a recipe, whose operands are both K-major.
fn recipe_us(device: &DeviceDescription, case: LinearCase, recipe: Recipe, pass: Pass) -> Result<f64> {
    let [m, n, k] = case.shape(pass);
    let operand = |dtype, rows| {
        let k = if dtype == DType::U8 { k.div_ceil(2) } else { k };
        let padded = matrices(case, dtype, [rows, k.next_multiple_of(BLOCK)])?;
        padded.narrow(padded.shape().len() - 1, ..k)
    };
    if recipe.is_emulated_on(device) || (recipe.is_emulated() && case.portable) {
        let (a, b) = (operand(DType::BF16, m)?, operand(DType::BF16, n)?.t());
        let bytes = (a.len() as f64 + b.len() as f64) * (stored_bytes(recipe) + 2.0);
        return Ok(streaming_us(device, bytes, 2) + modelled_us(device, case, pass, Gemm::new(&a, &b))?);
    }
    let of_a = recipe.dtype(if pass == Pass::Fprop { Role::Input } else { Role::Gradient });
    let (a, b) = (operand(of_a, m)?, operand(recipe.dtype(Role::Weight), n)?.t());
    let gemm = Gemm::new(&a, &b).accumulation(recipe.accumulation(pass));
    if recipe.is_emulated() {
        let (dtype, block) =
            if of_a == DType::U8 { (DType::E4M3, ScaleBlock::Nv) } else { (DType::U8, ScaleBlock::Mx) };
        let scales = |rows| {
            let shape = matrices(case, dtype, [rows, k.div_ceil(block.depth() as usize)])?.shape().to_vec();
            TiledScales::over(dtype, &shape, |shape| Tensor::placeholder(DType::U8, shape))
        };
        return modelled_us(device, case, pass, gemm.tiled_scales(&scales(m)?, &scales(n)?));
    }
    if matches!(recipe, Recipe::Block(_)) {
        let (blocks, columns) = (k.div_ceil(BLOCK), if pass == Pass::Wgrad { n } else { n.div_ceil(BLOCK) });
        let of_a = matrices(case, DType::F32, [blocks, m])?.t().typed()?;
        let of_b = matrices(case, DType::F32, [blocks, columns])?.typed()?;
        return modelled_us(device, case, pass, gemm.block_scales(&of_a, &of_b));
    }
    let scale = Tensor::placeholder(DType::F32, [1])?.typed()?;
    modelled_us(device, case, pass, gemm.scales(&scale, &scale))
}

/// The bytes per element of one quantised copy, block scales included.
fn stored_bytes(recipe: Recipe) -> f64 {
    match recipe {
        Recipe::Block(_) | Recipe::Mxfp8(_) => 1.0 + 1.0 / 32.0,
        Recipe::Nvfp4(_) => 0.5 + 1.0 / 16.0,
        _ => 1.0,
    }
}

/// The modelled time to quantise a tensor into both copies. A per-tensor scale adds a pass for the amax.
fn quantize_us(device: &DeviceDescription, recipe: Recipe, role: Role, elements: f64) -> f64 {
    let (readings, launches) = match recipe {
        Recipe::Current(_) | Recipe::Nvfp4(_) => (2.0, 2),
        Recipe::Delayed(_) => (if role == Role::Weight { 2.0 } else { 1.0 }, 2),
        _ => (1.0, 1),
    };
    streaming_us(device, elements * 2.0 * (readings + stored_bytes(recipe)), launches)
}

fn streaming_us(device: &DeviceDescription, bytes: f64, launches: u32) -> f64 {
    f64::from(launches) * LAUNCH_US + bytes / (f64::from(device.memory_gb_per_s) * 1e3 * STREAMING_EFFICIENCY)
}
