"""Transformer Engine's fused modules, against transformers' and PyTorch's own layers."""

import copy
import functools
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tilewright.pytorch as te
import torch
from tilewright.recipe import DelayedScaling
from torch import nn
from training import BF16, assert_same, differ, relative_error

HIDDEN, FFN, HEADS, GROUPS, SIZE = 64, 48, 4, 2, 64
QKV = "self_attention.layernorm_qkv."
NO_DROPOUT = {"hidden_dropout": 0, "attention_dropout": 0}


def randomised(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter, float(parameter.ndim == 1), 0.1)
    return module.to(BF16)


def assert_like(ours, run_ours, theirs, run_theirs, translate, *inputs):
    """Compares y and all gradients with `theirs` in float64.

    In float32 they agree closely. In bfloat16 our error is at most twice PyTorch's own.
    `translate` turns their parameters, or those parameters' gradients, into ours.
    """
    ours.load_state_dict(translate(randomised(theirs).state_dict()))
    dy = torch.randn_like(inputs[0]).to(BF16)

    def results(module, run, dtype, rename):
        module = copy.deepcopy(module).to(dy.device, dtype)
        given = [it.to(BF16).to(dtype).requires_grad_() for it in inputs]
        y = run(module, *given)
        y.backward(dy.to(dtype))
        named = rename({name: it.grad for name, it in module.named_parameters()})
        return {"y": y, **{at: it.grad for at, it in enumerate(given)}, **named}

    exact = results(theirs, run_theirs, torch.float64, translate)
    rounded = results(theirs, run_theirs, BF16, translate)
    wide, narrow = (results(ours, run_ours, it, dict) for it in (torch.float32, BF16))
    assert wide.keys() == exact.keys()
    # A bias of the keys shifts all scores alike, so its gradient is only rounding.
    for name in (it for it in exact if not str(it).endswith("key_bias")):
        assert relative_error(wide[name], exact[name]) < 2**-16, name
        limit = 2 * relative_error(rounded[name], exact[name])
        assert relative_error(narrow[name], exact[name]) <= limit, name


def as_llama(device, **options):
    sizes = (HIDDEN, FFN, HEADS, GROUPS, 1e-6)
    kind = {"normalization": "RMSNorm", "activation": "swiglu", "bias": False}
    options = kind | NO_DROPOUT | options
    return te.TransformerLayer(*sizes, kv_channels=SIZE, device=device, **options)


@pytest.mark.parametrize("fusion", ["split", "stacked", "interleaved"])
def test_a_layer_is_transformers_llama_layer(device, fusion):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    config = llama.LlamaConfig(
        hidden_size=HIDDEN,
        intermediate_size=FFN,
        num_attention_heads=HEADS,
        num_key_value_heads=GROUPS,
        head_dim=SIZE,
        attn_implementation="sdpa",
    )

    def translate(named):
        qkv = [named[f"self_attn.{it}_proj.weight"] for it in "qkv"]
        names = [f"{QKV}{it}_weight" for it in ("query", "key", "value")]
        if fusion == "interleaved":
            by_group = [it.unflatten(0, (GROUPS, -1)) for it in qkv]
            qkv = [torch.cat(by_group, 1).flatten(0, 1)]
        fused = {f"{QKV}weight": torch.cat(qkv)}
        gated = [named[f"mlp.{it}_proj.weight"] for it in ("gate", "up")]
        return (dict(zip(names, qkv)) if fusion == "split" else fused) | {
            f"{QKV}layer_norm_weight": named["input_layernorm.weight"],
            "self_attention.proj.weight": named["self_attn.o_proj.weight"],
            "layernorm_mlp.layer_norm_weight": named["post_attention_layernorm.weight"],
            "layernorm_mlp.fc1_weight": torch.cat(gated),
            "layernorm_mlp.fc2_weight": named["mlp.down_proj.weight"],
        }

    def run_theirs(layer, x):
        rope = llama.LlamaRotaryEmbedding(config).to(device)
        return layer(x, position_embeddings=rope(x, torch.arange(9)[None].to(device)))

    def run_ours(layer, x):
        angles = te.RotaryPositionEmbedding(SIZE)(16)
        return layer(x.transpose(0, 1), rotary_pos_emb=angles).transpose(0, 1)

    ours = as_llama(
        device,
        fuse_qkv_params=fusion != "split",
        qkv_weight_interleaved=fusion != "stacked",
    )
    theirs, x = llama.LlamaDecoderLayer(config, 0), torch.randn(2, 9, HIDDEN)
    assert_like(ours, run_ours, theirs, run_theirs, translate, x.to(device))


