"""Times the grouped suite through `GroupedLinear`, in turn with `torch._grouped_mm`.

A step is the forward pass and both gradients, in bf16 with no bias. `module` and `torch`
go through autograd, and `kernels` is our three products alone. Each is replayed from a
CUDA graph. `host` is what an eager step costs the host; `listed_host` is that of the
module with a parameter for each expert, and `stack_host` PyTorch's on those parameters.
"""

import argparse
import functools
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import tilewright as tw
import torch
from tilewright import _native
from tilewright.pytorch import GroupedLinear
from torch import Tensor

Step = Callable[[], Sequence[Tensor]]

REPLAY_SECONDS = 2e-3
MIN_ROUNDS = 5
HOST_ROUNDS, HOST_STEPS = 8, 3
# Two results rounded to bf16 differ by about 0.2%.
MAX_RMS_ERROR = 0.01
HOSTS = {
    "module": "host",
    "listed": "listed_host",
    "torch": "torch_host",
    "stack": "stack_host",
}
COLUMNS = ["module", "kernels", "torch", *HOSTS.values()]


def make_steps(shape: Sequence[int], counts: list[int]) -> dict[str, Step]:
    groups, rows, n, k = shape
    make = functools.partial(
        GroupedLinear, groups, k, n, bias=False, dtype=torch.bfloat16
    )
    single, listed = make(single_grouped_weight=True), make()
    (w,), experts = single.parameters(), list(listed.parameters())
    for expert, values in zip(experts, w.detach()):
        expert.detach().copy_(values)
    x = w.new_empty(groups * rows, k).normal_().requires_grad_()
    dy = w.new_empty(groups * rows, n).normal_()
    sizes = torch.tensor(counts, dtype=torch.int32, device=w.device)
    ends, bare_x, bare_w = sizes.cumsum(0).int(), x.detach(), w.detach()

    def with_gradients(y: Tensor, *leaves: Tensor) -> list[Tensor]:
        return [y.detach(), *torch.autograd.grad(y, leaves, dy)]

    return {
        "module": lambda: with_gradients(single(x, sizes), x, w),
        "listed": lambda: with_gradients(listed(x, sizes), x, *experts),
        "torch": lambda: with_gradients(torch._grouped_mm(x, w.mT, offs=ends), x, w),
        "stack": lambda: with_gradients(
            torch._grouped_mm(x, torch.stack(experts).mT, offs=ends), x, *experts
        ),
        "kernels": lambda: [
            tw.grouped_gemm(bare_x, bare_w, sizes),
            tw.grouped_dgrad(dy, bare_w, sizes),
            tw.grouped_wgrad(dy, bare_x, sizes),
        ],
    }


def check(steps: dict[str, Step], counts: list[int]) -> None:
    ours, theirs = list(steps["module"]()), list(steps["torch"]())
    busiest = counts.index(max(counts))
    ours[2], theirs[2] = ours[2][busiest], theirs[2][busiest]
    y, dx, *dws = steps["listed"]()
    if not all(map(torch.equal, ours, [y, dx, dws[busiest]])):
        sys.exit("error: the module's two forms differ")
    for found, expected in zip(ours, theirs):
        error = float((found - expected).float().norm() / expected.float().norm())
        if not error <= MAX_RMS_ERROR:
            sys.exit(f"error: the two sides differ, by {error:.1e} RMS")


def turns(names: Sequence[str], rounds: int) -> list[str]:
    """Every side has every place equally often."""
    count = len(names)
    return [names[(lap + at) % count] for lap in range(rounds) for at in range(count)]


def host_us(steps: dict[str, Step]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in HOSTS}
    for name in turns(list(HOSTS), HOST_ROUNDS):
        torch.cuda.synchronize()
        # Autograd's thread has gone to sleep meanwhile.
        steps[name]()
        for _ in range(HOST_STEPS):
            start = time.perf_counter()
            steps[name]()
            times[name].append(1e6 * (time.perf_counter() - start))
    return {HOSTS[name]: statistics.median(all) for name, all in times.items()}


def graph_us(steps: dict[str, Step], flops: float, seconds: float) -> dict[str, float]:
    guess = flops / 6e14
    laps, graphs = max(1, int(REPLAY_SECONDS / guess)), {}
    # The graphs share their memory, as its place changes a kernel's time.
    pool = torch.cuda.graph_pool_handle()
    for name in COLUMNS[:3]:
        graphs[name] = torch.cuda.CUDAGraph()
        graphs[name].capture_begin(pool)
        for _ in range(laps):
            steps[name]()
        graphs[name].capture_end()
    order = turns(list(graphs), max(MIN_ROUNDS, int(seconds / (3 * laps * guess))))
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(order) + 1)]
    events[0].record()
    for name, event in zip(order, events[1:]):
        graphs[name].replay()
        event.record()
    torch.cuda.synchronize()
    times: dict[str, list[float]] = {name: [] for name in graphs}
    for name, start, end in zip(order, events, events[1:]):
        times[name].append(1e3 * start.elapsed_time(end) / laps)
    # The first fifth runs on a card that is still cool.
    return {
        name: statistics.median(all[len(all) // 5 :]) for name, all in times.items()
    }


def summarize(cases: dict[str, dict[str, float]]) -> None:
    for over, under in [
        ("torch", "module"),
        ("module", "kernels"),
        ("host", "torch_host"),
        ("listed_host", "torch_host"),
        ("listed_host", "stack_host"),
    ]:
        ratios = [case[over] / case[under] for case in cases.values()]
        mean = statistics.geometric_mean(ratios)
        print(
            f"{over} / {under}: {mean:.3f}, from {min(ratios):.3f} to {max(ratios):.3f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", default="", help="only names that contain this")
    parser.add_argument(
        "--seconds", type=float, default=0.15, help="of a case's graphs"
    )
    parser.add_argument("--out", type=Path, help="a file for the times, as JSON")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: there is no GPU to time")
    print(
        f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; microseconds a step"
    )
    print(f"{'case':28}" + "".join(f"{name:>12}" for name in COLUMNS))
    torch.cuda.set_stream(torch.cuda.Stream())
    cases = {}
    for shape, counts in _native.grouped_suite():
        name = "x".join(map(str, shape)) + ("-skewed" if len(set(counts)) > 1 else "")
        if arguments.case not in name:
            continue
        steps = make_steps(shape, counts)
        check(steps, counts)
        flops = 6.0 * sum(counts) * shape[2] * shape[3]
        cases[name] = times = host_us(steps) | graph_us(steps, flops, arguments.seconds)
        print(
            f"{name:28}" + "".join(f"{times[it]:12.1f}" for it in COLUMNS), flush=True
        )
        if arguments.out:
            arguments.out.write_text(json.dumps(cases))
        torch.cuda.empty_cache()
    if not cases:
        sys.exit(f"error: no case's name contains `{arguments.case}`")
    summarize(cases)


if __name__ == "__main__":
    main()
