"""Transformer Engine's arguments that have no counterpart here, and a module's default device."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import torch

Device: TypeAlias = torch.device | str | int | None

ONLY_DEFAULTS: dict[str, object] = {
    "delay_wgrad_compute": False,
    "fuse_wgrad_accumulation": False,
    "get_rng_state_tracker": None,
    "symmetric_ar_type": None,
    "tp_group": None,
    "tp_size": 1,
    "ub_bulk_dgrad": False,
    "ub_bulk_wgrad": False,
    "ub_overlap_ag": False,
    "ub_overlap_rs": False,
    "ub_overlap_rs_dgrad": False,
}
"""The arguments of any module that are supported only at their defaults."""
WITHOUT_EFFECT = frozenset(
    {
        "micro_batch_size",
        "name",
        "parallel_mode",
        "return_layernorm_output_gathered",
        "rng_tracker_name",
        "save_original_input",
        "seq_length",
        "sequence_parallel",
        "set_parallel_mode",
        "ub_name",
    }
)
"""The arguments of any module that change no result on one rank, and are ignored."""


def require_defaults(
    owner: object,
    given: Mapping[str, Any],
    defaults: Mapping[str, object] = ONLY_DEFAULTS,
    ignored: Collection[str] = WITHOUT_EFFECT,
) -> None:
    for name, value in given.items():
        if name in ignored:
            continue
        if name not in defaults:
            raise TypeError(f"{type(owner).__name__} has no argument `{name}`")
        if isinstance(value, torch.Tensor) or value != defaults[name]:
            raise NotImplementedError(f"`{name}` can only be {defaults[name]}")


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(
            f"`{name}` is {value!r}, and must be one of {', '.join(choices)}"
        )


def require_probability(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"`{name}` is {value}, and must be from 0 to 1")


def parameter_type(params_dtype: Any, dtype: Any) -> torch.dtype | None:
    """Transformer Engine's name for the argument, or PyTorch's."""
    if None not in (params_dtype, dtype) and params_dtype != dtype:
        raise TypeError(
            f"params_dtype is {params_dtype}, but dtype is {dtype}; give one"
        )
    return dtype or params_dtype


def device_or_default(device: Device) -> Device:
    """A module is on the GPU, if there is one, unless PyTorch's default device was changed."""
    if device is not None:
        return device
    usual = torch.get_default_device()
    return "cuda" if usual.type == "cpu" and torch.cuda.is_available() else usual
