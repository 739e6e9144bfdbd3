//! Small operations that between them launch every kind of stock kernel, apart from the variants that can be forced.

use anyhow::Result;
use tilewright::recipe::{Copies, Quantizer, Recipe, Role};
use tilewright::{
    Accumulation, ConvWgrad, Convolution, DType, Device, Gemm, GroupedGemm, QuantizedWeights, Tensor, TiledScales,
    WeightFormat, bf16, f16,
};
use tilewright_nn::launch::decoding::{self, CachedAttention, Position, Residual, Rotation};
use tilewright_nn::launch::rotary;
use tilewright_nn::{
    Activation, AdamW, Attention, Context, Embedding, GroupedLinear, Layer, LayerNorm, LayerNormMLP, MixtureOfExperts,
    Module, Options, RMSNorm, Tokens, TransformerLayer, cross_entropy,
};

use crate::precision::FLOATS;

/// The rows and columns of most operations.
const USUAL: [usize; 2] = [64, 256];
/// The size of an axis that matters only to the other kernels of an operation.
const NARROW: usize = 64;
const WIDE_FLOATS: [DType; 3] = [DType::BF16, DType::F16, DType::F32];

/// Where operations run.
pub struct Setting {
    pub device: Device,
    context: Context,
    is_portable: bool,
}

type Run = dyn Fn(&Setting, [usize; 2]) -> Result<()>;

/// Some public calls on one matrix of any rows and columns. The device keeps the summaries of its last 64 launches.
pub struct Operation {
    /// What the operation is, for an error message.
    pub about: &'static str,
    /// The rows and columns to use if the user gives none.
    pub shape: [usize; 2],
    pub run: Box<Run>,
}

impl Operation {
    pub fn new(
        about: &'static str,
        shape: [usize; 2],
        run: impl Fn(&Setting, [usize; 2]) -> Result<()> + 'static,
    ) -> Self {
        Self { about, shape, run: Box::new(run) }
    }
}

/// Every operation. The cheap ones come first, and bf16 before other types.
pub fn all() -> Vec<Operation> {
    let mut all = Vec::new();
    let floats = || WIDE_FLOATS.into_iter().chain(FLOATS.into_iter().filter(|dtype| dtype.is_fp8()));
    let mut add = |about, shape, run: Box<Run>| all.push(Operation { about, shape, run });
    add("the norms", USUAL, Box::new(Setting::norms));
    add("a rotary embedding with given angles", USUAL, Box::new(Setting::rotation_by_tables));
    add(
        "the tiling of scales",
        USUAL,
        Box::new(|on, shape| Ok(TiledScales::new(&on.device.random(DType::U8, shape, 1)?)?.untiled().map(drop)?)),
    );
    add("an embedding and its loss", USUAL, Box::new(Setting::embedding));
    for dtype in floats() {
        add("a random matrix", USUAL, Box::new(move |on, shape| Ok(on.device.random(dtype, shape, 1).map(drop)?)));
    }
    for dtype in WIDE_FLOATS {
        add("the quantisation of weights", USUAL, Box::new(move |on, shape| on.weights(dtype, shape)));
        for recipe in Recipe::ALL {
            add("a quantiser", USUAL, Box::new(move |on, shape| on.quantizer(recipe, dtype, shape)));
        }
    }
    for options in
        [Options::new().activation(Activation::SwiGlu), Options::new().weight_format(Some(WeightFormat::Q8_0))]
    {
        add("an MLP", USUAL, Box::new(move |on, shape| on.mlp(NARROW, options, None, shape)));
    }
    add("an MLP", USUAL, Box::new(|on, shape| on.mlp(NARROW, Options::new(), Some(Recipe::ALL[0]), shape)));
    add("a transformer layer", [64, 128], Box::new(Setting::rotary_layer));
    for head_size in [64, 128] {
        add("attention", [128, 128], Box::new(move |on, shape| on.attention(head_size, shape)));
    }
    for recipe in Recipe::ALL {
        add("a layer of experts", [64, 128], Box::new(move |on, shape| on.experts(recipe, shape)));
    }
    for recipe in [None, Some(Recipe::ALL[0])] {
        add("a mixture of experts", [64, 128], Box::new(move |on, shape| on.mixture(recipe, shape)));
    }

    for head_size in [64, 128, 256] {
        add("a decoding step", [256, 512], Box::new(move |on, shape| on.decoding(head_size, shape)));
    }
    for dtype in floats() {
        add("a GEMM with copies", USUAL, Box::new(move |on, shape| on.copied_gemm(dtype, shape)));
        add("a split-K GEMM", [16, 16], Box::new(move |on, shape| on.split_gemm(dtype, shape)));
        add("a grouped wgrad", USUAL, Box::new(move |on, shape| on.grouped_wgrad(dtype, shape)));
    }
    for (dtype, channels) in [(DType::E4M3, 3), (DType::F16, 3), (DType::F16, 2), (DType::F16, 4)] {
        add("a weight gradient with copies", [4, channels], Box::new(move |on, shape| on.copied_wgrads(dtype, shape)));
    }
    // The selector takes other kernels for the larger of each pair of shapes.
    for shape in [[1, 16], [1, 128]] {
        add("a weight gradient", shape, Box::new(Setting::wgrads));
    }
    for (hidden_size, shape) in [(NARROW, USUAL), (512, [512, 512])] {
        add("an MLP", shape, Box::new(move |on, shape| on.mlp(hidden_size, Options::new(), None, shape)));
    }
    all
}

