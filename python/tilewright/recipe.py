"""Low-precision recipes, with Transformer Engine's names and defaults.

Any function that takes a recipe also takes its short name: "delayed", "current", "block",
"mxfp8" or "nvfp4".
"""

import enum
from dataclasses import dataclass, field
from typing import Literal

from . import _native

__all__ = [
    "DelayedScaling",
    "Float8BlockScaling",
    "Float8CurrentScaling",
    "Format",
    "MXFP8BlockScaling",
    "NVFP4BlockScaling",
    "Recipe",
]


class Format(enum.Enum):
    """E4M3 uses e4m3 for every tensor, and HYBRID uses e5m2 for gradients. E2M1 is NVFP4's."""

    E2M1 = "e2m1"
    E4M3 = "e4m3"
    HYBRID = "hybrid"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The base of all recipes."""

    _text: str = field(init=False, repr=False, compare=False)
    fp8_dpa: bool = field(default=False, repr=False)
    fp8_mha: bool = field(default=False, repr=False)

    def _require(self, **only: object) -> None:
        """Rejects a setting of Transformer Engine's unless it has the one supported value."""
        for name, value in only.items():
            if getattr(self, name) != value:
                raise NotImplementedError(f"`{name}` can only be {value}")

    def _describe(self, name: str, **settings: object) -> None:
        """Stores the recipe as the text that native code parses, and validates that text."""
        self._require(fp8_dpa=False, fp8_mha=False)
        values = (
            it.value if isinstance(it, Format) else it for it in settings.values()
        )
        words = (f"{key}={value}".lower() for key, value in zip(settings, values))
        object.__setattr__(self, "_text", " ".join([name, *words]))
        _native.check_recipe(self._text)


@dataclass(frozen=True)
class DelayedScaling(Recipe):
    """fp8, with a per-tensor scale from the amaxes of earlier steps."""

    margin: int = 0
    fp8_format: Format = Format.HYBRID
    amax_history_len: int = 1024
    amax_compute_algo: Literal["max", "most_recent"] = "max"
    scaling_factor_compute_algo: None = field(default=None, repr=False)
    reduce_amax: bool = True

    def __post_init__(self) -> None:
        self._require(scaling_factor_compute_algo=None)
        if callable(self.amax_compute_algo):
            raise NotImplementedError(
                '`amax_compute_algo` can be "max" or "most_recent"'
            )
        self._describe(
            "delayed",
            format=self.fp8_format,
            margin=self.margin,
            history_len=self.amax_history_len,
            amax_rule=self.amax_compute_algo,
        )


@dataclass(frozen=True, kw_only=True)
class Float8CurrentScaling(Recipe):
    """fp8, with a per-tensor scale from the tensor's own amax."""

    fp8_format: Format = Format.HYBRID
    use_power_2_scales: bool = False

    def __post_init__(self) -> None:
        self._describe(
            "current", format=self.fp8_format, power_of_two=self.use_power_2_scales
        )


@dataclass(frozen=True, kw_only=True)
class Float8BlockScaling(Recipe):
    """fp8, with a scale for each 1x128 block, or for each 128x128 block of a weight."""

    fp8_format: Format = Format.E4M3
    use_f32_scales: bool = False
    x_block_scaling_dim: int = field(default=1, repr=False)
    w_block_scaling_dim: int = 2
    grad_block_scaling_dim: int = field(default=1, repr=False)

    def __post_init__(self) -> None:
        self._require(x_block_scaling_dim=1, grad_block_scaling_dim=1)
        if self.w_block_scaling_dim not in (1, 2):
            raise ValueError(
                f"w_block_scaling_dim is {self.w_block_scaling_dim}, and must be 1 or 2"
            )
        self._describe(
            "block",
            format=self.fp8_format,
            power_of_two=not self.use_f32_scales,
            square_weights=self.w_block_scaling_dim == 2,
        )


@dataclass(frozen=True, kw_only=True)
class MXFP8BlockScaling(Recipe):
    """fp8, with a power-of-two scale for every 32 values. Emulated before Blackwell."""

    fp8_format: Format = Format.E4M3
    margin: int = field(default=0, repr=False)

    def __post_init__(self) -> None:
        self._require(margin=0)
        self._describe("mxfp8", format=self.fp8_format)


@dataclass(frozen=True, kw_only=True)
class NVFP4BlockScaling(Recipe):
    """fp4, with a scale for every 16 values. Emulated before Blackwell."""

    disable_rht: bool = False
    disable_stochastic_rounding: bool = False
    disable_2d_quantization: bool = False
    seed: int = 0
    fp4_format: Format = field(default=Format.E2M1, repr=False)
    fp8_format: Format = field(default=Format.E4M3, repr=False)

    def __post_init__(self) -> None:
        self._require(fp4_format=Format.E2M1, fp8_format=Format.E4M3)
        self._describe(
            "nvfp4",
            hadamard=not self.disable_rht,
            stochastic_rounding=not self.disable_stochastic_rounding,
            square_weights=not self.disable_2d_quantization,
            seed=self.seed,
        )


_DEFAULTS: dict[str, Recipe] = {
    "delayed": DelayedScaling(),
    "current": Float8CurrentScaling(),
    "block": Float8BlockScaling(),
    "mxfp8": MXFP8BlockScaling(),
    "nvfp4": NVFP4BlockScaling(),
}


def _recipe_text(recipe: Recipe | str) -> str:
    if isinstance(recipe, Recipe):
        return recipe._text
    if not isinstance(recipe, str):
        raise TypeError(f"a recipe is a Recipe or its name, not {recipe!r}")
    if recipe not in _DEFAULTS:
        raise ValueError(f"`{recipe}` names no recipe; use {', '.join(_DEFAULTS)}")
    return _DEFAULTS[recipe]._text
