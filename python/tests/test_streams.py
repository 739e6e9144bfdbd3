"""What only a GPU has: streams, graphs and PyTorch's allocator."""

import copy
import ctypes
import threading

import pytest
import tilewright as tw
import torch
from bounds import assert_product
from tilewright.pytorch import Conv2d, GroupedLinear, Linear
from training import BF16, assert_same, under, warm_up


@pytest.fixture
def split_k(gpu):
    """A frozen layer and its input. A GEMM with so large a K and so few tiles uses split-K."""
    layer = Linear(8192, 128, params_dtype=BF16, device=gpu).requires_grad_(False)
    return layer, torch.randn(200, 8192, dtype=BF16, device=gpu)


def counted(layer, x):
    """The number of allocations in a call, and its result."""
    before, y = torch.cuda.memory_stats()["allocation.all.allocated"], layer(x)
    return torch.cuda.memory_stats()["allocation.all.allocated"] - before, y


def test_both_passes_wait_their_turn_on_a_side_stream(gpu):
    layer, side = Linear(512, 256, params_dtype=BF16, device=gpu), torch.cuda.Stream()
    source = torch.randn(300, 512, dtype=BF16, device=gpu)
    # Loading a kernel would outlast the delays.
    layer(source.clone().requires_grad_()).backward(source[:, :256].contiguous())
    layer.zero_grad()
    x, dy = torch.zeros_like(source), torch.zeros(300, 256, dtype=BF16, device=gpu)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        y = layer(x.copy_(source).requires_grad_())
        torch.cuda._sleep(10**8)
        y.backward(dy.copy_(source[:, :256]))
        assert not side.query(), "something waited for the stream"
    side.synchronize()
    assert_product(y, source, layer.weight.T)
    assert_product(x.grad, dy, layer.weight)
    assert_product(layer.weight.grad, dy.T, source)


def test_only_the_result_is_allocated_and_by_pytorch(gpu):
    a = torch.randn(4096, 2048, dtype=BF16, device=gpu)[:, :1024]
    torch.cuda.reset_peak_memory_stats()
    before, d = torch.cuda.memory_allocated(), tw.gemm(a, a[:2048].T)
    assert torch.cuda.memory_allocated() - before == d.nbytes
    assert torch.cuda.max_memory_allocated() - before < d.nbytes + a.nbytes // 2


def test_a_layer_reuses_its_workspace_but_a_graph_has_its_own(split_k):
    layer, x = split_k
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        first, (eager_count, second) = layer(x), counted(layer, x)
    with torch.cuda.graph(graph, stream=side):
        graph_count, replayed = counted(layer, x)
    graph.replay()
    assert (eager_count, graph_count) == (1, 2)
    assert_product(first, x, layer.weight.T)
    assert torch.equal(first, second) and torch.equal(first, replayed)


@pytest.mark.parametrize("recipe", [None, "delayed", "current", "block", "nvfp4"])
def test_a_graph_follows_new_values_and_sizes(gpu, recipe):
    place = {"params_dtype": BF16, "device": gpu}
    # A GEMM with so large a K and so few tiles uses split-K.
    eager = torch.nn.ModuleList(
        [Linear(8192, 128, **place), GroupedLinear(3, 128, 64, **place)]
    )
    twin, graph = copy.deepcopy(eager), torch.cuda.CUDAGraph()
    x = torch.randn(200, 8192, dtype=BF16, device=gpu, requires_grad=True)
    sizes = torch.tensor([100, 0, 100], dtype=torch.int32, device=gpu)

    def step(model):
        with under(recipe):
            y = model[1](model[0](x), sizes)
        return [y.detach(), *torch.autograd.grad(y, [x, *model.parameters()], y)]

    torch.default_generator.manual_seed(0)
    warm_up(lambda: step(twin))
    torch.default_generator.manual_seed(0)
    step(eager)
    with torch.cuda.graph(graph):
        found = step(twin)
    for scale, new in [(2, [0, 199, 1]), (0.1, [7, 7, 186])]:
        x.data.normal_(std=scale)
        sizes.copy_(torch.tensor(new))
        graph.replay()
        assert_same(found, step(eager))


def test_a_kernel_can_be_loaded_and_a_convolution_run_inside_a_capture(gpu):
    a = torch.randint(-3, 4, (48, 4000), device=gpu).half()
    layer, graph = Conv2d(16, 16, 3, device=gpu, dtype=BF16), torch.cuda.CUDAGraph()
    x = torch.randn(8, 16, 20, 20, device=gpu, dtype=BF16)
    (expected,) = torch.autograd.grad(layer(x).sum(), layer.weight)
    with torch.cuda.graph(graph):
        d = tw.gemm(a, a.T, out_dtype=torch.float32)
        (dw,) = torch.autograd.grad(layer(x).sum(), layer.weight)
    graph.replay()
    assert torch.equal(d.double(), a.double() @ a.T.double())
    assert torch.equal(dw, expected)


def test_a_bad_size_on_the_gpu_is_reported_once(gpu):
    x = torch.ones(4, 8, dtype=BF16, device=gpu)
    tw.grouped_gemm(x, x.expand(2, 4, 8), torch.tensor([3, 4], device=gpu))
    with pytest.raises(ValueError, match="group 1 that runs past the last row"):
        tw.synchronize()
    tw.synchronize()


@pytest.mark.parametrize("recipe", [None, "current"])
def test_a_bad_size_in_a_replayed_graph_is_reported_each_time(gpu, recipe):
    layer = GroupedLinear(2, 8, 8, dtype=BF16, device=gpu)
    graph = torch.cuda.CUDAGraph()
    x = torch.ones(4, 8, dtype=BF16, device=gpu)
    sizes = torch.tensor([2, 2], dtype=torch.int32, device=gpu)
    with under(recipe), torch.no_grad():
        layer(x, sizes)
        with torch.cuda.graph(graph):
            layer(x, sizes)
    for _ in range(2):
        graph.replay()
        tw.synchronize()
        sizes[0] = -1
        graph.replay()
        with pytest.raises(ValueError, match="group 0"):
            tw.synchronize()
        sizes[0] = 2


def test_streams_that_share_a_handle_have_their_own_workspace(split_k):
    """A stream's first split-K GEMM allocates its workspace, and later ones do not."""
    layer, x = split_k
    driver = ctypes.CDLL("libcuda.so.1")
    expected, counts = layer(x), []
    torch.cuda.synchronize()

    def run_twice(handle):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
            for _ in range(2):
                count, y = counted(layer, x)
                counts.append(count if torch.equal(y, expected) else None)

    per_thread_default_stream = 2
    for _ in range(2):
        thread = threading.Thread(target=run_twice, args=[per_thread_default_stream])
        thread.start()
        thread.join()
    for _ in range(3):
        handle = ctypes.c_void_p()
        assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
        run_twice(handle.value)
        assert driver.cuStreamDestroy_v2(handle) == 0
    assert counts == [2, 1] * 5


def test_the_wrong_device_and_too_much_memory_raise_pytorchs_usual_errors(gpu):
    with pytest.raises(ValueError, match="input is on cpu, but the weight is on cuda"):
        Linear(8, 4)(torch.zeros(1, 8))
    tall = torch.ones(1 << 20, 8, dtype=BF16, device=gpu)
    with pytest.raises(torch.OutOfMemoryError):
        tw.gemm(tall, tall.T)
