"""Compiles the CUDA C++ sources with the nvcc and the headers that pip installs."""

import functools
import importlib.metadata
import subprocess
import tempfile
from pathlib import Path

import pytest
from tilewright import sim

SOURCES = Path(__file__).parent / "cuda"


def packaged(package, name):
    try:
        files = importlib.metadata.files(package)
    except importlib.metadata.PackageNotFoundError:
        pytest.skip(f"it needs the package {package}")
    return next(Path(file.locate()) for file in files if file.match(name))


def nvcc(source, folder, *flags, arch="90a"):
    """Returns the source's PTX. Other outputs are left in `folder`."""
    compiler = packaged("nvidia-cuda-nvcc", "bin/nvcc")
    target = f"-gencode=arch=compute_{arch},code=compute_{arch}"
    common = ["-std=c++17", "-lineinfo", "--expt-relaxed-constexpr", "-w", target]
    subprocess.run([compiler, *common, *flags, source], cwd=folder, check=True)
    return (Path(folder) / source.with_suffix(".ptx").name).read_text()


@functools.cache
def _ptx(source):
    with tempfile.TemporaryDirectory() as folder:
        return nvcc(source, folder, "-ptx")


def launch(file, entry, grid, block, *args, **options):
    ptx = _ptx(SOURCES / file)
    return sim.run(ptx, grid, *args, entry=entry, block=block, **options)
