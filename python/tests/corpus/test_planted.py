"""A race is planted in a copy of a right kernel, and must be reported at its line."""

import importlib.util
from pathlib import Path

import pytest
import toolkit
from tilewright import sim

HERE = Path(__file__).parent
BARRIER, SYNC = "tl.debug_barrier()", "__syncthreads();"

# For each file: a test and its arguments, a text and its replacement, and part of the line at fault.
IN_PYTHON = {
    "test_triton_rows": [
        ("axpy", [], "(0) * BLOCK + tl.arange(0, BLOCK)\n    total", "(0) * 255 + tl.arange(0, BLOCK)\n    total", "tl.store(y + at"),
        ("locked_norm_backward", [256, 0], f"{BARRIER}\n    tl.atomic_xchg(lock, 0)", 'tl.atomic_xchg(lock, 0, sem="relaxed")', "tl.load(lock"),
        ("cross_entropy_that_overwrites_its_logits", [], f"loss)\n    {BARRIER}", "loss)", "tl.load(row + target)"),
        ("embedding_gradient", ["f4"], 'tl.atomic_add(target, tl.load(rows + row * N + at), sem="relaxed")', "tl.store(target, tl.load(target) + tl.load(rows + row * N + at))", "tl.store(target"),
        ("sum_by_the_last_block", [0], 'sem="acq_rel"', 'sem="relaxed"', "tl.load(partials"),
        ("grid_barrier_in_a_cooperative_launch", [], "(arrivals, 1)", '(arrivals, 1, sem="relaxed")', "tl.load(total)"),
    ],
    "test_triton_scans": [
        ("single_pass_scan", [0], 'sem="release"', 'sem="relaxed"', "tl.load(totals"),
        ("stream_compaction", [], "start = tl.atomic_add(count, tl.sum(keeps))", "start = tl.load(count)\n    tl.atomic_add(count, tl.sum(keeps))", "tl.load(count)"),
        ("stencil_in_place", [], f"{BARRIER}  # All have read.", "", "tl.store(x + at"),
    ],
    "test_triton_gemms": [
        ("split_k_in_a_fixed_order", [], "(turn, part + 1)", '(turn, part + 1, sem="relaxed")', "tl.load(tile)"),
        ("split_k_by_tma_reduction", [], "d.atomic_add(", "d.store(", "d.store("),
    ],
    "test_triton_attention": [
        ("attention_backward", [], 'tl.atomic_add(dq + i * 64 + c, tl.dot(ds, keys), sem="relaxed")', "tl.store(dq + i * 64 + c, tl.dot(ds, keys))", "tl.store(dq"),
    ],
    "test_gluon": [
        ("cp_async", [], "async_copy.wait_group(0)", "async_copy.wait_group(1)", "stage.load"),
        ("tma_round_trip", [], "tma.store_wait(0)", "", "tma.async_store"),
        ("warp_specialised_gemm", [0], "mbarrier.wait(empty.index(stage), (step // 2 + 1) & 1)", "", "landed"),
    ],
}  # fmt: skip
IN_CUDA = {
    "plain.cu": [
        ("tree_sum", [], f"{SYNC}  // The last level", "__syncwarp();  //", "+= partial["),
        ("shuffle_sum_with_unwritten_spare_lanes", [], f"{SYNC}  // Every warp", "//", "value = of_warp["),
        ("tiled_gemm", [], f"{SYNC}  // The tiles are free", "//", "total += left"),
        ("byte_histogram", [], f"{SYNC}  // The counts are zero", "//", "own[threadIdx.x] = 0"),
        ("spin_lock", [], "__threadfence();  // The list", "//", "list[(*length)++]"),
    ],
    "block_primitives.cu": [
        ("block_reduce", [77], f"{SYNC}  // The reduction's", "//", "Reduce(storage)"),
        ("block_scan", [512], f"{SYNC}  // The load's", "//", "Scan(storage.scan)"),
    ],
    "groups.cu": [
        ("grid_sync", [], "grid.sync();  // All", f"{SYNC}  //", "x[i] = spare"),
        ("distributed_shared_memory", [], "cluster.sync();  // The peers", f"{SYNC}  //", "map_shared_rank"),
        ("memcpy_async", ["group_copy"], "cg::wait(block);", "block.sync();", "stage[511 - i]"),
        ("release_and_acquire", [], "memory_order_release", "memory_order_relaxed", "sums[block] ="),
    ],
    "fragments.cu": [
        ("wmma_from_shared_memory", [], f"{SYNC}  // The tiles are full", "//", "load_matrix_sync(of_"),
    ],
}  # fmt: skip


def cases(table):
    rows = [(file, *row) for file, rows in table.items() for row in rows]
    return pytest.mark.parametrize(
        ("file", "test", "args", "right", "wrong", "culprit"),
        [pytest.param(*row, id=row[1]) for row in rows],
    )


def plant(source, folder, right, wrong):
    text = source.read_text()
    assert text.count(right) == 1
    (folder / source.name).write_text(text.replace(right, wrong))
    return folder / source.name


def assert_found(module, test, args, source, culprit):
    spec = importlib.util.spec_from_file_location("planted", module)
    spec.loader.exec_module(tests := importlib.util.module_from_spec(spec))
    with pytest.raises(sim.Finding) as caught:
        getattr(tests, f"test_{test}")(*args)
    finding, text = caught.value, source.read_text().splitlines()
    own = [text[at.line - 1] for at in finding.lines if at.file == str(source)]
    assert any(culprit in line and line in str(finding) for line in own), str(finding)


@cases(IN_PYTHON)
def test_in_triton(file, test, args, right, wrong, culprit, tmp_path):
    source = plant(HERE / f"{file}.py", tmp_path, right, wrong)
    assert_found(source, test, args, source, culprit)


@cases(IN_CUDA)
def test_in_cuda(file, test, args, right, wrong, culprit, tmp_path, monkeypatch):
    source = plant(toolkit.SOURCES / file, tmp_path, right, wrong)
    monkeypatch.setattr(toolkit, "SOURCES", tmp_path)
    assert_found(HERE / "test_cuda.py", test, args, source, culprit)
