import contextlib
import copy
import itertools

import pytest
import tilewright as tw
import torch
from bounds import assert_product, restored
from tilewright.pytorch import GroupedLinear, Linear
from torch.utils._python_dispatch import TorchDispatchMode
from training import BF16, assert_same, under

SIZES = [0, 70, 2, 0, 24]


def scrambled(module):
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter)
    return module


def passes(module, dtype, *sizes, recipe=None):
    """x and dy are strided, and have three axes."""
    device = next(module.parameters()).device
    x = torch.randn(48, 2, 80, device=device).to(dtype).transpose(0, 1)[..., ::2]
    dy = torch.randn(24, 48, 2, device=device).to(dtype).permute(2, 1, 0)
    with under(recipe):
        y = module(x.requires_grad_(), *sizes)
    y.backward(dy)
    return [it.detach().flatten(0, 1) for it in (x, y, dy, x.grad)]


class PassThrough(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


def dispatched(is_traced=True):
    """A dispatch mode sends the passes through the operators that compiled code uses."""
    return PassThrough() if is_traced else contextlib.nullcontext()


def groups():
    edges = itertools.pairwise(itertools.accumulate([0, *SIZES]))
    return enumerate(slice(*pair) for pair in edges)


def assert_layer(tensors, weight, bias, dw, db):
    x, y, dy, dx = tensors
    assert_product(y, x, weight.T, bias)
    assert_product(dx, dy, weight)
    assert_product(dw, dy.T, x)
    assert_product(db[None], torch.ones_like(dy[:, :1]).T, dy)


@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32])
def test_linear_matches_pytorch(device, dtype):
    layer = scrambled(Linear(40, 24, params_dtype=dtype, device=device))
    weight, bias = layer.weight, layer.bias
    assert_layer(passes(layer, dtype), weight, bias, weight.grad, bias.grad)


@pytest.mark.parametrize("dtype", [BF16, torch.float32])
@pytest.mark.parametrize("is_single", [False, True])
def test_grouped_linear_matches_pytorch_with_empty_groups(device, dtype, is_single):
    form = {"single_grouped_weight": is_single, "single_grouped_bias": is_single}
    layer = scrambled(
        GroupedLinear(5, 40, 24, params_dtype=dtype, device=device, **form)
    )
    tensors = passes(
        layer, dtype, torch.tensor(SIZES, device=device) if is_single else SIZES
    )
    for group, rows in groups():
        if is_single:
            both = [layer.weight, layer.bias]
            own = [it[group] for it in both + [it.grad for it in both]]
        else:
            both = [getattr(layer, f"{name}{group}") for name in ("weight", "bias")]
            own = both + [it.grad for it in both]
        assert_layer([it[rows] for it in tensors], *own)


@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize("name", ["current", "block", "mxfp8", "nvfp4"])
def test_under_a_recipe_it_multiplies_the_quantised_values(device, name, is_grouped):
    place = {"params_dtype": BF16, "device": device, "bias": False}
    layer = (
        GroupedLinear(5, 40, 24, single_grouped_weight=True, **place)
        if is_grouped
        else Linear(40, 24, **place)
    )
    # A layer's random bits are its own.
    nearest = tw.recipe.NVFP4BlockScaling(disable_stochastic_rounding=True)
    recipe, sizes = nearest if name == "nvfp4" else name, [SIZES] * is_grouped
    x, y, dy, dx = passes(scrambled(layer), BF16, *sizes, recipe=recipe)

    def copies(tensor, role):
        both = (
            tw.quantize(tensor, recipe, role=role, transpose=it) for it in (False, True)
        )
        return [restored(it, name, role == "weight") for it in both]

    narrow, dw = name in ("current", "block"), layer.weight.grad
    for group, rows in groups() if is_grouped else [(..., slice(None))]:
        own_x, x_t = copies(x[rows], "input")
        own_dy, dy_t = copies(dy[rows], "gradient")
        w, w_t = copies(layer.weight.detach()[group], "weight")
        assert_product(y[rows], own_x, w.T, narrow=narrow)
        assert_product(dx[rows], own_dy, w_t.T, narrow=narrow)
        assert_product(dw[group], dy_t, x_t.T, narrow=narrow)


