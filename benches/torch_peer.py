"""Times PyTorch, and DeepGEMM if it imports, for `tilewright bench --torch benches/torch_peer.py`.

The command starts this script with the GPU's number, and sends it a line of JSON for each request. So the two take
turns on one card, in one run.
"""

import functools
import importlib
import itertools
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import conv2d, gelu, rms_norm, scaled_dot_product_attention

Message = dict[str, Any]
Product = Callable[[], torch.Tensor]

# A result rounded to bf16 is off by about 0.2%, and fast 8-bit sums add as much.
MAX_RMS_ERROR = 0.02
CHECKED_LINES = 64
# The values along K that share a block scale, and DeepGEMM's name for such scales on both operands.
BLOCK = 128
BY_LINE = (1, 1, BLOCK)
FUSED_ATTENTION = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


@functools.cache
def deepgemm() -> Any:
    library = importlib.import_module("deep_gemm")
    library.set_pdl(True)
    return library


def e4m3(*shape: int) -> Tensor:
    return normal(*shape).to(torch.float8_e4m3fn)


def widened(values: Tensor, scales: Tensor) -> Tensor:
    """A matrix times the scale of each block of its rows."""
    return values.float() * scales.repeat_interleave(BLOCK, dim=1)


def make_set(request: Message) -> tuple[Product, Product]:
    """The product on fresh data, and the reference for the end of its result."""
    sizes, n, k = request["sizes"], request["n"], request["k"]
    groups, tokens, lines = len(sizes), sum(sizes), min(CHECKED_LINES, sizes[-1])
    ends = torch.tensor(list(itertools.accumulate(sizes)), device="cuda").int()
    # In fp8, PyTorch is given operands that are already K-major.
    scaled = functools.partial(
        torch._scaled_grouped_mm, use_fast_accum=request["dtype"].endswith("-fast")
    )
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
        case "wgrad", _:
            dy, x, start = e4m3(n, tokens), e4m3(k, tokens).T, tokens - sizes[-1]
            of_dy, of_x = normal(groups * n).float(), normal(groups * k).float()
            return (
                lambda: scaled(dy, x, of_dy, of_x, offs=ends),
                lambda: (
                    (dy[-lines:, start:].float() @ x[start:].float())
                    * (of_dy[-lines:, None] * of_x[-k:])
                ),
            )
        case name, _:
            n, k = (k, n) if name == "dgrad" else (n, k)
            x, w = e4m3(tokens, k), e4m3(groups, n, k).mT
            of_x, of_w = normal(tokens).float(), normal(groups, n).float()
            return (
                lambda: scaled(x, w, of_x, of_w, offs=ends),
                lambda: (
                    x[-lines:].float() @ w[-1].float() * of_x[-lines:, None] * of_w[-1]
                ),
            )


def make_deepgemm_set(request: Message) -> tuple[Product, Product]:
    """As `make_set`, for DeepGEMM's forward pass or dgrad in bf16, with equal groups."""
    library, sizes, n, k = deepgemm(), request["sizes"], request["n"], request["k"]
    groups, rows, lines = len(sizes), sizes[0], min(CHECKED_LINES, sizes[0])
    w = normal(groups, n, k)
    w = w.mT if request["pass"] == "dgrad" else w
    counts = torch.tensor(sizes, device="cuda", dtype=torch.int32)
    experts = torch.arange(groups, device="cuda").repeat_interleave(rows).int()
    x, y = (normal(groups, request["capacity"] or rows, w.shape[at]) for at in (2, 1))

    def product() -> Tensor:
        if request["capacity"]:
            library.m_grouped_bf16_gemm_nt_masked(x, w, y, counts, rows)
        else:
            library.m_grouped_bf16_gemm_nt_contiguous(
                x.flatten(0, 1), w, y.flatten(0, 1), experts
            )
        return y[-1, :rows]

    return product, lambda: x[-1, rows - lines : rows].float() @ w[-1].float().T


def check(product: Product, reference: Product) -> None:
    expected = reference()
    found = product().flatten(end_dim=-2)[-len(expected) :].float()
    error = ((found - expected).norm() / expected.norm()).item()
    if not error <= MAX_RMS_ERROR:
        raise ValueError(f"its result is wrong, by {error:.1e} RMS")


def host_us(product: Product, calls: int) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        product()
        times.append(1e6 * (time.perf_counter() - start))
    torch.cuda.synchronize()
    return statistics.median(times)


class Replayed:
    """A case whose turn is one replay of its graph."""

    graph: torch.cuda.CUDAGraph

    def turn(self, warms: bool) -> float:
        return seconds(self.graph.replay, 1, warms)


