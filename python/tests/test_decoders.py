"""What `convert` fuses in transformers' decoders."""

import copy
import inspect
import io
import subprocess
import sys

import pytest
import torch
from references import assert_matches, results
from tilewright.pytorch import convert
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from training import BF16, as_when_compiled, assert_same, differ, relative_error, under

transformers = pytest.importorskip("transformers")

HIDDEN, FFN, EXPERTS = 32, 48, 2
# Each token takes every expert, so that no rounding changes the routing.
FAMILIES = {
    "llama": {},
    "mistral": {},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "qwen3_moe": {"num_experts": EXPERTS, "moe_intermediate_size": FFN},
    "mixtral": {"num_local_experts": EXPERTS},
    "olmoe": {"num_experts": EXPERTS},
}


def decoder(family, device, dtype=BF16, **settings):
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 50,
        "hidden_size": HIDDEN,
        "intermediate_size": FFN,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "num_experts_per_tok": EXPERTS,
        "initializer_range": 0.15,
        "pad_token_id": 0,
        "bos_token_id": None,
        "eos_token_id": None,
        "experts_implementation": "eager",
    }
    config = transformers.AutoConfig.for_model(
        family, **sizes | FAMILIES.get(family, {}) | settings
    )
    return transformers.AutoModelForCausalLM.from_config(config).to(device, dtype)


def tokens(device, length=20):
    source = torch.Generator().manual_seed(0)
    return torch.randint(1, 50, (2, length), generator=source).to(device)


def call(module, *inputs):
    return module(*inputs)


def logits(model, ids):
    return model(ids, labels=ids).logits


