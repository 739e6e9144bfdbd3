"""DDP, FSDP2 and shared amaxes, on two gloo ranks. Both use the one device."""

import contextlib
import datetime
import faulthandler
import functools
import pickle
import traceback

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tilewright.pytorch import Linear, autocast
from tilewright.recipe import DelayedScaling
from torch.distributed.checkpoint.state_dict import (
    get_model_state_dict,
    set_model_state_dict,
)
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.multiprocessing.spawn import ProcessException
from torch.nn.parallel import DistributedDataParallel
from training import (
    BF16,
    MATRIX,
    Net,
    assert_same,
    batch,
    differ,
    gathered,
    relative_error,
    scoped,
    step,
    train,
)


def own_size():
    return 20.0 ** dist.get_rank()


@functools.cache
def alone(kind, recipe, device):
    """Each rank's own results, with the parameters' gradients averaged."""
    steps = train(Net(kind, recipe, device), size=own_size())
    return [
        [y, dx, *(sum(part / 2 for part in gathered(it)) for it in gradients)]
        for y, dx, *gradients in steps
    ]


def sharded(net):
    mesh = init_device_mesh(net.other.device.type, [2])
    for module in [*(block.layer for block in net.blocks), net]:
        fully_shard(module, mesh=mesh)
    return net


def ddp(device, folder, kind, recipe):
    net = Net(kind, recipe, device)
    found = train(net, scoped(net, DistributedDataParallel(net)), size=own_size())
    assert_same(found, alone(kind, recipe, device))


def fsdp2(device, folder, kind, recipe):
    """The shared block's two gradients are reduced one by one, and so are left out."""
    net = sharded(Net(kind, recipe, device))
    count = len(list(net.blocks[0].parameters()))
    found, expected = (
        [it[:2] + it[2 + count :] for it in steps]
        for steps in (train(net, size=own_size()), alone(kind, recipe, device))
    )
    assert_same(found, expected)


def fsdp2_allows_a_change_in_place(device, folder, kind, recipe):
    net, (x, dy) = sharded(Net(kind, recipe, device)), batch(0, device)
    net.call = lambda block, x: block.layer(x, *[[5, 7]] * (kind == "grouped")).add_(x)
    with net.scope():
        net(x).backward(dy)
    assert all(it.grad is not None for it in net.parameters())


def resumes(device, folder, kind, recipe, wrap):
    """Ranks that share their amaxes resume to the same bits from one checkpoint."""

    def make(seed):
        net = Net(kind, recipe, device, seed)
        model = sharded(net) if wrap == "fsdp2" else DistributedDataParallel(net)

        def run(x):
            group = dist.group.WORLD
            with autocast(recipe, enabled=bool(recipe), amax_reduction_group=group):
                return model(x)

        return net, model, run

    net, model, run = make(0)
    step(net, 0, run, own_size())
    dcp.save(get_model_state_dict(model), checkpoint_id=folder)
    expected = step(net, 1, run, own_size())
    net, model, run = make(1)
    state = get_model_state_dict(model)
    dcp.load(state, checkpoint_id=folder)
    set_model_state_dict(model, state)
    assert_same(step(net, 1, run, own_size()), expected)


def no_rank_takes_anothers_scales(device, folder):
    def error(layer, model):
        x = batch(0, device, own_size())[0]
        with autocast("delayed"):
            y = model(x)
        y.sum().backward()
        return relative_error(y, x @ layer.weight.T)

    layer, resumed = (Linear(32, 32, dtype=BF16, device=device) for _ in range(2))
    layer.register_buffer("other", torch.zeros(1, device=device), persistent=False)
    model = DistributedDataParallel(layer)
    assert all(error(layer, model) < 0.05 for _ in range(3))
    saved = [layer.state_dict()]
    dist.broadcast_object_list(saved, 0)
    resumed.load_state_dict(saved[0])
    assert error(resumed, resumed) < 0.05


def a_reduction_group_shares_amaxes(device, folder):
    for reduces, expected in [(True, 16), (False, [1, 16][dist.get_rank()])]:
        layer = Linear(1, 1, False, device, BF16, init_method=torch.nn.init.ones_)
        recipe = DelayedScaling(reduce_amax=reduces)
        for value in (16.0 ** dist.get_rank(), 64.0):
            x = torch.full((1, 1), value, dtype=BF16, device=device, requires_grad=True)
            with autocast(True, recipe=recipe, amax_reduction_group=dist.group.WORLD):
                y = layer(x)
            y.backward(x)
        assert (y.item(), x.grad.item()) == (expected, expected)


def ranks_round_with_their_own_bits(device, folder):
    first, second = gathered(step(Net("linear", "nvfp4", device), 0)[1])
    assert differ([first], [second])


CASES = {
    "-".join([check.__name__, *map(str, arguments)]): (check, arguments)
    for check, cases in [
        (ddp, MATRIX),
        (fsdp2, MATRIX),
        (fsdp2_allows_a_change_in_place, [("linear", None), ("grouped", "current")]),
        (resumes, [(*it, "ddp") for it in MATRIX if it[1] in ("delayed", "current")]),
        (resumes, [(*it, "fsdp2") for it in MATRIX if it[1] in ("delayed", "nvfp4")]),
        (no_rank_takes_anothers_scales, [()]),
        (a_reduction_group_shares_amaxes, [()]),
        (ranks_round_with_their_own_bits, [()]),
    ]
    for arguments in cases
}


def run_rank(rank, device, folder):
    faulthandler.enable()
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo",
        init_method=f"file://{folder}/store",
        timeout=datetime.timedelta(seconds=60),
        rank=rank,
        world_size=2,
    )
    failures = {}
    for name, (check, arguments) in CASES.items():
        try:
            check(device, folder / name, *arguments)
            failures[name] = ""
        except Exception:  # noqa: BLE001
            failures[name] = traceback.format_exc()
        (folder / f"{rank}.pickle").write_bytes(pickle.dumps(failures))
        # A failure on one rank alone leaves the other in a collective, which times out.
        dist.barrier()
    dist.destroy_process_group()


@functools.cache
def outcomes(device, root):
    """Starting processes is slow, so one pair runs every case."""
    (folder := root / "ranks").mkdir()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.suppress(ProcessException),
    ):
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.multiprocessing.spawn(run_rank, (device, folder), nprocs=2)
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(2)]


@pytest.mark.parametrize("name", CASES)
def test_on_two_ranks(device, tmp_path_factory, name):
    for failures in outcomes(device, tmp_path_factory.getbasetemp()):
        if failure := failures.get(name, "an earlier case has ended the ranks"):
            pytest.fail(failure, pytrace=False)