def test_a_decoder_is_pytorchs_decoder_layer(device):
    def translate(named):
        found = {}
        for kind in ("weight", "bias"):
            own, cross = (
                named[f"{it}_attn.in_proj_{kind}"].chunk(3)
                for it in ("self", "multihead")
            )
            for at, part in enumerate(["query", "key", "value"]):
                holder = "key_value" if at else "layernorm_query"
                found[f"{QKV}{part}_{kind}"] = own[at]
                found[f"inter_attention.{holder}.{part}_{kind}"] = cross[at]
            for ours, theirs in {
                f"{QKV}layer_norm_": "norm1",
                "self_attention.proj.": "self_attn.out_proj",
                "inter_attention.layernorm_query.layer_norm_": "norm2",
                "inter_attention.proj.": "multihead_attn.out_proj",
                "layernorm_mlp.layer_norm_": "norm3",
                "layernorm_mlp.fc1_": "linear1",
                "layernorm_mlp.fc2_": "linear2",
            }.items():
                found[ours + kind] = named[f"{theirs}.{kind}"]
        return found

    x, memory = (torch.randn(it, 2, HIDDEN, device=device) for it in (6, 11))
    later = torch.ones(6, 6, dtype=torch.bool, device=device).triu(1)
    gelu = functools.partial(nn.functional.gelu, approximate="tanh")
    assert_like(
        te.TransformerLayer(HIDDEN, FFN, 1, layer_type="decoder", **NO_DROPOUT),
        lambda layer, x, memory: layer(x, encoder_output=memory),
        nn.TransformerDecoderLayer(HIDDEN, 1, FFN, 0, gelu, norm_first=True),
        lambda layer, x, memory: layer(x, memory, later),
        translate,
        x,
        memory,
    )


def test_the_residuals_other_forms(device):
    def parts(**options):
        layer = te.TransformerLayer(8, 8, 2, device=device, **NO_DROPOUT, **options)
        return layer, layer.self_attention, layer.layernorm_mlp

    x = torch.randn(3, 2, 8, device=device)
    layer, attention, mlp = parts(parallel_attention_mlp=True)
    assert_same(layer(x), x + (attention(x) + mlp(x)))
    layer, attention, mlp = parts(apply_residual_connection_post_layernorm=True)
    assert_same(layer(x), sum(mlp(sum(attention(x)))))
    layer, attention, mlp = parts(output_layernorm=True)
    middle = x + attention(x)
    assert_same(layer(x), layer.layernorm(middle + mlp(middle)))
    assert "self_attention.qkv.query_weight" in layer.state_dict()


@pytest.mark.parametrize("rate", ["hidden_dropout", "drop_path_rate"])
def test_dropout_acts_only_in_training_and_a_checkpoint_repeats_it(device, rate):
    layer = te.TransformerLayer(8, 8, 2, device=device, **NO_DROPOUT | {rate: 0.5})
    x = torch.randn(3, 16, 8, device=device)

    def results(run):
        torch.manual_seed(1)
        y = run(x, self_attn_mask_type="no_mask")
        return [y, *torch.autograd.grad(y.square().sum(), list(layer.parameters()))]

    found = results(layer)
    assert_same(results(lambda x, **named: te.checkpoint(layer, x, **named)), found)
    # Both blocks are dropped from a quarter of the values, or of the sequences.
    is_dropped = found[0] == x
    assert 0 < is_dropped.float().mean() < 0.5
    assert is_dropped.all((0, 2)).any() == (rate == "drop_path_rate")
    assert not (layer.eval()(x) == x).any()


@pytest.mark.parametrize("interleaved", [False, True])
def test_generating_from_a_cache_gives_the_whole_sequences_results(device, interleaved):
    options = {"attn_input_format": "bshd", "rotary_pos_interleaved": interleaved}
    layer = randomised(as_llama(device, **options)).float()
    rope = te.RotaryPositionEmbedding(SIZE, 0.5, interleaved=interleaved)
    x, cache = torch.randn(2, 5, HIDDEN, device=device), te.InferenceParams(2, 8)
    with torch.no_grad():
        # Rotary attention depends only on the distance between tokens.
        whole = layer(x, rotary_pos_emb=rope(5, offset=100))
        assert relative_error(layer(x), whole) > 0.01
        cache.pre_step({0: 4, 1: 2})
        layer(x[:, :4], rotary_pos_emb=rope(8), inference_params=cache)
        cache.pre_step({0: 1, 1: 1})
        last = ([0, 1], [4, 2])
        y = layer(x[last][:, None], rotary_pos_emb=rope(8), inference_params=cache)
    assert relative_error(y[:, 0], whole[last]) < 2**-16