class Operators(TorchDispatchMode):
    """Records our operators' calls."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        if operator.namespace == "tilewright":
            self.calls.append((operator._opname, arguments))
        return operator(*arguments, **named or {})

    def count(self, name):
        return sum(it == name for it, _ in self.calls)


def saved_bytes(module, *inputs):
    """What autograd keeps, apart from the parameters."""
    storages = {}

    def pack(tensor):
        storages[tensor.untyped_storage().data_ptr()] = (
            tensor.untyped_storage().nbytes()
        )
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda it: it):
        y = module(*inputs)
    assert y.requires_grad
    weights = {it.data_ptr() for it in module.parameters()}
    return sum(size for address, size in storages.items() if address not in weights)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("recipe", [None, "current"])
def test_a_model_matches_with_the_same_parameters_and_keys(device, family, recipe):
    theirs, ids = decoder(family, device), tokens(device)
    ours = assert_matches(theirs, convert, recipe, logits, ids)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert inspect.signature(ours.forward) == inspect.signature(theirs.forward)
    with Operators() as seen:
        ours(ids, labels=ids)
    assert seen.count("rotate") == seen.count("head_loss") == 1
    assert seen.count("swiglu") == (recipe is None)
    assert seen.count("norm_forward") >= 3
    has_experts = hasattr(theirs.model.layers[0].mlp, "experts")
    assert seen.count("sort_choices") == has_experts
    given_a_cast = [
        it for name, it in seen.calls if name == "linear_forward" and it[-2]
    ]
    assert len(given_a_cast) == (0 if recipe is None else 2 if has_experts else 3)


@pytest.mark.parametrize("batch", [1, 2])
def test_the_rotary_kernel_rounds_once_with_any_tables(device, batch):
    from tilewright.pytorch._transformers_rotary import with_fused_rotary
    from transformers.models.llama import modeling_llama as library

    fused = with_fused_rotary(library.LlamaAttention.forward).__globals__
    q, k = (torch.randn(2, 7, heads, 20).transpose(1, 2) for heads in (3, 1))
    given = [it.to(device, BF16) for it in (q, k, *torch.randn(2, batch, 7, 20))]

    def run(rotate, dtype):
        q, k, cos, sin = (it.to(dtype).detach() for it in given)
        rotated = rotate(q.requires_grad_(), k.requires_grad_(), cos, sin)
        return *rotated, *torch.autograd.grad(rotated, [q, k], [q.detach(), k.detach()])

    # Two products of bf16 values are exact in f32, and their sum is rounded to f32 once.
    expected = run(library.apply_rotary_pos_emb, torch.float32)
    for found, exact in zip(run(fused["apply_rotary_pos_emb"], BF16), expected):
        assert torch.equal(found, exact.to(BF16))


def test_a_patched_rotary_embedding_is_still_called(device, monkeypatch):
    from transformers.models.llama import modeling_llama as library

    model, calls = convert(decoder("llama", device), None), []
    patch = lambda q, k, *_: calls.append(q.shape) or (q, k)
    monkeypatch.setattr(library, "apply_rotary_pos_emb", patch)
    model(tokens(device))
    assert calls == [(2, 2, 20, 16)]


@pytest.mark.parametrize("recipe", [None, "delayed", "block", "mxfp8"])
def test_an_mlp_matches_at_odd_sizes(device, recipe):
    mlp = decoder("llama", device, intermediate_size=139).model.layers[0].mlp
    assert_matches(
        mlp, convert, recipe, call, torch.randn(3, 47, HIDDEN).to(device, BF16)
    )


@pytest.mark.parametrize("recipe", [None, "current"])
@pytest.mark.parametrize("learnt", ["", "gate_proj", "up_proj", "down_proj"])
@pytest.mark.parametrize("needs_dx", [False, True])
def test_freezing_parts_of_an_mlp_changes_no_other_gradient(
    device, recipe, learnt, needs_dx
):
    mlp = convert(decoder("llama", device), recipe).model.layers[0].mlp
    x = torch.randn(5, HIDDEN).to(device, BF16)
    expected = results(mlp, call, [x])
    for name, it in mlp.named_parameters():
        it.requires_grad_(name == f"{learnt}.weight")
    if needs_dx or learnt:
        found = (
            results(mlp, call, [x]) if needs_dx else results(mlp, lambda it: it(x), [])
        )
        assert len(found) == 1 + needs_dx + bool(learnt)
        assert_same(found, {name: expected[name] for name in found})
    else:
        assert_same(mlp(x), expected["y"])


@pytest.mark.parametrize("recipe", ["current", "delayed", "block", "mxfp8", "nvfp4"])
def test_a_shared_cast_changes_no_bit_of_the_attention(device, recipe):
    def steps(fuse):
        model = convert(decoder("qwen2", device), recipe, fuse=fuse).model
        attention, found = model.layers[0].self_attn, []
        for size in (1, 3):
            x = size * torch.randn(2, 6, HIDDEN).to(device, BF16)
            rotation = model.rotary_emb(x, torch.arange(6, device=device)[None])
            found.append(
                results(attention, lambda it, x, by=rotation: it(x, by, None)[0], [x])
            )
        return found

    # Our rotary embedding rounds less often than the library's.
    with as_when_compiled():
        pairs = zip(steps(True), steps(False))
    for fused, plain in pairs:
        # The three terms of dx are rounded in another order.
        assert relative_error(fused.pop(0), plain.pop(0)) < 2**-7
        assert_same(fused, plain)


def routing(device, rows, experts, top_k):
    source = torch.Generator().manual_seed(rows)
    x = torch.randn(rows, HIDDEN, generator=source)
    # The first expert gets no token.
    shares, choices = torch.rand(rows, experts - 1, generator=source).topk(top_k)
    return x.to(device, BF16), (choices + 1).to(device), shares.to(device, BF16)


def some_experts(device, dtype=BF16, **settings):
    model = decoder("qwen3_moe", device, dtype, num_experts=5, **settings)
    return model.model.layers[0].mlp.experts


@pytest.mark.parametrize("recipe", [None, "current", "delayed", "block", "mxfp8"])
def test_experts_match_with_an_empty_one(device, recipe):
    experts = some_experts(device, moe_intermediate_size=43)
    assert_matches(experts, convert, recipe, call, *routing(device, 70, 5, 2))


def test_experts_with_another_activation_or_type_match(device):
    inputs = routing(device, 20, 5, 2)
    assert_matches(
        some_experts(device, hidden_act="gelu"), convert, None, call, *inputs
    )
    theirs = some_experts(device, torch.float32)
    found = results(convert(copy.deepcopy(theirs), None), call, inputs)
    torch.testing.assert_close(found, results(theirs, call, inputs))


@pytest.mark.parametrize("recipe", [None, "current"])
def test_a_choice_of_no_expert_adds_nothing_and_no_tokens_give_nothing(device, recipe):
    experts = convert(some_experts(device), recipe)
    x, choices, shares = routing(device, 9, 5, 2)
    choices[:, 1] = 5
    found = results(experts, call, [x, choices, shares])
    expected = results(experts, call, [x, choices[:, :1], shares[:, :1]])
    expected[2] = nn.functional.pad(expected[2], (0, 1))
    assert_same(found, expected)
    found = results(experts, call, [x[:0], choices[:0], shares[:0]])
    assert found["y"].shape == (0, HIDDEN) and not found["down_proj"].any()


def test_bad_routing_is_named(device):
    experts, (x, choices, shares) = (
        convert(some_experts(device)),
        routing(device, 4, 5, 2),
    )
    with pytest.raises(ValueError, match=r"\(4, 32\), \(3, 2\), \(4, 2\), and must be"):
        experts(x, choices[:3], shares)
    if device == "cpu":
        with pytest.raises(RuntimeError, match="an expert that does not exist"):
            experts(x, choices + 5, shares)


def test_only_the_input_the_pre_activations_and_the_routing_are_kept(device):
    x, choices, shares = routing(device, 10, 5, 2)
    experts = convert(some_experts(device), None)
    routes = 4 * (5 + 3 * choices.numel())
    expected = x.nbytes + choices.numel() * 2 * FFN * 2 + routes
    assert saved_bytes(experts, x.requires_grad_(), choices, shares) == expected
    mlp = convert(decoder("llama", device), None).model.layers[0].mlp
    assert saved_bytes(mlp, x) == x.nbytes + len(x) * 2 * FFN * 2


@pytest.mark.parametrize("family", ["llama", "mixtral"])
@pytest.mark.parametrize("recipe", [None, "current"])
def test_float32_weights_train_under_torch_autocast(device, family, recipe):
    def loss(model, ids):
        with torch.autocast(device, BF16):
            return model(ids, labels=ids).loss

    theirs, ids = decoder(family, device, torch.float32), tokens(device)
    exact = results(theirs, lambda model, ids: model(ids, labels=ids).loss, [ids])
    found = results(convert(theirs, recipe), loss, [ids])
    for name, it in exact.items():
        assert found[name].dtype == torch.float32
        assert relative_error(found[name], it) < (0.3 if recipe else 0.05), name


def test_a_layer_with_a_hook_is_still_called(device):
    model, ids, seen = convert(decoder("llama", device)), tokens(device), []
    layer = model.model.layers[0]
    watched = [layer.self_attn.k_proj, layer.mlp.act_fn, model.lm_head]
    for it in watched:
        it.register_forward_hook(lambda module, *_: seen.append(module))
    model(ids, labels=ids)
    assert seen == watched


def test_fusions_follow_the_filter_and_can_be_undone(device):
    model = decoder("mixtral", device)
    kinds = [type(it) for it in model.modules()]
    with pytest.warns(UserWarning, match="found no layer"):
        convert(model, filter=lambda *_: False)
    assert [type(it) for it in model.modules()] == kinds
    convert(model, filter=lambda _, name: name.endswith("q_proj"))
    with Operators() as seen:
        model(tokens(device))
    assert seen.count("linear_forward") == 1
    with Operators() as seen:
        convert(convert(model), fuse=False)(tokens(device), labels=tokens(device))
    assert type(model) is kinds[0] and not seen.count("norm_forward")


def test_the_report_says_what_became_of_each_module(device, capsys):
    convert(decoder("mixtral", device, num_hidden_layers=2), "block", verbose=True)
    lines = [" ".join(it.split()) for it in capsys.readouterr().out.splitlines()]
    assert {
        "1 (the model) head fused with its loss",
        "2 model.layers.*.self_attn fused rotary; queries, keys and values share one cast",
        "2 model.layers.*.self_attn.o_proj linear, block",
        "2 model.layers.*.mlp.experts experts, block",
        "1 model.norm RMSNorm in one kernel",
        "1 lm_head left to PyTorch: it is an output head",
    } <= set(lines)
    convert(
        decoder("mixtral", device), None, lambda it, _: it.in_features > 8, verbose=True
    )
    assert "experts left to PyTorch: the filter cannot" in " ".join(
        capsys.readouterr().out.split()
    )
    convert(decoder("gpt_oss", device, num_local_experts=2, head_dim=16), verbose=True)
    assert "left to PyTorch: `has_bias` is True" in capsys.readouterr().out


@pytest.mark.parametrize("recipe", ["current", "delayed"])
def test_a_mixture_is_saved_as_the_library_s_own_and_pickles(device, recipe, tmp_path):
    model, ids = convert(decoder("qwen3_moe", device), recipe), tokens(device)
    model(ids, labels=ids).loss.backward()
    model.save_pretrained(tmp_path)
    assert "tilewright" not in (tmp_path / "config.json").read_text()
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    assert type(loaded) is transformers.Qwen3MoeForCausalLM
    assert_same(list(loaded.parameters()), list(model.parameters()))
    file = io.BytesIO()
    torch.save([model, 3 * model.model.embed_tokens(ids)], file)
    if recipe == "delayed":
        script = (
            "import io, sys, torch\n"
            "model, x = torch.load(io.BytesIO(sys.stdin.buffer.read()), weights_only=False)\n"
            "print(model(inputs_embeds=x).logits.double().sum().item())"
        )
        output = subprocess.check_output(
            [sys.executable, "-c", script], input=file.getvalue()
        )
        expected = model(inputs_embeds=3 * model.model.embed_tokens(ids)).logits
        assert float(output) == expected.double().sum().item()


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_generate_gives_the_logits_of_plain_calls(device, family):
    model, ids = convert(decoder(family, device)), tokens(device, 3)
    options = {
        "max_new_tokens": 2,
        "output_logits": True,
        "return_dict_in_generate": True,
    }
    found = model.generate(ids, **options)
    plain = getattr(transformers, type(model).__name__).generate(model, ids, **options)
    assert_same(found.logits, plain.logits)
    with under(None):
        assert differ(found.logits, model.generate(ids, **options).logits)