def test_delayed_scales_come_from_the_step_before(device):
    def cast(tensor, earlier, dtype):
        most = torch.finfo(dtype).max
        scale = (most / earlier.double().abs().max()).float()
        return (tensor.float() * scale).clamp(-most, most).to(dtype).double() / scale

    layer = scrambled(Linear(40, 24, params_dtype=BF16, device=device))
    old_x, _, old_dy, _ = passes(layer, BF16, recipe="delayed")
    layer.zero_grad()
    x, y, dy, dx = passes(layer, BF16, recipe="delayed")
    x, dy = cast(x, old_x, torch.float8_e4m3fn), cast(dy, old_dy, torch.float8_e5m2)
    weight = cast(layer.weight, layer.weight, torch.float8_e4m3fn)
    assert_product(y, x, weight.T, layer.bias, narrow=True)
    assert_product(dx, dy, weight, narrow=True)
    assert_product(layer.weight.grad, dy.T, x, narrow=True)
    # Those bounds are wide enough for other scales too.
    exact = x @ weight.T + layer.bias
    assert (y - exact).norm() <= 2**-8 * exact.norm()


def test_under_torch_autocast_f32_weights_get_f32_gradients(device):
    layer = scrambled(Linear(40, 24, device=device))
    with torch.autocast(torch.device(device).type, BF16):
        tensors = passes(layer, BF16)
    assert layer.weight.grad.dtype == torch.float32
    weight, bias = layer.weight, layer.bias
    assert_layer(tensors, weight.to(BF16), bias, weight.grad, bias.grad)


@pytest.mark.parametrize("leading", [(), (1, 2, 1, 1, 3, 1)])
def test_y_has_the_leading_axes_of_x_and_can_be_changed_in_place(device, leading):
    layer = scrambled(Linear(8, 4, device=device))
    x = torch.randn(*leading, 8, device=device, requires_grad=True)
    y = layer(x).mul_(2)
    y.sum().backward()
    assert y.shape == (*leading, 4)
    assert_product(x.grad.view(-1, 8), torch.full_like(y, 2).view(-1, 4), layer.weight)


@pytest.mark.parametrize("recipe", [None, "delayed", "block"])
def test_no_rows_give_zero_gradients(device, recipe):
    place = {"params_dtype": BF16, "device": device}
    for layer, sizes in [
        (Linear(8, 4, **place), []),
        (GroupedLinear(2, 8, 4, **place), [[0, 0]]),
    ]:
        with under(recipe):
            y = layer(torch.empty(0, 8, dtype=BF16, device=device), *sizes)
        y.sum().backward()
        assert y.shape == (0, 4)
        assert not any(it.grad.any() for it in layer.parameters())


def test_frozen_weights_get_no_gradient_and_the_bias_can_be_returned(device):
    layer = scrambled(Linear(8, 4, return_bias=True, device=device))
    layer.weight.requires_grad_(False)
    x = torch.randn(3, 8, device=device, requires_grad=True)
    y, bias = layer(x)
    y.sum().backward()
    assert bias is layer.bias and layer.weight.grad is None and bias.grad is None
    assert_product(y, x, layer.weight.T)
    assert_product(x.grad, torch.ones_like(y), layer.weight)


def test_experts_stay_in_one_allocation_and_work_outside_it(device):
    layer = scrambled(GroupedLinear(3, 8, 4, bias=False, device="cpu"))
    assert list(dict(layer.named_parameters())) == ["weight0", "weight1", "weight2"]
    for moved in [copy.deepcopy(layer), layer.to(device, BF16)]:
        assert (
            moved.weight2.data_ptr()
            == moved.weight0.data_ptr() + 2 * moved.weight0.nbytes
        )
    layer.weight1 = torch.nn.Parameter(-layer.weight1)
    x = torch.randn(2, 8, dtype=BF16, device=device)
    assert_product(layer(x, [0, 2, 0]), x, layer.weight1.T)


FORMS = {
    "dense": None,
    "whole": (2, True, True),
    "listed": (2, False, False),
    "listed weights": (2, False, True),
    "listed biases": (2, True, False),
    "one whole": (1, True, True),
    "one listed": (1, False, False),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "frozen", ["", "x", "weight", "bias", "x weight", "weight0 bias1"]
)
def test_the_operators_give_the_bits_of_direct_calls(device, form, frozen):
    place = {"params_dtype": BF16, "device": device}
    layer, sizes = Linear(16, 8, **place), []
    if FORMS[form]:
        count, weight, bias = FORMS[form]
        single = {"single_grouped_weight": weight, "single_grouped_bias": bias}
        layer = GroupedLinear(count, 16, 8, **place, **single)
        counts = [2, 3] if count == 2 else [5]
        sizes = [torch.tensor(counts, dtype=torch.int32, device=device)]
    scrambled(layer)
    x = torch.randn(16, 5, dtype=BF16, device=device).T
    leaves = {"x": x, **dict(layer.named_parameters())}
    wanted = [
        it
        for name, it in leaves.items()
        if it.requires_grad_(not name.startswith(tuple(frozen.split()))).requires_grad
    ]
    dy = torch.randn(5, 8, dtype=BF16, device=device)
    expected = [y := layer(x, *sizes), *torch.autograd.grad(y, wanted, dy)]
    with dispatched():
        found = [y := layer(x, *sizes), *torch.autograd.grad(y, wanted, dy)]
    assert_same(found, expected)


