import itertools

import pytest
import tilewright as tw
import torch
from bounds import assert_product, restored

BF16, E4M3, E5M2 = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2
STATELESS = ["current", "block", "mxfp8", "nvfp4"]


def normal(device, *shape, dtype=BF16):
    return torch.randn(shape, device=device).to(dtype)


@pytest.mark.parametrize("dtype", [BF16, torch.float16, torch.float32, E4M3])
def test_a_product_of_strided_views_is_within_its_bound(device, dtype):
    a = normal(device, 38, 75, dtype=dtype)[1:, 3:]
    b = normal(device, 48, 72, dtype=dtype)[::2].T
    bias = normal(device, 24)
    found = tw.gemm(a, b, bias=bias)
    assert found.dtype == (BF16 if dtype == E4M3 else dtype)
    assert_product(found, a, b, bias, narrow=dtype == E4M3)


def test_batches_scales_c_and_the_activation_apply(device):
    a, b, c = (
        torch.randint(-3, 4, shape, device=device).to(BF16)
        for shape in [(2, 5, 16), (16, 8), (5, 8)]
    )
    rows = torch.arange(5.0, device=device)[:, None]
    options = {"alpha": 2, "c": c, "beta": -3, "activation": "relu"}
    found = tw.gemm(a, b, scale_a=rows, scale_b=0.5, out_dtype=torch.float32, **options)
    assert torch.equal(found, (rows * (a.float() @ b.float()) - 3 * c).relu())


def test_each_grouped_pass_matches_with_empty_groups_and_spare_rows(device):
    sizes, x, dy = [0, 70, 1, 0, 9], normal(device, 83, 40), normal(device, 83, 24)
    w, on_device = normal(device, 5, 24, 40), torch.tensor(sizes, device=device)
    y, dx = tw.grouped_gemm(x, w, sizes), tw.grouped_dgrad(dy, w, on_device)
    dw = tw.grouped_wgrad(dy, x, on_device.int(), out_dtype=torch.float32)
    edges = itertools.pairwise(itertools.accumulate([0, *sizes]))
    for group, (start, end) in enumerate(edges):
        assert_product(y[start:end], x[start:end], w[group].T)
        assert_product(dx[start:end], dy[start:end], w[group])
        assert_product(dw[group], dy[start:end].T, x[start:end])
    assert not y[80:].any() and not dx[80:].any()


@pytest.mark.parametrize("recipe", STATELESS)
def test_quantised_values_are_near_and_their_product_is_theirs(device, recipe):
    x, w = normal(device, 20, 160), normal(device, 160, 136)
    a = tw.quantize(x, recipe)
    b = tw.quantize(w, recipe, role="weight", transpose=True)
    left, right = restored(a, recipe), restored(b, recipe, is_weight=True)
    # Half a step of the format, at each value's own size or at most its block's largest.
    for found, exact in [(left, x.double()), (right, w.T.double())]:
        share = 2**-2 if recipe == "nvfp4" else 2**-4
        assert (found - exact).norm() <= share * exact.norm()
    product = tw.scaled_gemm(a, b, out_dtype=torch.float32)
    assert_product(product, left, right.T, narrow=recipe in STATELESS[:2])


def test_current_scaling_has_the_bits_of_pytorchs_cast(device):
    x = normal(device, 9, 33)
    for role, dtype in [("input", E4M3), ("gradient", E5M2)]:
        found = tw.quantize(x, "current", role=role).data
        scale = (torch.finfo(dtype).max / x.double().abs().max()).float()
        assert found.dtype == dtype
        assert torch.equal(found.float(), (x.float() * scale).to(dtype).float())


@pytest.mark.parametrize("recipe", STATELESS)
def test_tracing_foresees_the_buffers(device, recipe):
    def facts(x, **options):
        return [
            (it.dtype, it.shape) for it in tw.quantize(x, recipe, **options)._buffers
        ]

    shapes, roles = [(0, 5), (3, 130), (2, 257, 17)], ["input", "weight", "gradient"]
    for shape, role, transpose in itertools.product(shapes, roles, [False, True]):
        x, options = normal(device, *shape), {"role": role, "transpose": transpose}
        assert facts(x.to("meta"), **options) == facts(x, **options), (shape, options)


def test_a_gradient_is_refused_and_not_silently_dropped(device):
    a = normal(device, 4, 8).requires_grad_()
    with pytest.raises(RuntimeError, match="no autograd formula"):
        tw.conv_wgrad(a[None, None], a[None, None], 1).sum().backward()


def test_wrong_arguments_are_named(device):
    a, w = normal(device, 4, 8), normal(device, 2, 3, 8)
    freed = a.T.clone()
    freed.untyped_storage().resize_(0)
    for kind, message, call in [
        (ValueError, "no memory of its own", lambda: tw.gemm(a, freed)),
        (ValueError, "lazily negated", lambda: tw.gemm(a, torch._neg_view(a.T))),
        (ValueError, "K", lambda: tw.gemm(a, a)),
        (ValueError, r"b has shape \(8,\)", lambda: tw.gemm(a, a[0])),
        (ValueError, "b is on meta", lambda: tw.gemm(a, a.T.to("meta"))),
        (TypeError, "bf16 x f16", lambda: tw.gemm(a, a.T.half())),
        (TypeError, "a is int64", lambda: tw.gemm(a.long(), a.T)),
        (TypeError, "b is a ndarray", lambda: tw.gemm(a, a.float().cpu().numpy())),
        (ValueError, "no activation", lambda: tw.gemm(a, a.T, activation="tanh")),
        (ValueError, "adds up to 6", lambda: tw.grouped_gemm(a, w, [2, 4])),
        (ValueError, "has -1", lambda: tw.grouped_gemm(a, w, [-1, 4])),
        (ValueError, "so G = 3", lambda: tw.grouped_gemm(a, w, [1, 1, 2])),
        (TypeError, "whole numbers", lambda: tw.grouped_gemm(a, w, [2.5, 1.5])),
        (ValueError, "dy must be", lambda: tw.conv_wgrad(w[None], w[None], 3)),
        (ValueError, "earlier steps", lambda: tw.quantize(a, "delayed")),
        (ValueError, "names no recipe", lambda: tw.quantize(a, "fp8")),
        (ValueError, "margin", lambda: tw.recipe.DelayedScaling(margin=-1)),
    ]:
        with pytest.raises(kind, match=message):
            call()
