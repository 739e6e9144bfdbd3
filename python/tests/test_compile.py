import pytest
import tilewright as tw
import torch
from tilewright.pytorch import Conv2d, Linear, autocast
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint
from training import (
    BF16,
    Net,
    as_when_compiled,
    assert_same,
    batch,
    matrix,
    scoped,
    step,
    train,
    usual,
)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled_whole(model):
    return torch.compile(model, fullgraph=True, backend="aot_eager")


def without_biases(steps):
    """Inductor may sum those gradients in another order."""
    return [[it for it in found if it.ndim > 1] for found in steps]


@matrix
def test_a_new_model_compiles_to_one_graph_with_the_same_bits(device, kind, recipe):
    if kind == "llama":
        with as_when_compiled():
            expected = train(Net(kind, recipe, device))
    else:
        expected = usual(kind, recipe, device)
    net = Net(kind, recipe, device)
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(net, fullgraph=True, backend=counter)
    assert_same(train(net, scoped(net, compiled)), expected)
    assert counter.frame_count == 1


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize(
    "kind, recipe",
    [("converted", "delayed"), ("grouped", "delayed"), ("linear", "nvfp4")],
)
def test_inductor_gives_the_same_bits_and_state(device, kind, recipe, mode):
    if device == "cpu" and mode != "default":
        pytest.skip("it needs a GPU")
    eager = Net(kind, recipe, device)
    expected, net = train(eager, steps=range(5)), Net(kind, recipe, device)
    compiled = scoped(net, torch.compile(net, mode=mode, fullgraph=True))

    def run(x):
        torch.compiler.cudagraph_mark_step_begin()
        return compiled(x)

    found = [[it.clone() for it in step(net, number, run)] for number in range(5)]
    assert_same(without_biases(found), without_biases(expected))
    assert_same(net.state_dict(), eager.state_dict())


@pytest.mark.parametrize("kind", ["linear", "grouped"])
def test_autocast_and_checkpoints_inside_the_compiled_code(device, kind):
    net = Net(kind, "delayed", device)
    net.call = lambda block, x: checkpoint(block, x, use_reentrant=False)
    compiled = compiled_whole(scoped(net, net))
    assert_same(train(net, compiled), usual(kind, "delayed", device))


def test_a_compiled_checkpoint_recomputes_with_its_own_scales_after_another_step(
    device,
):
    def results(wrap):
        net = Net("converted", "delayed", device)
        net.call = lambda block, x: checkpoint(block, x, use_reentrant=False)
        model, batches = wrap(net), [batch(number, device) for number in range(3)]
        step(net, -1, model)
        outputs = [model(x) for x, _ in batches]
        return [
            torch.autograd.grad(y, [x, *net.parameters()], dy)
            for y, (x, dy) in zip(outputs, batches)
        ]

    assert_same(results(compiled_whole), results(lambda it: it))


@matrix
def test_inference_and_frozen_layers_compile(device, kind, recipe):
    net, x = Net(kind, recipe, device), batch(0, device)[0].detach()
    compiled = compiled_whole(net)
    with net.scope():
        expected = net(x)
        with torch.no_grad():
            assert_same([compiled(x), net(x)], [expected] * 2)
        net.blocks[0].requires_grad_(False)
        assert_same(compiled(x), expected)


def test_an_exported_model_infers_and_refuses_to_train(device):
    net, (x, dy) = Net("converted", "delayed", device), batch(1, device)
    step(net, 0)
    y = torch.export.export(net, (x,)).module()(x)
    assert_same(y, net(x))
    with pytest.raises(RuntimeError, match="tilewright.linear"):
        y.backward(dy)


def test_sizes_in_a_list_do_not_compile_a_graph_each(device):
    layer, x = Net("grouped", None, device).blocks[0].layer, batch(0, device)[0]
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(layer, fullgraph=True, backend=counter)
    for first in range(2, 8):
        assert_same(compiled(x, [first, 12 - first]), layer(x, [first, 12 - first]))
    assert counter.frame_count <= 2


def test_a_layer_that_is_used_twice_with_changing_shapes(device):
    def results(wrap):
        torch.manual_seed(0)
        layer, found = Linear(32, 32, dtype=BF16, device=device), []
        twice = wrap(lambda x: layer(x) + layer(x))
        for number, rows in enumerate([2, 3, 130, 6]):
            x = batch(number, device)[0].detach()[0].repeat(30, 1)[:rows].clone()
            with autocast("delayed"):
                y = twice(x.requires_grad_())
            found.append([y, *torch.autograd.grad(y, [x, layer.weight], y)])
        return found

    assert_same(results(compiled_whole), results(lambda it: it))


class Recorder(TorchDispatchMode):
    """Keeps the first call of each of our operators."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        if operator.namespace == "tilewright" and operator not in self.calls:
            self.calls[operator] = tree_map_only(torch.Tensor, torch.clone, arguments)
        return operator(*arguments, **(named or {}))


@pytest.mark.parametrize("kind", ["linear", "grouped"])
@pytest.mark.parametrize(
    "recipe", [None, "delayed", "current", "block", "mxfp8", "nvfp4"]
)
def test_the_layers_operators_pass_opcheck(device, kind, recipe):
    net = Net(kind, recipe, device)
    step(net, 0)
    with Recorder() as recorder:
        step(net, 1)
    assert len(recorder.calls) == 2
    for operator, arguments in recorder.calls.items():
        torch.library.opcheck(operator, arguments)


def test_the_other_operators_pass_opcheck(device):
    x = torch.randn(2, 8, 5, 5, device=device).to(BF16)
    rows = x.flatten(1)
    with Recorder() as recorder:
        narrow = tw.quantize(rows, "block")
        tw.scaled_gemm(narrow, narrow)
        tw.gemm(rows, rows.T)
        tw.grouped_gemm(rows, rows[None], [2])
        tw.conv_wgrad(x, x, 1)
        step(Net("transformer", None, device), 0)
    assert len(recorder.calls) == 11
    for operator, arguments in recorder.calls.items():
        torch.library.opcheck(operator, arguments)


def test_operations_and_the_convolution_compile_whole(device):
    layer = Conv2d(4, 8, 3, padding=1, bias=False, device=device)
    x = torch.randint(-3, 4, (2, 4, 5, 5), device=device).float()

    def work(x):
        rows = x.flatten(1).bfloat16()
        narrow = tw.quantize(rows, "block")
        grouped = tw.grouped_gemm(rows, rows[None], [2])
        return (
            layer(x),
            tw.gemm(rows, rows.T, scale_a=2.0),
            tw.scaled_gemm(narrow, narrow),
            grouped,
        )

    def results(work):
        y, *others = work(x)
        return [*others, *torch.autograd.grad(y.sum(), layer.weight)]

    assert_same(results(compiled_whole(work)), results(work))
