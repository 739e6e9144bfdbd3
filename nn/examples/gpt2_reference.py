"""Fetches GPT-2, and records what the transformers library makes of a prompt, for the `gpt2` example.

usage: python3 gpt2_reference.py FOLDER [PROMPT]

It needs the packages torch, transformers and safetensors.
"""

import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "openai-community/gpt2"


def logits(ids: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype)
    with torch.no_grad():
        return model(ids).logits[0].float().contiguous()


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    folder = Path(sys.argv[1])
    prompt = (
        sys.argv[2] if len(sys.argv) == 3 else "The capital of France is the city of"
    )
    hf_hub_download(MODEL, "model.safetensors", local_dir=folder)
    ids = AutoTokenizer.from_pretrained(MODEL)(prompt, return_tensors="pt").input_ids
    tensors = {
        "ids": ids[0].int(),
        "f32": logits(ids, torch.float32),
        "bf16": logits(ids, torch.bfloat16),
    }
    save_file(tensors, folder / "logits.safetensors")


if __name__ == "__main__":
    main()
