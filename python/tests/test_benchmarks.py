"""Every part of the whole-model benchmark runs at tiny sizes, with stand-ins for its meters."""

import functools
import importlib
from pathlib import Path

import pytest
import torch


def test_the_whole_model_benchmark_runs_every_side_of_every_part(device, monkeypatch):
    for package in ("transformers", "peft"):
        pytest.importorskip(package)
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benches")
    benchmark = importlib.import_module("whole_models")
    benchmark.SIDES[:] = ["pytorch", "bf16"]
    tiny = {"hidden_size": 16, "num_experts_per_tok": 1}
    replaced = {
        "measuring.DEVICE": device,
        "measuring.ROUNDS": 1,
        "measuring.once_us": lambda step: [step(), 1.0][1],
        "torch.cuda.reset_peak_memory_stats": lambda: None,
        "torch.compile": functools.partial(torch.compile, backend="eager"),
        "llama.SIZES": {
            **tiny,
            "vocab_size": 16,
            "intermediate_size": 16,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
        },
        "llama.TOKENS": 5,
        "llama.LOSS_STEPS": 2,
        "llama.NEW_TOKENS": 1,
        "mixtures.QWEN3": {**tiny, "moe_intermediate_size": 16, "num_experts": 2},
        "mixtures.MIXTRAL": {**tiny, "intermediate_size": 16, "num_local_experts": 2},
        "mixtures.TOKENS": {"qwen3": [4], "mixtral": [4]},
        "resnet.SIZES": {
            "num_labels": 2,
            "embedding_size": 8,
            "hidden_sizes": [32],
            "depths": [1],
        },
        "resnet.BATCH": 2,
        "resnet.SIDE": 8,
    }
    for name, value in replaced.items():
        monkeypatch.setattr(name, value)
    report = benchmark.measure(list(benchmark.PARTS))
    timed = [it["name"] for it in report["cases"] if it["dtype"] == "bf16"]
    assert len(timed) == 6 and timed[0] == "qwen3-4"
    assert 0 < report["llama-gradient-errors"]["bf16"] < 0.05
    losses = report["llama-losses"]
    assert losses["bf16"] == pytest.approx(losses["pytorch"], rel=0.01)
