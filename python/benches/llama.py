"""transformers' Llama of 1.1B weights. A step has fused AdamW and gradient clipping."""

import functools
from typing import Any

import measuring
import torch
import transformers
from measuring import SIDES, Report, cases, converted, peak_bytes, twins
from torch import Tensor

SIZES: dict[str, Any] = {
    "vocab_size": 32_000,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
SEQUENCES, TOKENS, LOSS_STEPS, NEW_TOKENS = 4, 2048, 200, 32


def make_model() -> Any:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES, use_cache=False)
    with torch.device(measuring.DEVICE):
        return transformers.LlamaForCausalLM(config).bfloat16()


def batch(number: int) -> Tensor:
    """Token i is drawn in proportion to 1 / i, which a model can learn."""
    source = torch.Generator().manual_seed(number)
    odds = 1 / torch.arange(1, SIZES["vocab_size"] + 1)
    drawn = torch.multinomial(odds, SEQUENCES * TOKENS, True, generator=source)
    return drawn.view(SEQUENCES, TOKENS).to(measuring.DEVICE)


def make_optimizer(model: Any) -> torch.optim.Optimizer:
    learnt = [it for it in model.parameters() if it.requires_grad]
    return torch.optim.AdamW(learnt, 1e-4, fused=True)


def step(model: Any, optimizer: torch.optim.Optimizer, ids: Tensor) -> Tensor:
    loss = model(input_ids=ids, labels=ids).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def training(compiles: bool) -> Report:
    first, ids, steps = make_model(), batch(0), {}
    optimizer = make_optimizer(first)
    for side, model in twins(first, SIDES).items():
        for layer in model.model.layers if compiles else []:
            layer.compile(fullgraph=True)
        steps[side] = functools.partial(step, model, optimizer, ids)
    name = f"llama-{'compiled' if compiles else 'eager'}"
    found = cases(name, steps)
    peaks = {side: peak_bytes(it) for side, it in steps.items()}
    return {"cases": found, f"{name}-peak-bytes": peaks}


def generation() -> Report:
    """One call of `generate` at batch 1, with a prompt of 16 tokens."""
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    steps = {
        side: functools.partial(
            model.generate, batch(0)[:1, :16], use_cache=True, **lengths
        )
        for side, model in twins(make_model().eval(), SIDES).items()
    }
    return {"cases": cases("llama-generate", steps, rounds=3)}


def first_gradient(side: str) -> Tensor:
    """That of the matrices in the decoder's layers."""
    model = converted(make_model(), side)
    model(input_ids=batch(0), labels=batch(0)).loss.backward()
    matrices = [it for it in model.model.layers.parameters() if it.ndim == 2]
    return torch.cat([it.grad.flatten() for it in matrices])


def losses(side: str) -> list[float]:
    model = converted(make_model(), side)
    optimizer = make_optimizer(model)
    found = [step(model, optimizer, batch(it)) for it in range(LOSS_STEPS)]
    return torch.stack(found).tolist()


def numerics() -> Report:
    """The first gradient's relative distance from PyTorch's, and each step's loss."""
    exact = first_gradient(SIDES[0]).float()
    errors = {
        it: ((first_gradient(it) - exact).norm() / exact.norm()).item() for it in SIDES
    }
    return {
        "llama-gradient-errors": errors,
        "llama-losses": {it: losses(it) for it in SIDES},
    }


def lora_peak_bytes(side: str) -> int:
    import peft

    adapters = peft.LoraConfig(task_type="CAUSAL_LM", r=16)
    model = peft.get_peft_model(converted(make_model(), side), adapters)
    optimizer = make_optimizer(model)
    return peak_bytes(lambda: [step(model, optimizer, batch(it)) for it in range(2)])


def lora() -> Report:
    """The peak of two steps, with adapters of rank 16 on q and v."""
    return {"llama-lora-peak-bytes": {it: lora_peak_bytes(it) for it in SIDES}}
