"""A feature of PyTorch that leaves `nn.Linear`'s results alone leaves ours alone."""

import copy
import functools
import io
import threading

import pytest
import torch
from tilewright.pytorch import Linear, autocast
from tilewright.recipe import DelayedScaling
from torch import nn
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)
from training import (
    BF16,
    RECIPES,
    Net,
    assert_same,
    batch,
    differ,
    matrix,
    scoped,
    step,
    take_gradients,
    train,
    under,
    usual,
    warm_up,
)

reentrant = functools.partial(checkpoint, use_reentrant=True)
non_reentrant = functools.partial(checkpoint, use_reentrant=False)


def selective(function, x):
    def policy(_, operator, *arguments, **named):
        is_ours = operator.namespace == "tilewright"
        return (
            CheckpointPolicy.MUST_SAVE if is_ours else CheckpointPolicy.PREFER_RECOMPUTE
        )

    contexts = functools.partial(create_selective_checkpoint_contexts, policy)
    return non_reentrant(function, x, context_fn=contexts)


class Recomputed(torch.autograd.Function):
    """Checkpointing as other libraries write it."""

    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu")
    def forward(ctx, function, x):
        ctx.function, ctx.x = function, x.detach()
        return function(x)

    @staticmethod
    def backward(ctx, dy):
        with torch.enable_grad():
            ctx.function(ctx.x.requires_grad_()).backward(dy)
        return None, ctx.x.grad


def offloaded(function, x):
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        return function(x)


def nested(outer, inner):
    return lambda function, x: outer(lambda x: inner(function, x).clone(), x)


WRAPPERS = {
    "reentrant": reentrant,
    "non-reentrant": non_reentrant,
    "selective": selective,
    "offloaded": offloaded,
}
RARER_WRAPPERS = {
    "another library's": Recomputed.apply,
    "reentrant twice": nested(reentrant, reentrant),
    "non-reentrant twice": nested(non_reentrant, non_reentrant),
    "reentrant in non-reentrant": nested(non_reentrant, reentrant),
    "non-reentrant in reentrant": nested(reentrant, non_reentrant),
    "offloaded around": nested(offloaded, non_reentrant),
    "offloaded within": nested(non_reentrant, lambda f, x: offloaded(f, x).relu()),
}


@matrix
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_inside_autocast(device, kind, recipe, wrapper):
    net = Net(kind, recipe, device)
    net.call = WRAPPERS[wrapper]
    assert_same(train(net), usual(kind, recipe, device))


@pytest.mark.parametrize("kind", ["linear", "grouped"])
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("wrapper", ["reentrant", "non-reentrant"])
def test_autocast_inside_a_checkpoint(device, kind, recipe, wrapper):
    net = Net(kind, recipe, device)
    net.call = lambda block, x: WRAPPERS[wrapper](scoped(net, block), x)
    assert_same(train(net, net), usual(kind, recipe, device))


@pytest.mark.parametrize("wrapper", RARER_WRAPPERS)
def test_nested_and_foreign_wrappers(device, wrapper):
    net = Net("linear", "delayed", device)
    net.call = RARER_WRAPPERS[wrapper]
    assert_same(train(net), usual("linear", "delayed", device))


