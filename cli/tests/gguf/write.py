"""Writes this folder's files with the `gguf` package, and what that package decodes them to: `python write.py`."""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

FOLDER = Path(__file__).parent
RANDOM = np.random.default_rng(1)
# The bytes at which a block has an f16, where that is not only the first.
HALVES = {Type.Q4_1: [0, 2], Type.Q4_K: [0, 2], Type.Q5_K: [0, 2], Type.Q6_K: [208]}


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape).astype(np.float32)


def any_blocks(rows: int, count: int, kind: Type) -> np.ndarray:
    """Every code, under scales that include zeros, subnormals and the largest f16."""
    blocks = RANDOM.integers(256, size=(rows * count, gguf.GGML_QUANT_SIZES[kind][1]))
    scales = RANDOM.integers(0x7C00, size=rows * count)
    scales |= RANDOM.choice([0, 0x8000], size=rows * count)
    scales[:6] = [0, 0x8000, 1, 0x83FF, 0x7BFF, 0xFBFF]
    for turn, at in enumerate(HALVES.get(kind, [0])):
        rolled = np.roll(scales, turn)
        blocks[:, at], blocks[:, at + 1] = rolled & 255, rolled >> 8
    return blocks.astype(np.uint8).reshape(rows, -1)


def write(name: str, tensors: dict[str, tuple[np.ndarray, Type]], part: int) -> None:
    writer = gguf.GGUFWriter(FOLDER / name, "llama", split_max_tensors=part)
    writer.add_token_list(["a", "\n", "é"])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_rope_freq_base(1e4)
    if not part:
        writer.add_custom_alignment(64)
    for key, (data, kind) in tensors.items():
        writer.add_tensor(key, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    source = normal(20, 64)
    source[0, :32], source[1, :32] = 0, np.arange(32) - 16
    np.save(FOLDER / "source.npy", source)
    tensors = {
        "q4": (any_blocks(21, 3, Type.Q4_0), Type.Q4_0),
        "q8": (any_blocks(21, 3, Type.Q8_0), Type.Q8_0),
        "q4.source": (gguf.quantize(source, Type.Q4_0), Type.Q4_0),
        "q8.source": (gguf.quantize(source, Type.Q8_0), Type.Q8_0),
        "experts": (gguf.quantize(normal(2, 5, 32), Type.Q4_0), Type.Q4_0),
        "half": (normal(3, 96).astype(np.float16), Type.F16),
        "brain": (gguf.quantize(normal(3, 96), Type.BF16), Type.BF16),
    }
    for kind in [Type.Q4_1, Type.Q5_0]:
        tensors[kind.name.lower()] = (any_blocks(10, 3, kind), kind)
        tensors[f"{kind.name.lower()}.source"] = (gguf.quantize(source, kind), kind)
    for kind in [Type.Q4_K, Type.Q5_K, Type.Q6_K]:
        tensors[kind.name.lower()] = (any_blocks(10, 2, kind), kind)
    for key, (data, kind) in tensors.items():
        np.save(FOLDER / f"{key}.npy", gguf.dequantize(data, kind))
    tensors["k"] = (np.zeros((2, 110), np.uint8), Type.Q3_K)
    write("whole.gguf", tensors, part=0)
    write("split.gguf", {key: tensors[key] for key in ["half", "q4", "q8"]}, part=1)


if __name__ == "__main__":
    main()
