"""Inputs whose sums are exact in any order, and a bound for those that are not."""

import ml_dtypes
import numpy as np

EPSILON = float(np.finfo(np.float32).eps)
FP8 = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}


def integers(*shape, dtype=np.float32, low=-4, high=5, seed=0):
    return (
        np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)
    )


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def block_scaled(rows, k, name, block, seed):
    """An operand's stored elements, its stored scales, and the values that they mean."""
    values = integers(rows, k, seed=seed)
    if name == "e2m1":
        nibbles = values.astype(ml_dtypes.float4_e2m1fn).view("u1")
        elements = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    else:
        elements = values.astype(FP8[name])
    steps = integers(rows, k // block, low=1, high=4, seed=seed + 1)
    factors = 2 ** (steps - 2) if block == 32 else steps / 2
    scales = (steps + 125).astype("u1") if block == 32 else factors.astype(FP8["e4m3"])
    return elements, scales, values * factors.repeat(block, 1)


def blank(*shape, dtype=np.float32):
    """An output in which any element that is left unwritten shows."""
    return np.full(shape, -77 if np.dtype(dtype).kind in "iu" else np.nan).astype(dtype)


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def softmax(x):
    powers = np.exp(x.astype(np.float64) - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def assert_equal(found, wanted):
    np.testing.assert_array_equal(np.asarray(found).astype(np.float64), wanted)


def assert_close(found, wanted, roundings, epsilon=EPSILON):
    """Each element may be off by `roundings` of the largest one."""
    bound = roundings * epsilon * np.abs(wanted).max()
    np.testing.assert_allclose(found.astype(np.float64), wanted, rtol=0, atol=bound)
