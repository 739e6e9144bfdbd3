from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from ._arrays import _NumPy

VERSION: str

class Live:
    def __init__(self, compute: Callable[[str], Any]) -> None: ...

class TorchPlace:
    def __init__(
        self,
        example: Any,
        gpu: int | None,
        dtypes: dict[str, Any],
        empty: Callable[..., Any],
        shortcut: tuple[Callable[[], int], Callable[..., Any]] | None,
        stack: Callable[[tuple[Any, ...]], Any],
        refuse: Callable[[Any], NoReturn],
    ) -> None: ...
    def share_a_wide_type(self, a: Any, b: Any) -> bool: ...
    def are_adjacent(self, parts: tuple[Any, ...]) -> bool: ...

Place: TypeAlias = TorchPlace | _NumPy

def check_recipe(text: str) -> None: ...
def grouped_suite() -> list[tuple[list[int], list[int]]]: ...
def synchronize(place: Place) -> None: ...
def plain_forward(
    place: TorchPlace,
    sizes: Any,
    x: Any,
    weights: tuple[Any, ...],
    biases: tuple[Any, ...],
) -> tuple[Any, Any]: ...
def plain_backward(
    place: TorchPlace,
    dy: Any,
    saved: tuple[Any, ...],
    needs: tuple[bool, ...],
    bias_type: Any,
) -> tuple[Any, ...]: ...

# Their other arguments are those of the schemas in `pytorch/_operators.py`
# and `pytorch/_pass_operators.py`.
def gemm(place: Place, *arguments: Any) -> Any: ...
def grouped_gemm(place: Place, *arguments: Any) -> Any: ...
def conv_wgrad(place: Place, *arguments: Any) -> Any: ...
def quantize(place: Place, *arguments: Any) -> list[Any]: ...
def scaled_gemm(place: Place, *arguments: Any) -> Any: ...
def linear_forward(place: Place, is_eager: bool, *arguments: Any) -> Any: ...
def linear_backward(
    place: Place, is_eager: bool, random: tuple[int, int], *arguments: Any
) -> Any: ...
