"""Fused forms of the MLPs, attention projections, norms and heads of transformers' decoders.

Each decides at every call whether it applies, and otherwise runs the library's own `forward`. So
a layer that gets a hook or an adapter after the conversion is still called.
"""

import contextlib
import functools
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_compiling

from ._autocast import compute_type
from ._autograd import is_exporting, shared_linears
from ._base import check_input
from ._classes import Override
from ._head import linear_cross_entropy
from ._lazy_logits import lazy_logits
from ._linear import Linear
from ._norm import normalize
from ._swiglu import gated_mlp
from ._transformers_rotary import with_fused_rotary
from ._weight_cache import cached_weights

_FAMILIES = {
    "llama": "Llama",
    "mistral": "Mistral",
    "mixtral": "Mixtral",
    "olmoe": "Olmoe",
    "qwen2": "Qwen2",
    "qwen3": "Qwen3",
    "qwen3_moe": "Qwen3Moe",
}


def is_silu(activation: Any) -> bool:
    return type(activation).__name__ in ("SiLU", "SiLUActivation")


def _is_unobserved(module: nn.Module) -> bool:
    """Whether nothing would notice if the module were not called."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in module.__dict__
    )


def _are_ours(layers: Sequence[Any]) -> bool:
    return all(
        isinstance(it, Linear)
        and type(it).forward is Linear.forward
        and _is_unobserved(it)
        for it in layers
    )


class _Overlay:
    """Stands for a module in the library's `forward`, with some attributes replaced."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class FusedMlp(Override):
    what = "fused gated MLP"

    def _layers(self) -> list[Any]:
        return [self._modules[name] for name in ("gate_proj", "up_proj", "down_proj")]

    def _is_fusable(self) -> bool:
        layers = self._layers()
        if not (_are_ours(layers) and is_silu(self.act_fn)):
            return False
        has_bias = any(it._weights_and_biases()[1] for it in layers)
        return not has_bias and _is_unobserved(self.act_fn)  # type: ignore[arg-type]

    def forward(self, x: Tensor) -> Tensor:
        if self._is_fusable() and not is_exporting():
            layers = self._layers()
            weights = [it._weights_and_biases()[0][0] for it in layers]
            check_input(x, weights[0])
            is_bf16 = all(compute_type(x, it) == torch.bfloat16 for it in weights)
            gemms = [it._gemm(x, weight) for it, weight in zip(layers, weights)]
            if is_bf16 and gemms[0].recipe == gemms[1].recipe:
                return gated_mlp(gemms, x.to(torch.bfloat16), weights)
        return self._theirs.forward(self, x)


class SharedProjections(Override):
    what = "fused rotary; queries, keys and values share one cast"

    def _layers(self) -> list[Any]:
        return [self._modules[name] for name in ("q_proj", "k_proj", "v_proj")]

    def _is_fusable(self) -> bool:
        return _are_ours(self._layers())

    def forward(self, hidden_states: Tensor, *others: Any, **named: Any) -> Any:
        x, module, layers = hidden_states, self, self._layers()
        if _are_ours(layers) and not is_exporting():
            both = [it._weights_and_biases() for it in layers]
            weights = [it[0] for it, _ in both]
            check_input(x, weights[0])
            [dtype] = {compute_type(x, it) for it in weights}
            gemms = [it._gemm(x, weight) for it, weight in zip(layers, weights)]
            if gemms[0].recipe == gemms[1].recipe == gemms[2].recipe != "":
                biases = [it[0] if it else None for _, it in both]
                q, k, v = shared_linears(gemms, x.to(dtype), weights, biases)
                overlay: Any = _Overlay(self)
                overlay.q_proj, overlay.k_proj = lambda _: q, lambda _: k
                overlay.v_proj, module = lambda _: v, overlay
        forward = self._theirs.forward
        # Inductor fuses the library's own rotary embedding.
        if not is_compiling():
            forward = with_fused_rotary(forward)
        return forward(module, x, *others, **named)


