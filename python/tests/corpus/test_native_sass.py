"""The machine code of each native variant has its architecture's own instruction."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")
NVDISASM = Path(triton.__file__).parent / "backends/nvidia/bin/nvdisasm"


def output(*command, text=None):
    return subprocess.run(
        command, input=text, check=True, capture_output=True, text=True
    ).stdout


def instruction(variant):
    kind = {"e2m1": "O", "e4m3": "Q", "e5m2": "Q"}.get(variant["inputs"][0], "H")
    if variant["arch"] == "sm_100a":
        return f"UTC{kind}MMA" + (r"\S*\.2CTA" if variant["cluster"] == [2, 1] else "")
    return f" {kind}MMA" + (r"\.SF" if variant["sums"] == "scaled" else r"\.")


@pytest.mark.parametrize("arch", ["sm_89", "sm_100a", "sm_120a"])
def test_sass_has_the_native_instruction(arch, tmp_path):
    if not (shutil.which("tilewright") and shutil.which("ptxas")):
        pytest.skip("needs the `tilewright` command and ptxas on PATH")
    listed = json.loads(output("tilewright", "variants", "--json"))["native_variants"]
    variants = [variant for variant in listed if variant["arch"] == arch]
    assert variants
    for variant in variants:
        ptx, cubin = output("tilewright", "ptx", variant["name"]), tmp_path / "k.cubin"
        output("ptxas", "--gpu-name", arch, "--output-file", cubin, "-", text=ptx)
        assert re.search(instruction(variant), output(NVDISASM, cubin)), variant["name"]