def test_a_weight_that_changes_between_the_passes_is_noticed(device):
    layer = Linear(8, 4, device=device)
    y = layer(torch.ones(3, 8, device=device, requires_grad=True))
    with torch.no_grad():
        layer.weight.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("changed", ["weight0", "weight2"])
def test_any_expert_that_changes_between_the_passes_is_noticed(
    device, is_traced, changed
):
    # After a move, the experts share their memory but not their version.
    layer = GroupedLinear(3, 8, 4, device="cpu").to(device, BF16)
    x = torch.ones(3, 8, dtype=BF16, device=device, requires_grad=True)
    with dispatched(is_traced):
        y = layer(x, [1, 1, 1])
    with torch.no_grad():
        getattr(layer, changed).zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize("how", ["replaced", "saved as copies"])
def test_scattered_experts_give_the_bits_of_packed_ones(device, is_traced, how):
    packed = scrambled(GroupedLinear(3, 16, 8, params_dtype=BF16, device=device))
    scattered, hooks = copy.deepcopy(packed), contextlib.nullcontext()
    if how == "replaced":
        for parameter in scattered.parameters():
            parameter.data = torch.stack([parameter.data] * 2)[0]
    else:
        hooks = torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda it: it)
    x = torch.randn(9, 16, dtype=BF16, device=device, requires_grad=True)
    dy = torch.randn(9, 8, dtype=BF16, device=device)

    def results(layer):
        with dispatched(is_traced):
            y = layer(x, [2, 3, 4])
        return [y, *torch.autograd.grad(y, [x, *layer.parameters()], dy)]

    with hooks:
        found = results(scattered)
    assert_same(found, results(packed))


@pytest.mark.parametrize("is_traced", [False, True])
def test_all_biases_gradients_are_cast_at_once(device, is_traced):
    layer = GroupedLinear(6, 8, 4, params_dtype=BF16, device=device)
    x = torch.ones(6, 8, dtype=BF16, device=device)
    with dispatched(is_traced):
        y = layer(x, [1] * 6)
    dy = torch.ones_like(y)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU]
    ) as profile:
        y.backward(dy)
    assert [it.name for it in profile.events()].count("aten::_to_copy") == 1


@pytest.mark.parametrize("recipe", [None, "current"])
def test_an_expert_of_another_type_is_named(device, recipe):
    layer = GroupedLinear(3, 8, 4, params_dtype=BF16, device=device)
    layer.weight2 = torch.nn.Parameter(layer.weight2.float())
    x = torch.ones(3, 8, dtype=BF16, device=device)
    with (
        under(recipe),
        pytest.raises(TypeError, match="group 2 has a parameter of torch.float32"),
    ):
        layer(x, [1, 1, 1])


@pytest.mark.parametrize("odd", [lambda it: it.float(), lambda it: it[:2]])
def test_moving_or_copying_leaves_unlike_experts_as_they_are(device, odd):
    layer = GroupedLinear(3, 8, 4, params_dtype=BF16, device=device)
    layer.weight2 = torch.nn.Parameter(odd(layer.weight2.detach()))
    before = [it.detach().clone() for it in layer.parameters()]
    for moved in [copy.deepcopy(layer), layer.to(device)]:
        assert_same(list(moved.parameters()), before)


def test_wrong_arguments_are_named(device):
    layer, experts = Linear(8, 4, device=device), GroupedLinear(2, 8, 4, device=device)
    x = torch.zeros(3, 8, device=device)
    for kind, message, call in [
        (ValueError, "must have 8 values", lambda: layer(x[:, :7])),
        (ValueError, "input is on meta", lambda: layer(x.to("meta"))),
        (TypeError, "but the weight is torch.float32", lambda: layer(x.half())),
        (TypeError, "input is torch.float64", lambda: layer(x.double())),
        (ValueError, "adds up to 2, but there are 3", lambda: experts(x, [1, 1])),
        (ValueError, "has 3 sizes", lambda: experts(x, [1, 1, 1])),
        (TypeError, "whole numbers", lambda: experts(x, x[0, :2])),
        (NotImplementedError, "tp_size", lambda: Linear(8, 4, tp_size=2)),
        (TypeError, "no argument `type`", lambda: Linear(8, 4, type=BF16)),
        (ValueError, "num_gemms is 0", lambda: GroupedLinear(0, 8, 4)),
        (
            RuntimeError,
            "second",
            lambda: torch.autograd.grad(
                layer(x).sum(), layer.weight, create_graph=True
            ),
        ),
    ]:
        with pytest.raises(kind, match=message):
            call()
