import pytest
import torch
from bounds import SUM_ERROR, assert_bounded
from tilewright.pytorch import Conv2d
from training import passes


@pytest.mark.parametrize(
    ("dtype", "layout", "options"),
    [
        (torch.bfloat16, torch.channels_last, {"kernel_size": 3, "padding": 1}),
        (
            torch.float16,
            torch.contiguous_format,
            {"kernel_size": (1, 3), "stride": 2, "groups": 2},
        ),
        (torch.float32, torch.contiguous_format, {"kernel_size": 2, "padding": "same"}),
        (
            torch.float16,
            torch.channels_last,
            {
                "kernel_size": 2,
                "dilation": 2,
                "padding": (0, 1),
                "padding_mode": "reflect",
            },
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_it_matches_pytorch(device, dtype, layout, options):
    ours = Conv2d(8, 6, dtype=dtype, device=device, **options)
    exact = torch.nn.Conv2d(8, 6, dtype=torch.float64, device=device, **options)
    x = torch.randn(3, 8, 7, 6, device=device).to(dtype, memory_format=layout)
    dy = torch.randn_like(exact(x.double()), dtype=dtype)
    exact.load_state_dict(ours.state_dict())
    found = passes(ours, None, x, dy)
    expected = passes(exact, None, x.double(), dy.double())
    exact.load_state_dict({name: it.abs() for name, it in ours.state_dict().items()})
    magnitudes = passes(exact, None, x.double().abs(), dy.double().abs())
    # PyTorch's own passes may round their partial sums, or their inputs to tf32.
    theirs, summed = max(torch.finfo(dtype).eps, 2**-9), dy[:, 0].numel() * SUM_ERROR
    for case in zip(found, expected, magnitudes, [theirs, theirs, summed, summed]):
        assert_bounded(*case)


def test_a_wrong_input_is_named(device):
    layer = Conv2d(8, 6, 1, device=device)
    with pytest.raises(ValueError, match=r"must be \[N, 8, H, W\]"):
        layer(torch.zeros(1, 7, 2, 2, device=device))
    with pytest.raises(TypeError, match="but the weight is torch.float32"):
        layer(torch.zeros(8, 2, 2, device=device).half())
