"""Wrote the files beside it, with release 495b7ad on the simulator, from this folder."""

import torch
import torch.distributed.checkpoint as dcp
from tilewright.pytorch import GroupedLinear, Linear, autocast
from tilewright.recipe import DelayedScaling

RECIPES = {
    "none": None,
    "delayed": DelayedScaling(amax_history_len=2),
    "delayed-recent": DelayedScaling(
        margin=1, amax_history_len=3, amax_compute_algo="most_recent"
    ),
    **{name: name for name in ("current", "block", "mxfp8", "nvfp4")},
}
SIZES = [3, 5]


def make(is_grouped, device="cpu"):
    place = {"params_dtype": torch.bfloat16, "device": device}
    return GroupedLinear(2, 8, 8, **place) if is_grouped else Linear(8, 8, **place)


def step(layer, recipe, size):
    device, source = (
        next(layer.parameters()).device,
        torch.Generator().manual_seed(size),
    )
    x, dy = (torch.randn(2, 8, 8, generator=source) * size).to(device, torch.bfloat16)
    with autocast(recipe, enabled=recipe is not None):
        y = layer(x.requires_grad_(), *[SIZES] * isinstance(layer, GroupedLinear))
    return [y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], dy)]


if __name__ == "__main__":
    torch.manual_seed(0)
    runs = {}
    for name, recipe in RECIPES.items():
        for is_grouped in (False, True):
            layer = make(is_grouped)
            for size in (1, 5, 2):
                step(layer, recipe, size)
            state = {key: it.clone() for key, it in layer.state_dict().items()}
            if (name, is_grouped) == ("delayed", False):
                torch.save(layer, "module.pt")
                dcp.save(state, checkpoint_id="distributed")
            runs[name, is_grouped] = {"state": state, "next": step(layer, recipe, 9)}
    torch.save(runs, "runs.pt")
