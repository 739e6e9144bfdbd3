"""A tiny Llama of the transformers library, converted in one line."""

import pytest
import torch
from tilewright.pytorch import Linear, convert
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from training import BF16, as_when_compiled, assert_same, differ, relative_error, under

transformers = pytest.importorskip("transformers")


def config(layers=1):
    return transformers.LlamaConfig(
        vocab_size=32,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=layers,
        num_attention_heads=2,
        num_key_value_heads=1,
        use_cache=False,
        pad_token_id=0,
        # Its other attention takes another path when it is compiled, with any linear layer.
        attn_implementation="eager",
    )


def llama(device, layers=1, seed=0):
    torch.manual_seed(seed)
    return transformers.LlamaForCausalLM(config(layers)).to(device, BF16)


def tokens(rows, device="cpu"):
    source = torch.Generator().manual_seed(rows)
    return torch.randint(1, 32, (rows, 8), generator=source).to(device)


def gradients(model, run=None):
    ids = tokens(2, model.device)
    model.zero_grad()
    (model if run is None else run)(input_ids=ids, labels=ids).loss.backward()
    return [it.grad for it in model.parameters() if it.requires_grad]


def left_out(model):
    return [name for name, it in model.named_modules() if type(it) is nn.Linear]


def test_all_but_the_head_is_converted_and_the_keys_stay(device):
    model = llama(device)
    keys = list(model.state_dict())
    assert left_out(convert(nn.Sequential(model))) == ["0.lm_head"]
    assert list(model.state_dict()) == keys
    classifier = transformers.LlamaForSequenceClassification(config())
    assert left_out(convert(classifier)) == ["score"]
    assert left_out(convert(transformers.LlamaModel(config()))) == []
    assert left_out(convert(model, filter=lambda *_: True)) == []


@pytest.mark.parametrize("recipe", ["current", "delayed", "nvfp4"])
def test_a_trainer_with_checkpointing_and_accumulation_resumes_to_the_same_bits(
    device, recipe, tmp_path
):
    def run(name, seed, recomputes=True, start=None):
        model = convert(llama(device, seed=seed), recipe)
        arguments = transformers.TrainingArguments(
            tmp_path / name,
            max_steps=3,
            save_steps=2,
            learning_rate=0.01,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            gradient_checkpointing=recomputes,
            use_cpu=device == "cpu",
            dataloader_pin_memory=False,
            disable_tqdm=True,
            report_to=[],
        )
        rows = [{"input_ids": it, "labels": it} for it in tokens(12)]
        transformers.Trainer(model, arguments, train_dataset=rows).train(start)
        return model.state_dict()

    whole = run("whole", 0)
    assert differ(llama(device).state_dict().values(), whole.values())
    assert_same(run("resumed", 1, start=str(tmp_path / "whole/checkpoint-2")), whole)
    if recipe == "delayed":
        assert_same(run("plain", 0, recomputes=False), whole)


@pytest.mark.parametrize("recipe", ["current", "delayed"])
def test_save_pretrained_loads_into_a_plain_model(device, recipe, tmp_path):
    model = convert(llama(device), recipe)
    gradients(model)
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).to(device)
    assert_same(list(loaded.parameters()), list(model.parameters()))
    library = pytest.importorskip("safetensors.torch")
    resumed = convert(llama(device, seed=1), recipe)
    resumed.load_state_dict(library.load_file(tmp_path / "model.safetensors"))
    assert_same(resumed.state_dict(), model.state_dict())


@pytest.mark.parametrize("is_converted_first", [False, True])
@pytest.mark.parametrize("recipe", ["current", "delayed"])
def test_peft_wraps_it_before_or_after(device, recipe, is_converted_first, tmp_path):
    peft = pytest.importorskip("peft")

    def wrapped(model):
        lora = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
        return peft.get_peft_model(model, lora)

    def converted():
        if is_converted_first:
            return wrapped(convert(llama(device), recipe))
        return convert(wrapped(llama(device)), recipe)

    model, plain = converted(), wrapped(llama(device))
    assert isinstance(
        model.base_model.model.model.layers[0].mlp.up_proj.base_layer, Linear
    )
    assert "base_model.model.lm_head" in left_out(model)
    found, exact = (
        torch.cat([it.flatten() for it in gradients(m)]) for m in (model, plain)
    )
    assert 0 < relative_error(found, exact) < 0.3
    model.save_pretrained(tmp_path)
    loaded = peft.PeftModel.from_pretrained(llama(device), tmp_path)
    assert_same(list(loaded.parameters()), list(model.parameters()))
    assert left_out(model.merge_and_unload()) == ["lm_head"]


def test_our_linear_is_initialised_by_transformers_after_to_empty(device):
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config())
        for parent in list(model.modules()):
            for name, it in list(parent.named_children()):
                if type(it) is nn.Linear:
                    setattr(parent, name, Linear(it.in_features, it.out_features))
    for parameter in model.to_empty(device=device).parameters():
        parameter.data.fill_(torch.nan)
    for module in model.modules():
        module._is_hf_initialized = False
    model.init_weights()
    assert all(it.isfinite().all() for it in model.parameters())


@pytest.mark.parametrize("recipe", ["current", "delayed"])
def test_two_layers_compile_to_one_graph_with_no_warm_up(device, recipe):
    torch.compiler.reset()
    eager, model = (convert(llama(device, 2), recipe) for _ in range(2))
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(model, backend=counter, fullgraph=True)
    for _ in range(2):
        with as_when_compiled():
            expected = gradients(eager)
        assert_same(gradients(model, compiled), expected)
    assert counter.frame_count == 1


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_layers_that_are_compiled_inside_checkpoints_share_a_graph(
    device, is_reentrant
):
    torch.compiler.reset()
    eager, model = (convert(llama(device, 2), None) for _ in range(2))
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    counter = CompileCounterWithBackend("aot_eager")
    for layer in model.model.layers:
        layer.compile(backend=counter, fullgraph=True)

    def scoped(model):
        def run(**inputs):
            with under("delayed"):
                return model(**inputs)

        return gradients(model, run)

    for _ in range(2):
        with as_when_compiled():
            assert_same(scoped(model), scoped(eager))
    # A reentrant checkpoint's first run has no gradients.
    assert counter.frame_count == 1 + is_reentrant
