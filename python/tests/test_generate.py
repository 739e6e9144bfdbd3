"""`tilewright generate`, beside transformers. The command must be on PATH."""

import copy
import json
import shutil
import subprocess

import numpy as np
import pytest
import torch

transformers = pytest.importorskip("transformers")
gguf = pytest.importorskip("gguf")
import tiny_models
import tokenizers
from gguf import GGMLQuantizationType as Type

pytestmark = pytest.mark.skipif(
    not shutil.which("tilewright"), reason="it needs the tilewright command on PATH"
)

PROMPT = np.random.default_rng(0).integers(101, size=21).tolist()
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {
    "rope_type": "yarn",
    "rope_theta": 100.0,
    "factor": 4.0,
    "original_max_position_embeddings": 64,
}
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "norm_topk_prob": True,
}
SLIDING = {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
MODELS = {
    "llama": ("llama", {}),
    "llama-3": ("llama", {"rope_parameters": LLAMA_3, "tie_word_embeddings": True}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama-linear": (
        "llama",
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0}},
    ),
    "mistral": ("mistral", {"sliding_window": 9, "head_dim": 80}),
    "qwen2": ("qwen2", {"num_attention_heads": 8, "num_key_value_heads": 1}),
    "qwen2-yarn": ("qwen2", {"rope_parameters": YARN} | SLIDING),
    "qwen3": ("qwen3", {"head_dim": 256}),
    "qwen3-moe": ("qwen3_moe", EXPERTS),
    "qwen3-mixed": (
        "qwen3_moe",
        EXPERTS | {"mlp_only_layers": [0], "norm_topk_prob": False},
    ),
}


def generate(path, *flags):
    command = ["tilewright", "generate", path, "--json", *map(str, flags)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_matches(model, path, *flags):
    """Our logits are no further from f32's than twice as far as transformers' bf16 ones."""
    file, prompt = path.parent / "logits.npy", ",".join(map(str, PROMPT))
    flags = "--prompt-ids", prompt, "--tokens", 4, "--logits", file, *flags
    tokens, found = generate(path, *flags)["tokens"], np.load(file)
    assert tokens == found[-4:].argmax(1).tolist()
    ids, narrow = torch.tensor([PROMPT + tokens[:-1]]), copy.deepcopy(model)
    for parameter in narrow.parameters():
        parameter.data = parameter.data.bfloat16()
    with torch.no_grad():
        exact, rounded = (it(ids).logits[0].float().numpy() for it in (model, narrow))
    errors = [np.linalg.norm(it - exact, axis=1) for it in (found, rounded)]
    assert errors[0].max() <= 2 * errors[1].max()
    assert errors[0].mean() <= 2 * np.median(errors[1])


def made(name, **changes):
    kind, own = MODELS[name]
    return tiny_models.model(kind, **copy.deepcopy(own | changes))


@pytest.mark.parametrize("name", MODELS)
def test_a_folder_gives_transformers_logits(name, tmp_path):
    model = made(name)
    model.save_pretrained(tmp_path / "model", max_shard_size="100KB")
    assert_matches(model, tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "kind", "flags"),
    [
        ("llama", Type.Q4_0, []),
        ("llama", Type.F16, ["--portable"]),
        ("qwen2", Type.Q5_0, []),
        ("qwen3", Type.Q4_1, ["--portable"]),
        ("qwen3-moe", Type.Q8_0, []),
    ],
)
def test_a_split_gguf_file_gives_transformers_logits(name, kind, flags, tmp_path):
    model = made(name)
    path = tiny_models.write_gguf(tmp_path / "m.gguf", model, lambda _: kind, 9)
    assert_matches(model, path, *flags)


def test_a_gguf_file_has_each_rotary_scaling(tmp_path):
    def divisors(writer):
        plain = 500.0 ** -(np.arange(8) / 8)
        scaled = model.model.rotary_emb.inv_freq.numpy()
        writer.add_tensor("rope_freqs.weight", (plain / scaled).astype(np.float32))

    def yarn(writer):
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(4.0)
        writer.add_rope_scaling_orig_ctx_len(64)

    def linear(writer):
        writer.add_rope_scaling_factor(4.0)

    models = made("llama-3"), made("qwen2", rope_parameters=YARN), made("llama-linear")
    for model, extra in zip(models, [divisors, yarn, linear]):
        path = tmp_path / f"{extra.__name__}.gguf"
        tiny_models.write_gguf(path, model, lambda _: Type.BF16, extra=extra)
        assert_matches(model, path)