class Case(Replayed):
    """A graph that goes through the sets of one case, with the data that it needs."""

    def __init__(self, request: Message) -> None:
        make = make_deepgemm_set if request["peer"] == "deepgemm" else make_set
        self.sets = [make(request) for _ in range(request["sets"])]
        check(*self.sets[0])
        self.answer = {"host_us": host_us(self.sets[0][0], request["calls"])}
        self.graph = torch.cuda.CUDAGraph()
        # Each set has an output of its own, as on the other side.
        self.outputs: dict[int, torch.Tensor] = {}
        with torch.cuda.graph(self.graph):
            for _ in range(request["laps"]):
                for index, (product, _) in enumerate(self.sets):
                    self.outputs.pop(index, None)
                    self.outputs[index] = product()
        self.turn(warms=False)


class BlockScaled(Replayed):
    """A graph of DeepGEMM's block-scaled fp8 GEMM, with its scales already in the layout that its kernels read."""

    def __init__(self, request: Message) -> None:
        self.library = deepgemm()
        self.request, self.sizes = request, request["sizes"]
        self.counts = torch.tensor(self.sizes, device="cuda", dtype=torch.int32)
        make = self.wgrad if request["pass"] == "wgrad" else self.forward
        self.sets = [make() for _ in range(request["sets"])]
        check(*self.sets[0])
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            for product, _ in self.sets * request["laps"]:
                product()
        self.answer = {"launches": request["laps"] * request["sets"]}

    def forward(self) -> tuple[Product, Product]:
        (groups, rows, n, k), form = self.request["shape"], self.request["form"]
        is_masked, last = form == "Masked", self.sizes[-1]
        batch = [groups] * is_masked
        tokens = self.request["capacity"] if is_masked else sum(self.sizes)
        x, w, y = e4m3(*batch, tokens, k), e4m3(groups, n, k), normal(*batch, tokens, n)
        padded = normal(*batch, k // BLOCK, -(-tokens // 4) * 4).float()
        of_x = padded[..., :tokens].mT
        of_w = normal(groups, -(-n // BLOCK), k // BLOCK).float()
        experts = torch.arange(groups, device="cuda").repeat_interleave(self.counts)
        experts = experts.int()

        def of_last_group(tensor: Tensor) -> Tensor:
            own = tensor[-1, :last] if is_masked else tensor[-last:]
            return own[-CHECKED_LINES:]

        def product() -> Tensor:
            if is_masked:
                self.library.m_grouped_fp8_gemm_nt_masked(
                    (x, of_x), (w, of_w), y, self.counts, int(rows * 1.2)
                )
            elif form == "Contiguous":
                self.library.m_grouped_fp8_gemm_nt_contiguous(
                    (x, of_x), (w, of_w), y, experts
                )
            else:
                self.library.fp8_gemm_nt((x, of_x), (w[0], of_w[0]), y)
            return of_last_group(y)

        def reference() -> Tensor:
            weights = widened(w[-1], of_w[-1].repeat_interleave(BLOCK, dim=0)[:n])
            return widened(of_last_group(x), of_last_group(of_x)) @ weights.T

        return product, reference

    def wgrad(self) -> tuple[Product, Product]:
        (groups, _, n, k), tokens = self.request["shape"], sum(self.sizes)
        last = self.sizes[-1]
        # Each group's part of an operand is a matrix of its own, with the tokens contiguous.
        dy, x = e4m3(n, tokens), e4m3(k, tokens)
        of_dy, of_x = (normal(tokens // BLOCK, width).float().T for width in (n, k))
        dw = torch.zeros(groups, n, k, device="cuda")

        def product() -> Tensor:
            if self.request["form"] == "Dense":
                self.library.fp8_gemm_nt(
                    (dy, of_dy), (x, of_x), dw[0], dw[0], BY_LINE, compiled_dims="mn"
                )
            else:
                self.library.k_grouped_fp8_gemm_nt_contiguous(
                    (dy, of_dy), (x, of_x), dw, self.sizes, self.counts, dw, BY_LINE
                )
            return dw

        def of_last_group(values: Tensor, scales: Tensor) -> Tensor:
            own = values.flatten()[-len(values) * last :].view(-1, last)
            return widened(own, scales[:, -last // BLOCK :])

        def reference() -> Tensor:
            return of_last_group(dy, of_dy)[-CHECKED_LINES:] @ of_last_group(x, of_x).T

        return product, reference


class Int4(Replayed):
    """A graph of PyTorch's int4 product, with a scale and a zero point for each 32 weights."""

    def __init__(self, request: Message) -> None:
        (m, n, k), sets = request["shape"], request["sets"]
        x, scales = normal(m, k), normal(k // 32, n)
        codes = torch.randint(256, (n, k // 2), device="cuda", dtype=torch.uint8)
        table = torch.stack([scales, torch.zeros_like(scales)], dim=2)
        first = torch.stack([codes >> 4, codes & 15], dim=2)[:CHECKED_LINES].float()
        weights = (first.view(-1, k // 32, 32) - 8) * scales.T[:CHECKED_LINES, :, None]

        def copies(inner_tiles: int) -> list[Product]:
            def make() -> Product:
                packed = torch._convert_weight_to_int4pack(codes, inner_tiles)
                own = table.clone()
                return lambda: torch._weight_int4pack_mm(x, packed, 32, own)

            return [make() for _ in range(sets)]

        def capture(products: list[Product], laps: int) -> float:
            self.products, self.graph = products, torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                for product in products * laps:
                    product()
            return self.turn(warms=True)

        layouts = [copies(inner_tiles) for inner_tiles in (4, 8)]
        for products in layouts:
            found = products[0]()[:, :CHECKED_LINES].clone
            check(found, lambda: x.float() @ weights.flatten(1).T)
        lap, best = min((capture(it, 1), at) for at, it in enumerate(layouts))
        laps = max(1, int(request["seconds"] / lap))
        capture(layouts[best], laps)
        self.answer = {"launches": laps * sets}


class Rows(Replayed):
    """A graph of softmax or RMSNorm: the faster of eager and compiled for this one shape."""

    def __init__(self, request: Message) -> None:
        shape, laps = request["shape"], request["laps"]
        self.inputs = [normal(*shape) for _ in range(request["sets"])]
        self.weight = normal(shape[1])

        def eager(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
            if request["function"] == "softmax":
                return x.softmax(dim=-1)
            return rms_norm(x, shape[1:], weight, request["epsilon"])

        def capture(function: Callable[..., torch.Tensor]) -> float:
            first, weight = self.inputs[0], self.weight
            check(
                lambda: function(first, weight),
                lambda: eager(first[-CHECKED_LINES:].float(), weight.float()),
            )
            self.graph = torch.cuda.CUDAGraph()
            self.outputs: dict[int, torch.Tensor] = {}
            with torch.cuda.graph(self.graph):
                for index, x in list(enumerate(self.inputs)) * laps:
                    self.outputs.pop(index, None)
                    self.outputs[index] = function(x, weight)
            return min(self.turn(warms=True) for _ in range(3))

        # Past its limit of recompilations, `compile` would silently run eagerly.
        torch.compiler.reset()
        forms = {"eager": eager, "compiled": torch.compile(eager, dynamic=False)}
        best = min(forms, key=lambda name: capture(forms[name]))
        print(f"note: PyTorch is faster {best}", file=sys.stderr)
        capture(forms[best])
        self.answer = {"launches": laps * len(self.inputs)}


class Eager:
    """A case of long kernels, whose turn is a few eager calls."""

    CALLS = 4
    work: Callable[[], object]

    def start(self, work: Callable[[], object]) -> None:
        self.work, self.answer = work, {"launches": 1}
        self.turn(warms=True)

    def turn(self, warms: bool) -> float:
        return seconds(self.work, self.CALLS, warms)


class Int8(Eager):
    """`torch._int_mm`, which writes its i32 sums with no scales."""

    def __init__(self, request: Message) -> None:
        m, n, k = request["shape"]
        # The same bytes as the other side's, as a GPU's power draw depends on them.
        x, w = (e4m3(rows, k).view(torch.int8) for rows in (m, n))
        check(
            lambda: torch._int_mm(x, w.T),
            lambda: x[-CHECKED_LINES:].float() @ w.T.float(),
        )
        self.start(lambda: torch._int_mm(x, w.T))


class Conv(Eager):
    """A 3x3 convolution of channels-last images, by the fastest algorithm that cuDNN finds."""

    def __init__(self, request: Message) -> None:
        torch.backends.cudnn.benchmark = True
        x = normal(*request["x"]).permute(0, 3, 1, 2)
        w = normal(request["filters"], 3, 3, x.shape[1]).permute(0, 3, 1, 2)
        self.start(lambda: conv2d(x, w, stride=request["stride"], padding=1))


class Flex(Eager):
    """Compiled FlexAttention with a sliding window and soft-capping. Its block mask is made once, and is not timed."""

    def __init__(self, request: Message) -> None:
        (batch, tokens, heads, size), share = request["shape"], request["share"]
        window, cap = request["window"], request["cap"]
        counts = [heads, heads // share, heads // share, heads]
        q, k, v, dy = (normal(batch, count, tokens, size).half() for count in counts)
        inputs = [it.requires_grad_(request["backward"]) for it in (q, k, v)]

        def is_seen(_b: Tensor, _h: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return (key <= query) & (query - key < window)

        def capped(
            score: Tensor, _b: Tensor, _h: Tensor, _q: Tensor, _k: Tensor
        ) -> torch.Tensor:
            return torch.tanh(score / cap).mul(cap)

        mask = create_block_mask(is_seen, None, None, tokens, tokens)
        torch.compiler.reset()
        attend = torch.compile(flex_attention, dynamic=False)

        def step() -> None:
            y = attend(*inputs, capped, mask, enable_gqa=True)
            if request["backward"]:
                torch.autograd.grad(y, inputs, dy)

        self.start(step)


class Layer:
    """An eager step of a transformer layer, or of its attention alone, with the fastest fused attention."""

    def __init__(self, request: Message) -> None:
        others_bytes = torch.cuda.memory_allocated()
        shape, hidden = request["shape"], request["shape"][2]
        self.heads, self.causal = request["heads"], request["causal"]
        self.steps: int = request["steps"]
        self.modules = torch.nn.ModuleList()
        if request["whole"]:
            place = {"device": "cuda", "dtype": torch.bfloat16}
            sizes = [(1, 3), (1, 1), (1, 4), (4, 1)]
            self.modules += [torch.nn.LayerNorm(hidden, **place) for _ in range(2)]
            self.modules += [
                torch.nn.Linear(inputs * hidden, outputs * hidden, **place)
                for inputs, outputs in sizes
            ]
            for linear in self.modules[2:]:
                torch.nn.init.normal_(linear.weight, std=0.01)
        count = 1 if request["whole"] else 3
        self.inputs = [normal(*shape).requires_grad_() for _ in range(count)]
        self.dy = normal(*shape)
        self.backend = min(FUSED_ATTENTION, key=self.try_backend)
        print(f"note: PyTorch's fastest is {self.backend.name}", file=sys.stderr)
        self.clear()
        torch.cuda.reset_peak_memory_stats()
        self.turn(warms=False)
        self.answer = {"peak_bytes": torch.cuda.max_memory_allocated() - others_bytes}

    def try_backend(self, backend: SDPBackend) -> float:
        self.backend = backend
        try:
            return min(self.turn(warms=True) for _ in range(2))
        except RuntimeError as error:
            print(f"note: {backend.name} cannot run: {error}", file=sys.stderr)
            return float("inf")

    def attend(self, *inputs: torch.Tensor) -> torch.Tensor:
        q, k, v = (it.unflatten(2, (self.heads, -1)).transpose(1, 2) for it in inputs)
        y = scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        return y.transpose(1, 2).flatten(2)

    def forward(self) -> torch.Tensor:
        if not self.modules:
            return self.attend(*self.inputs)
        (first_norm, second_norm, qkv, proj, fc1, fc2), x = self.modules, self.inputs[0]
        x = x + proj(self.attend(*qkv(first_norm(x)).chunk(3, dim=2)))
        return x + fc2(gelu(fc1(second_norm(x)), approximate="tanh"))

    def clear(self) -> None:
        for tensor in [*self.inputs, *self.modules.parameters()]:
            tensor.grad = None

    def step(self) -> None:
        self.clear()
        self.forward().backward(self.dy)

    def turn(self, warms: bool) -> float:
        with sdpa_kernel(self.backend):
            return seconds(self.step, self.steps, warms)


def seconds(work: Callable[[], object], count: int, warms: bool) -> float:
    """The GPU's time for one of so many calls, after an untimed call if `warms`."""
    if warms:
        work()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(count):
        work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / count


def say(answer: Message) -> None:
    print(json.dumps(answer), flush=True)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    torch.cuda.set_device(int(sys.argv[1]))
    say({"version": torch.__version__})
    kinds = {
        "prepare": Case,
        "prepare-block": BlockScaled,
        "prepare-q4": Int4,
        "prepare-rows": Rows,
        "prepare-int8": Int8,
        "prepare-conv": Conv,
        "prepare-flex": Flex,
        "prepare-layer": Layer,
    }
    workloads: list[Any] = []
    for line in sys.stdin:
        request = json.loads(line)
        try:
            if request["do"] in kinds:
                # The last case's memory is freed before the next is allocated.
                del workloads[request["keep"] :]
                workloads.append(kinds[request["do"]](request))
                say(workloads[-1].answer)
            else:
                say({"seconds": workloads[request["workload"]].turn(request["warms"])})
        except (ImportError, RuntimeError, ValueError) as error:
            say({"error": str(error)})


if __name__ == "__main__":
    main()
