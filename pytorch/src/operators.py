"""Registers a crate's kernels as PyTorch operators. Each native module runs its own copy of this file.

An operator takes tensors and plain numbers, so the function in front of it flattens structs and arrays.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

Structure = tuple[str, Any]
"""A kind ("tensor", "number", "enum", "array" or "struct") and its parts."""

AXES = 3


def declare(name: str, structure: Structure, alias: str) -> list[str]:
    """The schema's entries for one parameter."""
    kind, parts = structure
    if kind == "tensor":
        is_written, is_optional = parts
        return [f"Tensor{f'({alias}!)' * is_written}{'?' * is_optional} {name}"]
    if kind in ("array", "struct"):
        return [
            entry
            for key, part in parts
            for entry in declare(f"{name}__{key}", part, alias)
        ]
    return [f"Scalar {name}"]


def flatten(name: str, structure: Structure, value: Any) -> list[Any]:
    """The operator's arguments for one parameter."""
    kind, parts = structure
    if kind == "tensor":
        if not isinstance(value, torch.Tensor) and not (value is None and parts[1]):
            raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")
        return [value]
    if kind == "number":
        if isinstance(value, torch.Tensor) or value is None:
            raise TypeError(f"{name} must be a number, not {type(value).__name__}")
        return [value]
    if kind == "enum":
        if value not in parts:
            raise ValueError(f"{name} is {value!r}, and must be one of {parts}")
        return [parts.index(value)]
    keys = [key for key, _ in parts]
    if isinstance(value, Mapping) and set(value) == set(keys):
        items = [value[key] for key in keys]
    elif kind == "struct" and all(hasattr(value, key) for key in keys):
        items = [getattr(value, key) for key in keys]
    elif isinstance(value, Sequence) and len(value) == len(keys):
        items = list(value)
    else:
        wanted = f"the fields {keys}" if kind == "struct" else f"{len(keys)} items"
        raise TypeError(f"{name} must have {wanted}")
    return [
        number
        for (key, part), item in zip(parts, items, strict=True)
        for number in flatten(f"{name}.{key}", part, item)
    ]


def axes(sizes: int | Sequence[int]) -> list[int]:
    given = list(sizes) if isinstance(sizes, Sequence) else [sizes]
    if len(given) > AXES:
        raise ValueError(f"a grid has at most {AXES} axes, not {len(given)}")
    return given + [1] * (AXES - len(given))


def register(
    library: str, name: str, native: Any, device_class: Callable[[Any], Any]
) -> Callable[..., None]:
    """Defines `torch.ops.<library>.<name>`, and returns the function that calls it."""
    parameters, takes_grid = native.parameters(), native.takes_grid()
    names = [parameter for parameter, _ in parameters]
    entries = [
        declare(f"{parameter}_", structure, f"a{at}")
        for at, (parameter, structure) in enumerate(parameters)
    ]
    schema = ", ".join([*(entry for own in entries for entry in own), "SymInt[]? grid"])
    tensor_kinds = [kind == "tensor" for _, (kind, _) in parameters]
    written = [
        f"{it}_" for it, (kind, how) in parameters if kind == "tensor" and how[0]
    ]
    required = {it for it, (kind, how) in parameters if kind != "tensor" or not how[1]}
    native_device = functools.cache(device_class)

    def run(*flat: Any) -> None:
        *rest, grid = flat
        tensors, numbers = [], []
        for is_tensor, own in zip(tensor_kinds, entries, strict=True):
            taken, rest = rest[: len(own)], rest[len(own) :]
            tensors.append(taken[0] if is_tensor else None)
            numbers += [] if is_tensor else taken
        device = next(tensor.device for tensor in tensors if tensor is not None)
        sides = grid and (grid[:AXES], grid[AXES:])
        native.run(native_device(device), tensors, numbers, sides)

    torch.library.custom_op(
        f"{library}::{name}", run, mutates_args=written, schema=f"({schema}) -> ()"
    ).register_fake(lambda *_: None)
    operator = getattr(getattr(torch.ops, library), name).default
    signature = f"{name}({', '.join(names + ['*, grid=None'] * takes_grid)})"

    def call(*positional: Any, **keywords: Any) -> None:
        grid = keywords.pop("grid", None) if takes_grid else None
        later = names[len(positional) :]
        if len(positional) > len(names) or any(key not in later for key in keywords):
            raise TypeError(f"these arguments do not fit {signature}")
        if missing := [key for key in later if key in required and key not in keywords]:
            raise TypeError(f"{signature} is missing {', '.join(missing)}")
        values = [*positional, *(keywords.get(key) for key in later)]
        flat = [
            argument
            for (key, structure), value in zip(parameters, values, strict=True)
            for argument in flatten(key, structure, value)
        ]
        if torch.is_grad_enabled() and any(
            isinstance(it, torch.Tensor) and it.requires_grad for it in flat
        ):
            raise RuntimeError(
                f"{name} has no derivative, and an argument requires a gradient; "
                "call it in a torch.autograd.Function, or under torch.no_grad()"
            )
        operator(*flat, None if grid is None else axes(grid[0]) + axes(grid[1]))

    call.__name__, call.__doc__ = name, signature
    return call
