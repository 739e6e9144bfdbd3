"""Tiny random models, saved as Hugging Face folders and as GGUF files."""

import gguf
import numpy as np
import torch
import transformers
from gguf import GGMLQuantizationType as Type

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 101,
    "max_position_embeddings": 256,
}
# For each K format: the byte of each f16, and a value that gives weights of about 0.06.
K_FACTORS = {
    Type.Q4_K: {0: 3e-4, 2: 2.25e-3},
    Type.Q5_K: {0: 1.5e-4, 2: 2.3e-3},
    Type.Q6_K: {208: 4.5e-5},
}


def model(kind, **changes):
    """Every parameter is random, and is exact in bf16."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | changes)
    made = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in made.named_parameters():
        values = torch.randn(parameter.shape)
        values = 1 + values / 4 if "norm" in name else values / values.shape[-1] ** 0.5
        # A decisive router keeps rounding from changing a token's experts.
        values *= 8 if name.endswith("mlp.gate.weight") else 1
        parameter.data = values.bfloat16().float()
    return made


def quantised(values, kind, seed):
    """The blocks of `values`. The gguf package cannot write K formats, so those are random."""
    if kind not in K_FACTORS:
        return gguf.quantize(values, kind)
    length, size = gguf.GGML_QUANT_SIZES[kind]
    shape = (values.size // length, size)
    blocks = np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)
    for at, factor in K_FACTORS[kind].items():
        blocks[:, at : at + 2] = np.array([factor], np.float16).view(np.uint8)
    return blocks.reshape(*values.shape[:-1], -1)


def named_views(made):
    """Each tensor of the model under its GGUF name, as a view that can be written."""
    config = made.config
    architecture = {"mistral": "llama"}.get(config.model_type, config.model_type)
    architecture = architecture.replace("_", "")
    known = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}[architecture]
    names, views = gguf.get_tensor_name_map(known, config.num_hidden_layers), {}
    for name, parameter in made.named_parameters():
        values = parameter.data.numpy()
        block = name.replace("model.layers", "blk").split(".mlp")[0]
        if name.endswith("gate_up_proj"):
            gate, up = np.split(values, 2, 1)
            views |= {
                f"{block}.ffn_gate_exps.weight": gate,
                f"{block}.ffn_up_exps.weight": up,
            }
        elif name.endswith("experts.down_proj"):
            views[f"{block}.ffn_down_exps.weight"] = values
        else:
            views[names.get_name(name, try_suffixes=(".weight", ".bias"))] = values
    return architecture, views


def write_gguf(path, made, type_of, shard_tensors=0, extra=None):
    """Also gives `made` the weights that the file holds. `type_of` takes a matrix's name."""
    config, (architecture, views) = made.config, named_views(made)
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=shard_tensors)
    size = made.model.layers[0].self_attn.head_dim
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    if architecture == "qwen3moe":
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    for seed, (name, values) in enumerate(views.items()):
        order = np.arange(len(values))
        if architecture == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
            # In the file, values 2i and 2i + 1 of a head rotate together.
            order = order.reshape(-1, 2, size // 2).transpose(0, 2, 1).ravel()
        kind = Type.F32 if values.ndim == 1 or "gate_inp" in name else type_of(name)
        data = quantised(values[order], kind, seed)
        values[order] = gguf.dequantize(data, kind)
        writer.add_tensor(name, data, raw_dtype=kind)
    if extra:
        extra(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return max(path.parent.glob(f"{path.stem}*.gguf"))