def q4_k_m(name):
    """The mix of types that llama-quantize gives that name."""
    if name.startswith("output") or name.endswith(
        ("0.attn_v.weight", "0.ffn_down.weight")
    ):
        return Type.Q6_K
    return Type.Q5_K if "1.attn_output" in name else Type.Q4_K


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("llama", []),
        ("llama", ["--gpus", 2]),
        ("llama", ["--gpus", 3, "--split", "tensor"]),
        ("qwen3-moe", ["--gpus", 2, "--split", "tensor"]),
    ],
)
def test_k_formats_are_cut_anywhere(name, flags, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "moe_intermediate_size": 256}
    model = made(name, **sizes)
    assert_matches(
        model, tiny_models.write_gguf(tmp_path / "m.gguf", model, q4_k_m), *flags
    )


TEXT = "The kernel's 12345 tiles\n\n  were naïve — 日本語 🙂 It'S done."
TEMPLATE = """{{ bos_token }}{% for message in messages %}
    {% if message.role == 'system' and not loop.first %}{{ raise_exception('late') }}{% endif %}
<turn>{{ message['role'].upper() }} {{ message.content.strip() | tojson }}{{ eos_token }}
{% endfor %}
{% if tools is iterable and tools | length %}tools{% endif %}
{% if add_generation_prompt %}<turn>{% endif %}"""


def trained_tokenizer():
    """A byte-level BPE that cuts words as SmolLM's does."""
    steps = tokenizers.pre_tokenizers
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    cuts = steps.Digits(individual_digits=True), steps.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = steps.Sequence(list(cuts))
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=290,
        special_tokens=["<s>", "</s>", "<turn>"],
        initial_alphabet=steps.ByteLevel.alphabet(),
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TEMPLATE,
    )


def test_text_and_chats_are_tokenised_as_transformers_does(tmp_path):
    tokenizer, folder = trained_tokenizer(), tmp_path / "model"
    model = made("llama", vocab_size=len(tokenizer))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    merges = json.loads((folder / "tokenizer.json").read_text())["model"]["merges"]

    def vocabulary(writer):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokenizer.convert_ids_to_tokens(range(len(tokenizer))))
        writer.add_token_types([3] * 3 + [1] * (len(tokenizer) - 3))
        writer.add_token_merges([" ".join(pair) for pair in merges])
        writer.add_bos_token_id(0)
        writer.add_eos_token_id(1)
        writer.add_chat_template(TEMPLATE)

    file = tiny_models.write_gguf(
        tmp_path / "m.gguf", model, lambda _: Type.BF16, extra=vocabulary
    )
    messages = [
        {"role": "system", "content": " Be brief. "},
        {"role": "user", "content": TEXT},
    ]
    chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True)[
        "input_ids"
    ]
    for path in (folder, file):
        told = generate(path, "--prompt", TEXT, "--tokens", 6)
        assert told["prompt_tokens"] == tokenizer(TEXT)["input_ids"]
        assert told["text"] == tokenizer.decode(
            told["tokens"], skip_special_tokens=True
        )
        told = generate(
            path, "--prompt", TEXT, "--tokens", 1, "--chat", "--system", " Be brief. "
        )
        assert told["prompt_tokens"] == chat


def test_sentencepiece_merges_by_score_and_falls_back_to_bytes(tmp_path):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", "a", "b", "c", "bc", "ab", "▁a"]

    def vocabulary(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(pieces)
        writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * 7)
        writer.add_token_scores([0.0] * 259 + [-9.0] * 4 + [-1.0, -2.0, -3.0])
        writer.add_bos_token_id(1)

    model = made("llama", vocab_size=len(pieces))
    path = tiny_models.write_gguf(
        tmp_path / "m.gguf", model, lambda _: Type.BF16, extra=vocabulary
    )
    ids = generate(path, "--prompt", "abc abé", "--tokens", 1)["prompt_tokens"]
    assert [pieces[it] for it in ids] == [
        "<s>",
        "▁a",
        "bc",
        "▁",
        "ab",
        "<0xC3>",
        "<0xA9>",
    ]


@pytest.mark.parametrize("name", ["llama", "qwen3-moe"])
def test_plan_and_profile_read_a_gguf_file_as_they_read_its_config(name, tmp_path):
    def report(*words):
        done = subprocess.run(
            ["tilewright", *words, "--json", "--device", "sim"],
            capture_output=True,
            check=True,
        )
        return json.loads(done.stdout) | {"model": None, "assumed": None}

    model = made(name)
    model.config.save_pretrained(tmp_path)
    path = tiny_models.write_gguf(tmp_path / "m.gguf", model, lambda _: Type.BF16)
    plan = "plan", "--gpus", "2", "--runner", "tilewright"
    assert report(*plan, path) == report(*plan, tmp_path, "--weights", "bf16")
    assert report("profile", path) == report("profile", tmp_path)
