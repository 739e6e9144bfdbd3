"""A step of transformers' ResNet-50 with SGD, eager, in bf16 and channels-last."""

import functools
from typing import Any

import measuring
import torch
import transformers
from measuring import PEER, Report, cases, twins
from torch import Tensor

SIZES: dict[str, Any] = {"num_labels": 1000}
BATCH, SIDE = 256, 224


def step(model: Any, optimizer: torch.optim.Optimizer, *batch: Tensor) -> None:
    model(pixel_values=batch[0], labels=batch[1]).loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def training() -> Report:
    torch.manual_seed(0)
    form: dict[str, Any] = {
        "device": measuring.DEVICE,
        "dtype": torch.bfloat16,
        "memory_format": torch.channels_last,
    }
    first: Any = transformers.ResNetForImageClassification(
        transformers.ResNetConfig(**SIZES)
    )
    optimizer = torch.optim.SGD(first.to(**form).parameters(), 1e-3, momentum=0.9)
    images = torch.randn(BATCH, 3, SIDE, SIDE).to(**form)
    labels = torch.randint(SIZES["num_labels"], (BATCH,), device=measuring.DEVICE)
    steps = {
        side: functools.partial(step, model, optimizer, images, labels)
        for side, model in twins(first, [PEER, "bf16", "current"]).items()
    }
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return {"cases": cases("resnet-50", steps)}