class FusedNorm(Override):
    what = "RMSNorm in one kernel"
    weight: Tensor
    variance_epsilon: float

    def _is_fusable(self) -> bool:
        return True

    def forward(self, hidden_states: Tensor) -> Tensor:
        x, weight = hidden_states, self.weight
        is_plain = type(x) is Tensor and type(weight) in (Tensor, nn.Parameter)
        is_bf16 = x.dtype == weight.dtype == torch.bfloat16
        # Inductor fuses the library's own norm with the residual connection beside it.
        if (
            is_plain
            and is_bf16
            and not is_compiling()
            and compute_type(x, weight) == x.dtype
        ):
            return normalize(x, weight, None, self.variance_epsilon, False)
        return self._theirs.forward(self, x)


def _causal_loss(
    x: Tensor,
    weight: Tensor,
    labels: Tensor,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: Any,
) -> Tensor:
    """The library's default loss, in which each token predicts the next label."""
    if shift_labels is None:
        shift_labels = nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    operands = (x.flatten(0, -2), weight, shift_labels.flatten())
    if num_items_in_batch is None:
        return linear_cross_entropy(*operands, ignore_index=ignore_index)
    total = linear_cross_entropy(*operands, ignore_index=ignore_index, reduction="sum")
    count = num_items_in_batch
    return total / (count.to(x.device) if isinstance(count, Tensor) else count)


class FusedHead(Override):
    what = "head fused with its loss"
    lm_head: nn.Linear
    loss_function: Any

    def _is_fusable(self) -> bool:
        head, loss = self.lm_head, self.loss_function
        return (
            type(head) is nn.Linear
            and head.bias is None
            and type(head.weight) in (Tensor, nn.Parameter)
            and _is_unobserved(head)
            and getattr(loss, "__name__", None) == "ForCausalLMLoss"
            and inspect.getmodule(loss).__name__.startswith("transformers.")  # type: ignore[union-attr]
        )

    def forward(self, *arguments: Any, **named: Any) -> Any:
        # A compiled graph must compute the logits that it returns.
        trains = named.get("labels") is not None and torch.is_grad_enabled()
        if is_compiling() or not (trains and self._is_fusable()):
            return self._theirs.forward(self, *arguments, **named)
        overlay: Any = _Overlay(self)

        def head(x: Tensor) -> Tensor:
            weight = self.lm_head.weight
            # With few tokens, the logits are smaller than the weight's copy and f32 gradient.
            is_large = x.shape[:-1].numel() > x.shape[-1]
            if not is_large or compute_type(x, weight) != torch.bfloat16:
                return self.lm_head(x)
            loss = functools.partial(_causal_loss, x, weight)
            replaced["loss"] = lambda logits, labels, vocab_size, **rest: loss(
                labels, **rest
            )
            return lazy_logits(x, weight, torch.bfloat16)

        replaced = {"loss": self.loss_function}
        overlay.lm_head = head
        overlay.loss_function = lambda *given, **rest: replaced["loss"](*given, **rest)
        return self._theirs.forward(overlay, *arguments, **named)

    def generate(self, *arguments: Any, **named: Any) -> Any:
        """The library's `generate`, with each weight quantised once if there is ample memory."""
        with cached_weights() if _has_room(self) else contextlib.nullcontext():
            return self._theirs.generate(self, *arguments, **named)


def _has_room(model: nn.Module) -> bool:
    """Whether fp8 copies of all weights would take at most a quarter of each GPU's free memory."""
    needed: dict[torch.device, int] = {}
    for it in model.parameters():
        if it.is_cuda:
            needed[it.device] = needed.get(it.device, 0) + it.numel()

    def free(gpu: torch.device) -> int:
        cached = torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)
        return torch.cuda.mem_get_info(gpu)[0] + cached

    return all(4 * size <= free(gpu) for gpu, size in needed.items())


_FUSIONS: dict[tuple[str, str], Any] = {
    (f"transformers.models.{family}.modeling_{family}", prefix + suffix): ours
    for family, prefix in _FAMILIES.items()
    for suffix, ours in [
        ("MLP", FusedMlp),
        ("Attention", SharedProjections),
        ("RMSNorm", FusedNorm),
        ("ForCausalLM", FusedHead),
    ]
}


def fusion_for(kind: type) -> Any:
    """The `Override` for a class of the library, unless something has patched its `forward`."""
    ours = _FUSIONS.get((kind.__module__, kind.__name__))
    is_original = (
        ours is not None and vars(kind)["forward"].__module__ == kind.__module__
    )
    return ours if is_original else None
