"""Times models and blocks of transformers after `convert`, in turn with PyTorch's bf16."""

import argparse
import json
import sys
from collections.abc import Callable

import llama
import mixtures
import resnet
import torch
from measuring import SIDES, Report

PARTS: dict[str, Callable[[], Report]] = {
    "qwen3": lambda: mixtures.blocks("qwen3"),
    "mixtral": lambda: mixtures.blocks("mixtral"),
    "llama-eager": lambda: llama.training(compiles=False),
    "llama-compiled": lambda: llama.training(compiles=True),
    "llama-generate": llama.generation,
    "llama-numerics": llama.numerics,
    "llama-lora": llama.lora,
    "resnet-50": resnet.training,
}


def measure(parts: list[str]) -> Report:
    report: Report = {"cases": []}
    for part in parts:
        print(part, file=sys.stderr)
        # Each side compiles the same code.
        with torch._dynamo.config.patch(recompile_limit=len(SIDES) + 1):
            found = PARTS[part]()
        torch.compiler.reset()
        report["cases"] += found.pop("cases", [])
        report |= found
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", choices=PARTS, action="append", help="a part to measure"
    )
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("error: there is no GPU to time")
    report = measure(arguments.only or list(PARTS))
    print(json.dumps({"device": torch.cuda.get_device_name(), **report}, indent=1))


if __name__ == "__main__":
    main()
