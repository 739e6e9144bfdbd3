"""Trains transformers' Llama of 1.1B weights, converted with each recipe, beside bf16.

A step has 4 sequences of 2048 tokens, fused AdamW and gradient clipping. It measures the
step's time, the first gradient's error, the losses, and the peak memory of LoRA.
"""

import argparse
import copy
import gc
import json
import statistics
import sys
from typing import Any

import torch
import transformers
from tilewright.pytorch import convert
from torch import Tensor

PEER = "pytorch"
SIDES = [PEER, "bf16", "current", "delayed", "block"]
VOCABULARY, SEQUENCES, TOKENS = 32_000, 4, 2048
ROUNDS, LOSS_STEPS = 16, 20


def make_model() -> Any:
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_attention_heads=32,
        num_key_value_heads=8,
        use_cache=False,
    )
    with torch.device("cuda"):
        return transformers.LlamaForCausalLM(config).bfloat16()


def converted(model: Any, side: str) -> Any:
    return model if side == PEER else convert(model, None if side == "bf16" else side)


def batch(number: int) -> Tensor:
    """Token i is drawn in proportion to 1 / i, which a model can learn."""
    source = torch.Generator().manual_seed(number)
    odds = 1 / torch.arange(1, VOCABULARY + 1)
    drawn = torch.multinomial(odds, SEQUENCES * TOKENS, True, generator=source)
    return drawn.view(SEQUENCES, TOKENS).cuda()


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


def step_us(compiles: bool) -> dict[str, float]:
    """Medians. The models share their parameters and take turns, as the card throttles."""
    first, ids = make_model(), batch(0)
    optimizer, models = make_optimizer(first), {}
    for name in SIDES:
        shared = {id(it): it for it in first.parameters()}
        models[name] = converted(copy.deepcopy(first, shared), name)
        for layer in models[name].model.layers if compiles else []:
            layer.compile(fullgraph=True)
        for _ in range(2):
            step(models[name], optimizer, ids)
    times: dict[str, list[float]] = {name: [] for name in models}
    for turn in range(ROUNDS):
        for name in list(models)[:: 1 if turn % 2 else -1]:
            # The first step lets the host get ahead, as it is in a long run.
            marks = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
            for mark in marks:
                step(models[name], optimizer, ids)
                mark.record()
            marks[1].synchronize()
            times[name].append(marks[0].elapsed_time(marks[1]) * 1e3)
    return {name: statistics.median(found) for name, found in times.items()}


def first_gradient(model: Any) -> Tensor:
    """That of the matrices in the decoder's layers."""
    model(input_ids=batch(0), labels=batch(0)).loss.backward()
    matrices = [
        it.grad.flatten() for it in model.model.layers.parameters() if it.ndim == 2
    ]
    return torch.cat(matrices)


def gradient_errors() -> dict[str, float]:
    """The norm of the difference from PyTorch's, over the norm of that."""
    exact = first_gradient(make_model()).float()
    errors = {}
    for side in SIDES:
        distance = (first_gradient(converted(make_model(), side)) - exact).norm()
        errors[side] = (distance / exact.norm()).item()
    return errors


def losses(side: str) -> list[float]:
    model = converted(make_model(), side)
    optimizer = make_optimizer(model)
    return [step(model, optimizer, batch(it)).item() for it in range(LOSS_STEPS)]


def lora_peak_bytes(side: str) -> int:
    """The most that tensors hold in two steps, with adapters of rank 16 on q and v."""
    import peft

    gc.collect()
    model = peft.get_peft_model(
        converted(make_model(), side), peft.LoraConfig(task_type="CAUSAL_LM", r=16)
    )
    optimizer = make_optimizer(model)
    torch.cuda.reset_peak_memory_stats()
    for number in range(2):
        step(model, optimizer, batch(number))
    return torch.cuda.max_memory_allocated()


def measure(parts: list[str]) -> dict[str, Any]:
    report: dict[str, Any] = {"device": torch.cuda.get_device_name(), "cases": []}
    if "lora" in parts:
        report["lora_bytes"] = {it: lora_peak_bytes(it) for it in SIDES}
    if "numerics" in parts:
        report["gradient_errors"] = gradient_errors()
        report["losses"] = {it: losses(it) for it in SIDES}
    for mode in (it for it in ("eager", "compiled") if it in parts):
        with torch._dynamo.config.patch(recompile_limit=len(SIDES) + 1):
            times = step_us(mode == "compiled")
        shared = {"peer": PEER, "peer_us": times.pop(PEER)}
        for name, us in times.items():
            report["cases"].append({"name": mode, "dtype": name, "us": us, **shared})
    return report


def main() -> None:
    parts = ["lora", "numerics", "eager", "compiled"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", choices=parts, action="append", help="a part to measure"
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: there is no GPU to time")
    print(json.dumps(measure(arguments.only or parts), indent=1))


if __name__ == "__main__":
    main()