impl Setting {
    pub fn new(device: &Device, is_portable: bool) -> Result<Self> {
        Ok(Self { device: device.clone(), context: Context::new(device)?.portable(is_portable), is_portable })
    }

    fn values(&self, shape: impl AsRef<[usize]>) -> Result<Tensor<bf16>> {
        Ok(self.device.random(DType::BF16, shape, 1)?.typed()?)
    }

    fn halves(&self, rows: usize) -> Result<Tensor<i32>> {
        Ok(self.device.upload(&[rows / 2, rows.div_ceil(2)].map(|size| size as i32), [2])?)
    }

    /// A forward pass and a backward pass.
    fn both_passes(&self, layer: &impl Layer, x: &Tensor<bf16>) -> Result<()> {
        let (y, saved) = layer.forward(&self.context, x)?;
        layer.backward(&self.context, saved, &y)?;
        Ok(())
    }

    fn norms(&self, [rows, cols]: [usize; 2]) -> Result<()> {
        self.both_passes(&RMSNorm::new(&self.context, cols, Options::new())?, &self.values([rows, cols])?)?;
        // A transposed input is copied first.
        self.both_passes(&LayerNorm::new(&self.context, cols, Options::new())?, &self.values([cols, rows])?.t())
    }

    fn embedding(&self, [rows, cols]: [usize; 2]) -> Result<()> {
        let vocabulary = cols.min(NARROW);
        let ids: Vec<_> = (0..rows).map(|row| (row % vocabulary) as u32).collect();
        let tokens = Tokens::new(&self.device, &ids, [rows])?;
        let embedding = Embedding::new(&self.context, vocabulary, cols, Options::new())?;
        embedding.backward(&self.context, &tokens, &embedding.forward(&self.context, &tokens)?)?;
        AdamW::new(1e-3).step(&self.context, &embedding)?;
        cross_entropy(&self.context, &self.device.random(DType::F32, [rows, cols], 1)?.typed()?, &tokens)?;
        Ok(())
    }

    fn weights(&self, dtype: DType, shape: [usize; 2]) -> Result<()> {
        let weights = QuantizedWeights::quantize(&self.device.random(dtype, shape, 1)?, WeightFormat::Q4_0)?;
        match dtype {
            DType::BF16 => drop(weights.decode::<bf16>()?),
            DType::F16 => drop(weights.decode::<f16>()?),
            _ => drop(weights.decode::<f32>()?),
        }
        Ok(())
    }

    fn quantizer(&self, recipe: Recipe, dtype: DType, shape: [usize; 2]) -> Result<()> {
        let quantizer = Quantizer::new(&self.device, recipe, Role::Input)?.portable(self.is_portable);
        let quantized = quantizer.quantize(&self.device.random(dtype, shape, 1)?, Copies::Both)?;
        quantizer.update()?;
        quantized.rowwise().map(|scaled| scaled.widen(self.is_portable)).transpose()?;
        Ok(())
    }

    fn mlp(
        &self,
        hidden_size: usize,
        options: Options,
        recipe: Option<Recipe>,
        [rows, cols]: [usize; 2],
    ) -> Result<()> {
        let mlp = LayerNormMLP::new(&self.context, hidden_size, cols, options)?;
        mlp.set_recipe(&self.context, recipe)?;
        self.both_passes(&mlp, &self.values([rows, hidden_size])?)
    }

    fn rotary_layer(&self, [rows, cols]: [usize; 2]) -> Result<()> {
        let options = Options::new().kv_channels(Some(NARROW)).rotary_base(Some(1e4)).activation(Activation::SwiGlu);
        let layer = TransformerLayer::new(&self.context, NARROW, NARROW, cols.div_ceil(NARROW), options)?;
        self.both_passes(&layer, &self.values([1, rows, NARROW])?)
    }

    fn attention(&self, head_size: usize, [rows, cols]: [usize; 2]) -> Result<()> {
        let heads = cols.div_ceil(head_size);
        let attention = Attention::new(heads, head_size, Options::new())?;
        let x = self.values([1, rows, heads * head_size])?;
        let (y, saved) = attention.forward(&self.context, &x, &x, &x)?;
        attention.backward(&self.context, saved, &y)?;
        Ok(())
    }

