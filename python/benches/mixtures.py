"""The forward and backward passes of one mixture-of-experts block of transformers, router included.

The peer is the library's `grouped_mm` experts, compiled. Our side is not compiled.
"""

import functools
from typing import Any

import measuring
import torch
from measuring import PEER, SIDES, Report, cases, held_bytes, twins
from torch import Tensor
from transformers.models.mixtral import modeling_mixtral as mixtral
from transformers.models.qwen3_moe import modeling_qwen3_moe as qwen3

QWEN3: dict[str, Any] = {
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "norm_topk_prob": True,
}
MIXTRAL: dict[str, Any] = {
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
}
TOKENS = {"qwen3": [8192, 32_768], "mixtral": [8192]}


def make_block(family: str) -> Any:
    torch.manual_seed(0)
    peer: dict[str, Any] = {"experts_implementation": "grouped_mm"}
    with torch.device(measuring.DEVICE):
        block: Any = (
            qwen3.Qwen3MoeSparseMoeBlock(qwen3.Qwen3MoeConfig(**QWEN3, **peer))
            if family == "qwen3"
            else mixtral.MixtralSparseMoeBlock(mixtral.MixtralConfig(**MIXTRAL, **peer))
        )
    for it in block.bfloat16().parameters():
        torch.nn.init.normal_(it, std=0.02)
    return block


def step(block: Any, x: Tensor, dy: Tensor) -> None:
    torch.autograd.grad(block(x), [x, *block.parameters()], dy)


def activation_bytes(block: Any, x: Tensor) -> int:
    """What the forward pass keeps for the backward pass, beside x and y."""
    before, y = held_bytes(), block(x)
    return held_bytes() - before - y.nbytes


def blocks(family: str) -> Report:
    first = make_block(family)
    sides, report = twins(first, SIDES), Report(cases=[])
    sides[PEER].compile(dynamic=False)
    for tokens in TOKENS[family]:
        shape, name = (2, 1, tokens, first.experts.hidden_dim), f"{family}-{tokens}"
        x, dy = first.gate.weight.new_empty(shape).normal_().unbind()
        x = x.clone().requires_grad_()
        steps = {side: functools.partial(step, it, x, dy) for side, it in sides.items()}
        report["cases"] += cases(name, steps)
        kept = {side: activation_bytes(it, x) for side, it in sides.items()}
        report[f"{name}-activation-bytes"] = kept
    return report
