//! The decoders that spell their keys as Llama does, and how each departs from it.

use super::experts::Experts;
use super::mixer::Mixer;

#[derive(Clone, Copy)]
pub struct Decoder {
    /// The defaults of the hidden size, the MLP's width, the layers, the heads and the vocabulary.
    pub sizes: [usize; 5],
    /// The default number of key-value heads; `None` means as many as the query heads.
    pub key_heads: Option<usize>,
    /// The default head dimension; `None` means the hidden size divided by the query heads.
    pub head_size: Option<usize>,
    pub is_tied: bool,
    pub is_gated: bool,
    pub mixer: Mixer,
    /// The kind of mixture, and the defaults of the expert count, the top-k and an expert's width.
    pub experts: Option<(Experts, [usize; 3])>,
}

impl Decoder {
    fn new(sizes: [usize; 5]) -> Self {
        let mixer = Mixer::Attention;
        Self { sizes, key_heads: None, head_size: None, is_tied: false, is_gated: true, mixer, experts: None }
    }

    fn keys(self, heads: usize) -> Self {
        Self { key_heads: Some(heads), ..self }
    }

    fn head(self, size: usize) -> Self {
        Self { head_size: Some(size), ..self }
    }

    fn tied(self) -> Self {
        Self { is_tied: true, ..self }
    }

    fn ungated(self) -> Self {
        Self { is_gated: false, ..self }
    }

    fn mixer(self, mixer: Mixer) -> Self {
        Self { mixer, ..self }
    }

    fn experts(self, kind: Experts, defaults: [usize; 3]) -> Self {
        Self { experts: Some((kind, defaults)), ..self }
    }
}

/// Looks up a `model_type`. A multimodal model's language model is found with or without the suffix `_text`.
#[rustfmt::skip]
pub fn find(model_type: &str) -> Option<Decoder> {
    use Experts::{DeepSeek, Ernie, Everywhere, Llama4, Qwen, QwenWithShared};
    use Mixer::{Delta, Indexed, Latent};
    let of = Decoder::new;
    let deepseek = of([7168, 18_432, 61, 128, 129_280]).experts(DeepSeek, [256, 8, 2048]);
    Some(match model_type.strip_suffix("_text").unwrap_or(model_type) {
        "llama" | "granite" | "internlm2" | "internlm3" => of([4096, 11_008, 32, 32, 32_000]),
        "mistral" | "ministral" => of([4096, 14_336, 32, 32, 32_000]).keys(8),
        "ministral3" => of([4096, 14_336, 34, 32, 131_072]).keys(8).head(128),
        "qwen2" => of([4096, 22_016, 32, 32, 151_936]).keys(32),
        "qwen2_vl" | "qwen2_5_vl" => of([8192, 29_568, 80, 64, 152_064]).keys(8),
        "qwen3" | "qwen3_vl" => of([4096, 22_016, 32, 32, 151_936]).keys(32).head(128),
        "qwen3_5" => of([4096, 12_288, 32, 16, 248_320]).keys(4).head(256).mixer(Delta),
        "gemma" => of([3072, 24_576, 28, 16, 256_000]).keys(16).head(256).tied(),
        "gemma2" => of([2304, 9216, 26, 8, 256_000]).keys(4).head(256).tied(),
        "gemma3" => of([2304, 9216, 26, 8, 262_208]).keys(4).head(256).tied(),
        "phi" => of([2048, 8192, 24, 32, 51_200]).ungated(),
        "phi3" | "phi3_v" | "phi4mm" => of([3072, 8192, 32, 32, 32_064]),
        "gpt_neox" => of([6144, 24_576, 44, 64, 50_432]).ungated(),
        "starcoder2" => of([3072, 12_288, 30, 24, 49_152]).keys(2).ungated().tied(),
        "stablelm" => of([2560, 6912, 32, 32, 50_304]).keys(32),
        "olmo" | "olmo2" | "olmo3" => of([4096, 11_008, 32, 32, 50_304]),
        "cohere" | "cohere2" => of([8192, 22_528, 40, 64, 256_000]).tied(),
        "glm" | "glm4" => of([4096, 13_696, 40, 32, 151_552]).keys(2).head(128),
        "smollm3" => of([2048, 11_008, 36, 16, 128_256]).keys(4).tied(),
        "nemotron" => of([6144, 24_576, 32, 48, 256_000]).ungated(),
        "exaone4" => of([4096, 16_384, 32, 32, 102_400]).keys(32),
        "seed_oss" => of([4096, 27_648, 64, 80, 155_136]).keys(8).head(128),
        "ernie4_5" => of([1024, 3072, 18, 16, 103_424]).keys(2).head(128).tied(),

        "mixtral" => of([4096, 14_336, 32, 32, 32_000]).keys(8).experts(Everywhere, [8, 2, 14_336]),
        "phimoe" => of([4096, 6400, 32, 32, 32_064]).keys(8).experts(Everywhere, [16, 2, 6400]),
        "olmoe" => of([2048, 2048, 16, 16, 50_304]).experts(Everywhere, [64, 8, 2048]),
        "granitemoe" | "granitemoeshared" => of([4096, 11_008, 32, 32, 32_000]).experts(Everywhere, [8, 2, 11_008]),
        "gpt_oss" => of([2880, 2880, 36, 64, 201_088]).keys(8).head(64).experts(Everywhere, [128, 4, 2880]),
        "minimax_m2" => of([3072, 1536, 62, 48, 200_064]).keys(8).head(128).experts(Everywhere, [256, 8, 1536]),
        "qwen2_moe" => of([2048, 5632, 24, 16, 151_936]).keys(16).experts(QwenWithShared(5632), [60, 4, 1408]),
        "qwen3_moe" => of([2048, 6144, 24, 32, 151_936]).keys(4).experts(Qwen, [128, 8, 768]),
        "qwen3_vl_moe" => of([2048, 5632, 24, 16, 151_936]).keys(16).experts(Qwen, [60, 4, 1408]),
        "qwen3_next" => of([2048, 5632, 48, 16, 151_936]).keys(2).head(256).mixer(Delta)
            .experts(QwenWithShared(512), [512, 10, 512]),
        "qwen3_5_moe" => of([2048, 5632, 40, 16, 248_320]).keys(2).head(256).mixer(Delta)
            .experts(QwenWithShared(512), [256, 8, 512]),
        "llama4" => of([5120, 16_384, 48, 40, 202_048]).keys(8).head(128).experts(Llama4, [16, 1, 8192]),
        "ernie4_5_moe" => of([2560, 12_288, 28, 20, 103_424]).keys(4).tied().experts(Ernie, [64, 6, 1536]),
        "deepseek" => of([4096, 11_008, 30, 32, 102_400]).experts(DeepSeek, [64, 6, 1407]),
        "deepseek_v2" => of([4096, 11_008, 32, 32, 102_400]).mixer(Latent).experts(DeepSeek, [64, 6, 1407]),
        "deepseek_v3" | "kimi_k2" => deepseek.mixer(Latent),
        "deepseek_v32" => deepseek.mixer(Indexed),
        "glm4_moe" | "glm4v_moe" => of([4096, 10_944, 46, 96, 151_552]).keys(8).experts(DeepSeek, [128, 8, 1408]),
        "glm4_moe_lite" => of([2048, 10_240, 47, 20, 154_880]).mixer(Latent).experts(DeepSeek, [64, 4, 1536]),
        "glm_moe_dsa" => of([6144, 12_288, 78, 64, 154_880]).mixer(Indexed).experts(DeepSeek, [256, 8, 2048]),
        _ => return None,
    })
}