    fn experts(&self, recipe: Recipe, [rows, cols]: [usize; 2]) -> Result<()> {
        let layer = GroupedLinear::new(&self.context, 2, cols, NARROW, Options::new())?;
        layer.set_recipe(&self.context, Some(recipe))?;
        let (y, saved) = layer.forward(&self.context, &self.values([rows, cols])?, &self.halves(rows)?)?;
        layer.backward(&self.context, saved, &y)?;
        Ok(())
    }

    fn mixture(&self, recipe: Option<Recipe>, [rows, cols]: [usize; 2]) -> Result<()> {
        let layer = MixtureOfExperts::new(&self.context, cols, NARROW, 4, 2, Options::new())?;
        layer.set_recipe(&self.context, recipe)?;
        self.both_passes(&layer, &self.values([rows, cols])?)
    }

    fn rotation_by_tables(&self, [rows, cols]: [usize; 2]) -> Result<()> {
        let table = self.values([1, rows, 2 * cols])?;
        rotary::by_tables(&self.context, &self.values([1, 1, rows, 2 * cols])?, [&table; 2], false)?;
        Ok(())
    }

    /// One token, with a KV cache of `rows` tokens.
    fn decoding(&self, size: usize, [rows, cols]: [usize; 2]) -> Result<()> {
        let (device, context, heads) = (&self.device, &self.context, cols.div_ceil(size));
        let residual = Residual { sum: None, update: self.values([1, (heads + 2) * size])? };
        let (sum, x) = residual.normalize(context, &device.zeros([(heads + 2) * size])?, 1e-5)?;
        let attention = CachedAttention {
            heads,
            size,
            cache: device.zeros([2, rows, 1, size])?,
            window: None,
            rates: device.zeros([size / 2])?,
            rotation: Rotation { is_interleaved: false, magnitude: 1.0, epsilon: 1e-5 },
            gains: None,
        };
        attention.run(context, &x, Position { on_device: &device.upload(&[rows as u32 - 1], [1])?, on_host: None })?;
        decoding::sample(context, &sum, &device.zeros([4])?)?;
        Ok(())
    }

    /// A is misaligned, and B is in the layout that 8-bit kernels cannot read.
    fn copied_gemm(&self, dtype: DType, [rows, cols]: [usize; 2]) -> Result<()> {
        let a = self.device.random(dtype, [rows, cols + 1], 1)?.narrow(1, 1..)?;
        let b = self.device.random(dtype, [cols, NARROW], 2)?;
        Gemm::new(&a, &b).accumulation(Accumulation::Tf32).portable(self.is_portable).run::<f32>()?;
        Ok(())
    }

    fn split_gemm(&self, output: DType, [rows, cols]: [usize; 2]) -> Result<()> {
        const SPLITS: usize = 16;
        const K: usize = SPLITS * 256;
        // Zeros take the simulator no time to make, and the counters do not depend on the values.
        let a = self.device.zeros::<bf16>([rows, K])?;
        let b = self.device.zeros::<bf16>([cols, K])?.t();
        let d = self.device.empty(output, [rows, cols])?;
        Ok(Gemm::new(&a, &b).split(SPLITS as u32).portable(self.is_portable).run_into(&d)?)
    }

    fn grouped_wgrad(&self, dtype: DType, [rows, cols]: [usize; 2]) -> Result<()> {
        let dy = self.device.random(dtype, [rows, cols], 1)?;
        let x = self.device.random(dtype, [rows, NARROW], 2)?;
        let sizes = self.halves(rows)?;
        let bias_gradient = self.device.zeros([2, cols])?;
        let wgrad = GroupedGemm::wgrad(&dy, &x, &sizes).bias_gradient(&bias_gradient);
        wgrad.accumulation(Accumulation::Tf32).portable(self.is_portable).run::<f32>()?;
        Ok(())
    }

    /// So few channels are copied, and folded as well under a stride.
    fn copied_wgrads(&self, dtype: DType, [images, channels]: [usize; 2]) -> Result<()> {
        let x = self.device.random(dtype, [images, 16, 16, channels], 1)?;
        self.wgrad(&x, Convolution::new([1, 1]), NARROW, DType::F32)?;
        self.wgrad(&x, Convolution::new([7, 7]).stride([2, 2]).padding([3, 3]), NARROW, DType::F32)
    }

    fn wgrads(&self, [images, channels]: [usize; 2]) -> Result<()> {
        let x = self.device.random(DType::BF16, [images, 4, 4, channels], 1)?;
        let convolution = Convolution::new([3, 3]).padding([1, 1]);
        WIDE_FLOATS.into_iter().try_for_each(|output| self.wgrad(&x, convolution, channels, output))
    }

    fn wgrad(&self, x: &Tensor, convolution: Convolution, filters: usize, output: DType) -> Result<()> {
        let dy = self.device.random(x.dtype(), convolution.output_shape(x.shape(), filters)?, 2)?;
        let dw = self.device.empty(output, convolution.gradient_shape(x.shape(), dy.shape())?)?;
        Ok(ConvWgrad::new(x, &dy, convolution).portable(self.is_portable).run_into(&dw)?)
    }
}
