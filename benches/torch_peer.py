"""Times PyTorch's grouped products for `tilewright bench --suite grouped --torch benches/torch_peer.py`.

The command starts this script with the GPU's number, and sends it a line of JSON for each request. So the two take
turns on one card, in one run.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

Message = dict[str, Any]
Product = Callable[[], torch.Tensor]

# A result rounded to bf16 is off by about 0.2%, and fast 8-bit sums add as much.
MOST_RMS_ERROR = 0.02
CHECKED_LINES = 64


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def make_set(request: Message) -> tuple[Product, Product]:
    """The product on fresh data, and the reference for the end of its result."""
    sizes, n, k = request["sizes"], request["n"], request["k"]
    groups, tokens, lines = len(sizes), sum(sizes), min(CHECKED_LINES, sizes[-1])
    ends = torch.tensor(list(itertools.accumulate(sizes)), device="cuda").int()
    match request["pass"], request["dtype"]:
        case "forward", "bf16":
            x, w = normal(tokens, k), normal(groups, n, k).mT
            return (
                lambda: torch._grouped_mm(x, w, offs=ends),
                lambda: x[-lines:].float() @ w[-1].float(),
            )
        case "dgrad", "bf16":
            dy, w = normal(tokens, n), normal(groups, n, k)
            return (
                lambda: torch._grouped_mm(dy, w, offs=ends),
                lambda: dy[-lines:].float() @ w[-1].float(),
            )
        case "wgrad", "bf16":
            dy, x, start = normal(tokens, n).mT, normal(tokens, k), tokens - sizes[-1]
            return (
                lambda: torch._grouped_mm(dy, x, offs=ends),
                lambda: dy[-lines:, start:].float() @ x[start:].float(),
            )
        case "forward", dtype:
            x = normal(tokens, k).to(torch.float8_e4m3fn)
            w = normal(groups, n, k).to(torch.float8_e4m3fn).mT
            of_x, of_w = normal(tokens).float(), normal(groups, n).float()
            fast = dtype.endswith("-fast")
            return (
                lambda: torch._scaled_grouped_mm(
                    x, w, of_x, of_w, offs=ends, use_fast_accum=fast
                ),
                lambda: (
                    x[-lines:].float() @ w[-1].float() * of_x[-lines:, None] * of_w[-1]
                ),
            )
    raise ValueError(f"it has no {request['pass']} in {request['dtype']}")


def check(product: Product, reference: Product) -> None:
    expected = reference()
    found = product().flatten(end_dim=-2)[-len(expected) :].float()
    error = ((found - expected).norm() / expected.norm()).item()
    if not error <= MOST_RMS_ERROR:
        raise ValueError(f"its result is wrong, by {error:.1e} RMS")


def host_us(product: Product, calls: int) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        product()
        times.append(1e6 * (time.perf_counter() - start))
    torch.cuda.synchronize()
    return statistics.median(times)


class Case:
    """A graph that goes through the sets of one case, with the data that it needs."""

    def __init__(self, request: Message) -> None:
        self.sets = [make_set(request) for _ in range(request["sets"])]
        check(*self.sets[0])
        self.host_us = host_us(self.sets[0][0], request["calls"])
        self.graph = torch.cuda.CUDAGraph()
        # Each set has an output of its own, as on the other side.
        self.outputs: dict[int, torch.Tensor] = {}
        with torch.cuda.graph(self.graph):
            for _ in range(request["laps"]):
                for index, (product, _) in enumerate(self.sets):
                    self.outputs.pop(index, None)
                    self.outputs[index] = product()
        self.turn(warms=False)

    def turn(self, warms: bool) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        if warms:
            self.graph.replay()
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


def say(answer: Message) -> None:
    print(json.dumps(answer), flush=True)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.cuda.set_device(int(sys.argv[1]))
    say({"version": torch.__version__})
    case: Case | None = None
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if request["do"] == "prepare":
                case = None
                case = Case(request)
                say({"host_us": case.host_us})
            elif case is None:
                say({"error": "no case is prepared"})
            else:
                say({"seconds": case.turn(request["warms"])})
        except (RuntimeError, ValueError) as error:
            say({"error": str(error)})


if __name__ == "__main__":
    main()