def test_a_checkpoint_with_setup_context_keeps_the_recipe(device):
    class Modern(torch.autograd.Function):
        backward = Recomputed.backward

        @staticmethod
        def forward(function, x):
            return function(x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.function, ctx.x = inputs[0], inputs[1].detach()

    net = Net("linear", "block", device)
    net.call = Modern.apply
    assert_same(train(net), usual("linear", "block", device))


@pytest.mark.parametrize("wrapper", ["reentrant", "non-reentrant"])
def test_each_call_is_recomputed_under_its_own_recipe(device, wrapper):
    """On another thread too, as on a GPU, and whatever surrounds the backward pass."""

    def results(wrap):
        net, (x, dy) = Net("linear", None, device), batch(0, device)

        def mixed(x):
            x = net.blocks[0](x)
            with autocast("block"):
                return net.blocks[0](x)

        with autocast("current"):
            y = wrap(mixed, x)
        y = wrap(net.blocks[1], wrap(mixed, y))
        with autocast("mxfp8"):
            y.backward(dy, retain_graph=True)
        thread = threading.Thread(target=y.backward, args=[dy * 0])
        thread.start()
        thread.join()
        return [y, x.grad, net.blocks[1].layer.weight.grad]

    assert_same(results(WRAPPERS[wrapper]), results(lambda function, x: function(x)))


@pytest.mark.parametrize("kind", ["converted", "grouped"])
@pytest.mark.parametrize("wrapper", ["reentrant", "non-reentrant"])
def test_passes_that_overlap_as_in_a_pipeline_are_recomputed_with_their_own_scales(
    device, kind, wrapper
):
    def results(wrap):
        net, waiting, found = Net(kind, "delayed", device), [], []
        net.call = wrap or net.call
        for number in range(5):
            x, dy = batch(number, device)
            with net.scope():
                waiting.append((x, net(x), dy))
            if number > 0:
                x, y, dy = waiting.pop(0)
                y.backward(dy)
                found.append([y, x.grad, *take_gradients(net)])
        return found

    assert_same(results(WRAPPERS[wrapper]), results(None))


@pytest.mark.parametrize("wrap", [lambda f, x: f(x), reentrant, non_reentrant])
def test_a_recomputation_clips_as_the_first_run_did(device, wrap):
    layer = Linear(32, 32, init_method=nn.init.ones_, dtype=BF16, device=device)

    def run(x):
        with autocast("delayed"):
            return layer(x)

    for value in (1.0, 4.0):
        layer.zero_grad()
        x = torch.full((16, 32), value, dtype=BF16, device=device, requires_grad=True)
        wrap(run, x).sum().backward()
    assert (layer.weight.grad == 16).all()


@matrix
def test_evaluation_between_the_steps_and_between_the_passes(device, kind, recipe):
    net, small = Net(kind, recipe, device), batch(0, device, 1e-3)[0]

    def run(x):
        with net.scope():
            net.eval()(small)
            y = net.train()(x)
            with torch.inference_mode():
                net(small)
        return y

    assert_same(train(net, run), usual(kind, recipe, device))


def test_more_evaluations_than_the_history_holds_change_nothing(device):
    layer, outputs = Linear(32, 32, dtype=BF16, device=device), []
    x = batch(0, device)[0]
    with autocast(DelayedScaling(amax_history_len=16)):
        layer(x).sum().backward()
        for size in [1, *[0.01] * 16, 1]:
            with torch.no_grad():
                outputs.append(layer.eval()(x * size))
        assert_same([outputs[-1], layer.train()(x)], [outputs[0]] * 2)


def test_a_call_under_another_recipe_keeps_the_history(device):
    net = Net("converted", "delayed", device)
    found = train(net, steps=range(2))
    for other in ["current", DelayedScaling(margin=3), None]:
        with under(other):
            step(net, 0)
    assert_same([*found, step(net, 2)], usual("converted", "delayed", device))


def pickled(net):
    file = io.BytesIO()
    torch.save(net, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def moved(net):
    device = net.other.device
    return net.to("cpu", torch.float32).to(device, BF16)


def with_buffers_overwritten(net):
    for name, buffer in net.named_buffers():
        if not name.endswith("sizes"):
            buffer.zero_()
    return net


@matrix
def test_copying_pickling_and_moving_between_steps(device, kind, recipe):
    net = Net(kind, recipe, device)
    found = [step(net, 0)]
    net = moved(copy.deepcopy(net))
    found.append(step(net, 1))
    found.append(step(with_buffers_overwritten(pickled(net)), 2))
    assert_same(found, usual(kind, recipe, device))


@matrix
def test_a_functional_call(device, kind, recipe):
    net = Net(kind, recipe, device)

    def model(x):
        parameters = {name: it.clone() for name, it in net.named_parameters()}
        buffers = {name: it.clone() for name, it in net.named_buffers()}
        return torch.func.functional_call(net, (parameters, buffers), x)

    assert_same(train(net, scoped(net, model)), usual(kind, recipe, device))


def test_the_matrix_can_tell_the_recipes_apart(device):
    last = [usual("linear", recipe, device)[-1] for recipe in [None, *RECIPES]]
    # Both scale by powers of two, which round these values alike.
    del last[1 + RECIPES.index("mxfp8")]
    assert all(differ(a, b) for at, a in enumerate(last) for b in last[:at])


@matrix
def test_a_cuda_graph_of_whole_steps(gpu, kind, recipe):
    net, graph = Net(kind, recipe, gpu), torch.cuda.CUDAGraph()
    found = [warm_up(lambda: step(net, 0))]
    x, dy = batch(0, gpu)
    with torch.cuda.graph(graph):
        y = scoped(net, net)(x)
        results = [y, *torch.autograd.grad(y, [x, *net.parameters()], dy)]
    for number in (1, 2):
        with torch.no_grad():
            torch._foreach_copy_([x, dy], batch(number, gpu))
        graph.replay()
        found.append([it.detach().clone() for it in results])
    assert_same(found, usual(kind, recipe, gpu))
