"""`tilewright.sim`: its arguments, its errors and its pytest option. The kernels are in corpus/."""

import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch
from tilewright import sim

triton = pytest.importorskip("triton")
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

ROOT = Path(__file__).parents[2]
HEADER = ".version 8.0\n.target sm_90a\n.address_size 64\n"
SCALE = (
    HEADER
    + """.entry scale(.param .u64 x, .param .f32 by, .param .u32 stride) {
    .reg .b32 i, value, factor, step; .reg .b64 at;
    ld.param.u64 at, [x]; ld.param.f32 factor, [by]; ld.param.u32 step, [stride];
    mov.u32 i, %tid.x; mad.wide.u32 at, i, step, at;
    ld.global.f32 value, [at]; mul.f32 value, value, factor; st.global.f32 [at], value;
}"""
)


@triton.jit
def copy(x, y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(y + at, tl.load(x + at))


@triton.jit
def two_races(x, y):
    tl.store(x, tl.program_id(0))
    tl.store(y, tl.program_id(0))


def line_of(text):
    lines = Path(__file__).read_text().splitlines()
    return 1 + next(at for at, line in enumerate(lines) if line.strip() == text)


def test_ptx_takes_python_numbers_in_its_parameters_types(tmp_path):
    x = np.arange(64, dtype=np.float32)
    counters = sim.run(SCALE, 1, x, 2, 8, block=32)
    assert x.tolist() == [i * (2 - i % 2) for i in range(64)]
    assert (counters.global_read_bytes, counters.global_written_bytes) == (128, 128)
    assert [(it.sectors, it.ideal_sectors) for it in counters.uncoalesced] == [(16, 8)]
    (file := tmp_path / "k.ptx").write_text(SCALE, "utf-8-sig", newline="\r\n")
    sim.run(str(file), [1, 1], torch.from_numpy(x), np.float32(0), 4, block=(64,))
    assert not x.any()


@pytest.mark.parametrize(
    ("args", "options", "error", "message"),
    [
        ((2,), {}, TypeError, "takes 3 arguments, not 2"),
        ((2, 0.5), {}, TypeError, "parameter 2 is a .u32"),
        ((2, 2**32), {}, ValueError, "does not fit"),
        ((np.float64(2), 4), {}, ValueError, "takes 8 bytes"),
        (([2], 4), {}, TypeError, "it is a list"),
        ((sim.Struct(2), 4), {}, TypeError, "np.int32"),
        ((2, 4), {"block": None}, TypeError, "pass block="),
        ((2, 4), {"block": 2048}, ValueError, "the block is"),
        ((2, 4), {"block": -1}, ValueError, "block is -1"),
        ((2, 4), {"entry": "scales"}, ValueError, "'scale'"),
        ((2, 4), {"allow": "race"}, ValueError, "KIND@FILE:LINE"),
        ((2, 4), {"sm_count": 0}, ValueError, "1 to 256"),
        ((2, 4), {"step_limit": 3}, sim.Finding, "step limit"),
        ((2, 4), {"block": 5}, sim.Finding, "out of bounds"),
    ],
)
def test_a_bad_launch_is_refused_and_changes_nothing(args, options, error, message):
    x = np.ones(4, np.float32)
    with pytest.raises(error, match=message):
        sim.run(SCALE, 1, x, *args, **{"block": 4} | options)
    assert x.tolist() == [1] * 4


def test_what_cannot_be_run_is_named():
    x = np.ones(4, np.float32)
    with pytest.raises(NotImplementedError, match="suld"):
        sim.run(SCALE.replace("mul.", "suld."), 1, x, 2, 4, block=1)
    with pytest.raises(ValueError, match="cannot end by step_limit"):
        sim.run(SCALE, (2**31 - 1, 65535), x, 2, 4, block=1)
    with pytest.raises(TypeError, match="neither a @triton.jit function nor PTX"):
        sim.run(print, 1)
    with pytest.raises(TypeError, match="cannot read >f4"):
        sim.run(SCALE, 1, x.astype(">f4"), 2, 4, block=1)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        sim.run(SCALE, 1, x, 2, 4, block=1)


def test_ctrl_c_stops_an_endless_kernel():
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            sim.run(HEADER + ".entry k() { L: bra L; }", 1, block=1, step_limit=2**60)
    finally:
        signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_views_of_one_array_alias_and_keep_their_alignment(kind):
    x = kind(np.arange(1100, dtype=np.float32))
    sim.run(copy, (1,), x[1:], x[516:], 512)
    assert x[515:1029].tolist() == [515, *range(1, 513), 1028]
    with pytest.raises(sim.Finding, match="race"):
        sim.run(copy, (1,), x[1:], x, 512)


def test_an_empty_grid_runs_nothing_and_a_grid_may_be_a_function():
    x, y = torch.ones(8, dtype=torch.bfloat16), torch.zeros(8, dtype=torch.bfloat16)
    assert sim.run(copy, (0,), x, y, 8).steps == 0 and not y.any()
    sim.run(copy, lambda given: (given["N"] // 8,), y=y, x=x, N=8)
    assert y.all()


def test_every_finding_is_listed_and_each_can_be_allowed():
    x, y = np.zeros((2, 1), np.int32)
    first, second = (line_of(f"tl.store({name}, tl.program_id(0))") for name in "xy")
    with pytest.raises(sim.Finding) as caught:
        sim.run(two_races, (2,), x, y)
    found = [(it.kind, it.lines[0][:2]) for it in caught.value.findings]
    assert found == [("race", (__file__, first)), ("race", (__file__, second))]
    assert x == 0
    with sim.settings(allow=f"race@test_sim.py:{first}"):
        with pytest.raises(sim.Finding) as caught:
            sim.run(two_races, (2,), x, y)
        assert [it.lines[0].line for it in caught.value.findings] == [second]
        sim.run(two_races, (2,), x, y, allow=[f"race@test_sim.py:{second}"])
    sim.run(two_races, (2,), x, y, check=False)


@triton.jit
def talkative(x):
    tl.device_print("x", tl.load(x))
    tl.device_assert(tl.load(x) > 0, "x is not positive")


def test_prints_and_assertions_reach_python(capsys):
    sim.run(talkative, (1,), np.array([41], np.int32), num_warps=1, debug=True)
    assert "41" in capsys.readouterr().out
    with pytest.raises(sim.Finding, match="x is not positive"):
        sim.run(talkative, (1,), np.array([0], np.int32), num_warps=1, debug=True)


@triton.jit
def through_tma(pair, scale):
    pair[1].store([0, 0], pair[0].load([0, 0]) * scale)


def test_descriptors_of_tensors_may_be_in_a_tuple():
    x, y = torch.arange(96.0).view(12, 8), torch.zeros(16, 8)
    pair = tuple(TensorDescriptor.from_tensor(it, [16, 8]) for it in (x, y))
    sim.run(through_tma, (1,), pair, np.float32(2))
    assert torch.equal(y[:12], 2 * x) and not y[12:].any()


@triton.jit
def increment(x, n, STEP: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * STEP + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, at < n) + 1, at < n)


def tuned(*blocks):
    configs = [triton.Config({"BLOCK": block}) for block in blocks]
    chosen = triton.heuristics({"STEP": lambda given: min(given["BLOCK"], 128)})
    return triton.autotune(configs, ["n"])(chosen(increment))


def test_each_autotuned_configuration_is_checked_and_only_one_takes_effect():
    x, grid = np.zeros(256, np.float32), lambda given: (256 // given["STEP"],)
    sim.run(kernel := tuned(64, 128), grid, x, 256)
    assert x.tolist() == [1] * 256 and not kernel.cache
    with pytest.raises(sim.Finding, match="The configuration was BLOCK: 256"):
        sim.run(tuned(64, 256), grid, x, 256)
    sim.run(tuned(64, 256), grid, x, 256, max_configs=1)
    assert x.tolist() == [2] * 256


PROJECT = """
    import pytest, torch, triton, triton.language as tl

    DEVICE = triton.runtime.driver.active.get_active_torch_device()
    pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

    @triton.jit
    def triple(x, y, STEP: tl.constexpr):
        at = tl.program_id(0) * STEP + tl.arange(0, 128)
        tl.store(y + at, 3 * tl.load(x + at) + tl.program_id(0) * (128 - STEP))

    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            assert x.is_cuda and torch.cuda.get_device_capability() >= (9, 0)
            y = torch.empty(x.shape, device="cuda")
            with torch.cuda.device(x.device):
                triple[(2,)](x.contiguous(), y, 128)
            return y

        @staticmethod
        def backward(ctx, dy):
            return Triple.forward(ctx, dy)

    def test_right():
        layer = torch.nn.Linear(4, 256).cuda().to("cuda:0")
        generator = torch.Generator(device="cuda").manual_seed(0)
        x = layer(torch.randn(4, device=DEVICE, generator=generator))
        y = Triple.apply(x)
        y.sum().backward()
        torch.optim.AdamW(layer.parameters()).step()
        torch.cuda.synchronize()
        assert torch.equal(y.cpu(), 3 * x) and (layer.bias.grad == 3).all()

    def test_racy():
        x = torch.ones(256, device=torch.device("cuda"))
        triple[(2,)](x, torch.empty_like(x), STEP=64)
"""


def python(folder, *words):
    command = [sys.executable, *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    return (done.stdout + done.stderr).decode()


def test_the_pytest_option_checks_an_unchanged_project(tmp_path):
    (tmp_path / "test_project.py").write_text(textwrap.dedent(PROJECT))
    report = python(tmp_path, "-m", "pytest", "--tilewright-sim")
    for part in ["1 failed, 1 passed", "test_project.py:10", "simulated 3 Triton"]:
        assert part in report, report
    options = "--tilewright-sim", "--tilewright-allow", "race@test_project.py:10"
    assert "2 passed" in python(tmp_path, "-m", "pytest", *options)


def test_triton_stays_optional(tmp_path):
    check = "import sys, tilewright.sim; print({'triton', 'torch'} & set(sys.modules))"
    assert python(tmp_path, "-c", check) == "set()\n"


def test_the_manuals_examples_run(tmp_path):
    page = (ROOT / "docs" / "other-kernels.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (tmp_path / "examples.py").write_text("\n".join([*examples, "print('done')"]))
    assert examples and "done\n" in python(tmp_path, "examples.py")