@pytest.mark.parametrize(
    "name, gated, expected",
    [
        ("gelu", "geglu", [-0.15881, 1.95460]),
        ("qgelu", "qgeglu", [-0.15420, 1.93566]),
        ("relu", "reglu", [0, 2]),
        ("srelu", "sreglu", [0, 4]),
        ("silu", "swiglu", [-0.26894, 1.76159]),
        (None, "glu", [0.26894, 0.88080]),
    ],
)
def test_each_activation(device, name, gated, expected):
    for activation, factor in [(name, 1), (gated, 3)][name is None :]:
        mlp = te.LayerNormMLP(
            2,
            2,
            activation=activation,
            init_method=nn.init.zeros_,
            output_layer_init_method=nn.init.eye_,
            return_bias=True,
            device=device,
        )
        mlp.fc1_bias.data[:] = torch.tensor([-1, 2, 3, 3][: len(mlp.fc1_bias)])
        mlp.fc2_bias.data[:] = 100
        y, bias = mlp(torch.ones(2, device=device))
        assert bias is mlp.fc2_bias
        assert (y / factor).tolist() == pytest.approx(expected, abs=1e-5)


def test_split_parameters_share_one_cast_and_give_the_joined_results(device):
    whole = randomised(te.LayerNormLinear(16, 24, device=device))
    split = {"a": 8, "b_": 16}
    parts = te.LayerNormLinear(16, 24, parameters_split=split, dtype=BF16).to(device)
    state = whole.state_dict()
    for kind in ("weight", "bias"):
        state[f"a_{kind}"], state[f"b_{kind}"] = state.pop(kind).split([8, 16])
    parts.load_state_dict(state)
    x = torch.randn(5, 16, device=device).to(BF16)
    plain = whole(x)
    found = [te.convert(it)(x) for it in (whole, parts)]
    assert_same(*found)
    assert differ(found[:1], [plain])


def test_fp8_meta_has_each_gemms_amaxes_and_scales(device):
    mlp = te.LayerNormMLP(
        16,
        16,
        normalization="RMSNorm",
        activation="relu",
        init_method=lambda it: it.fill_(0.25),
        output_layer_init_method=lambda it: it.fill_(0.5),
        params_dtype=BF16,
        device=device,
    )
    with pytest.raises(KeyError, match="has not run under delayed scaling"):
        mlp.fp8_meta["scaling_fwd"]
    recipe = DelayedScaling(margin=1, amax_history_len=4)
    x = torch.ones(3, 16, dtype=BF16, device=device)
    for size in (7.0, 3.5):
        with te.fp8_autocast(fp8_recipe=recipe):
            mlp(x).backward(x * size)
    meta = mlp.fp8_meta
    forward, backward = meta["scaling_fwd"], meta["scaling_bwd"]
    assert (meta["recipe"], meta["num_gemms"]) == (recipe, 2)
    assert forward.amax_history.tolist() == [
        [0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0],
        [1, 0, 0, 4, 0, 0],
        [1, 0.25, 0, 4, 0.5, 0],
    ]
    assert forward.scale.tolist() == [224, 896, 1, 56, 448, 1]
    assert backward.amax_history[-2:].tolist() == [[56, 0, 7, 0], [28, 0, 3.5, 0]]
    assert backward.scale.tolist() == [512, 1, 4096, 1]


def test_mistakes_are_named(device):
    layer, x = te.TransformerLayer(8, 8, 2, device=device), torch.ones(3, 1, 8)
    x, angles = x.to(device), te.RotaryPositionEmbedding(4)(2)

    def make(**options):
        return lambda: te.TransformerLayer(8, 8, 2, **options)

    for kind, text, mistake in [
        (ValueError, "`activation` is 'tanh'", make(activation="tanh")),
        (ValueError, "LayerNorm, RMSNorm", make(normalization="rms")),
        (ValueError, "`hidden_dropout` is 2", make(hidden_dropout=2)),
        (NotImplementedError, "`tp_size` can only be 1", make(tp_size=2)),
        (TypeError, "no argument `heads`", make(heads=2)),
        (ValueError, "add up to 8", lambda: te.Linear(8, 8, parameters_split="abc")),
        (ValueError, "three axes `sbh`", lambda: layer(x[0])),
        (ValueError, "at least 3", lambda: layer(x, rotary_pos_emb=angles)),
        (
            ValueError,
            "`encoder_output`",
            lambda: make(layer_type="decoder", device=device)()(x),
        ),
    ]:
        with pytest.raises(kind, match=text):
            mistake()


def test_the_transformer_engine_script_learns_its_text():
    script = Path(__file__).parents[1] / "examples" / "gpt.py"
    sizes = [
        "--steps",
        "20",
        "--hidden",
        "64",
        "--layers",
        "1",
        "--batch",
        "2",
        "--tokens",
        "16",
    ]
    command = [sys.executable, script, *sizes]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first / 3
    generated = output.splitlines()[-1]
    assert len(generated) == 29 and set(generated) <= set("tiles of make a matrix.")
