"""The head that is fused with its cross-entropy, alone and in a converted model."""

import copy
import io

import pytest
import torch
from bounds import SUM_ERROR, assert_bounded
from test_decoders import Operators, decoder, tokens
from tilewright.pytorch import convert, linear_cross_entropy
from torch.nn import functional
from training import BF16, assert_same, relative_error


def operands(device, shape, hidden, classes, dtype=BF16):
    x = torch.randn(*shape, hidden).to(device, dtype).requires_grad_()
    weight = (torch.randn(classes, hidden) / 3).to(device, dtype).requires_grad_()
    targets = torch.randint(classes, shape, device=device)
    targets.view(-1)[::3] = -100
    return x, weight, targets


def assert_within_bounds(x, weight, targets, reduction):
    loss = linear_cross_entropy(x, weight, targets, reduction=reduction)
    dx, dw = torch.autograd.grad(1.7 * loss, [x, weight])
    rows, wide = x.double().flatten(0, -2), weight.double()
    logits = rows @ wide.T
    exact = functional.cross_entropy(logits, targets.flatten(), reduction=reduction)
    [slopes] = torch.autograd.grad(1.7 * exact, logits)
    # The logits, each row's exponentials and the losses are summed in f32.
    share = (len(wide) + len(rows) + x.shape[-1]) * SUM_ERROR
    assert_bounded(loss, exact, exact, share)
    # The logits' gradient is rounded to bfloat16, and so is dx before it is scaled.
    assert_bounded(
        dx.flatten(0, -2), slopes @ wide, slopes.abs() @ wide.abs(), 2**-7 + share
    )
    assert_bounded(dw, slopes.T @ rows, slopes.abs().T @ rows.abs(), 2**-8 + share)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("shape, hidden, classes", [((2, 35), 24, 101), ((5,), 13, 3)])
def test_it_matches_pytorch(device, reduction, shape, hidden, classes):
    assert_within_bounds(*operands(device, shape, hidden, classes), reduction)


def test_it_holds_the_logits_of_one_chunk_of_tokens(gpu):
    x, weight, targets = operands(gpu, (9000,), 64, 50_257)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    linear_cross_entropy(x, weight, targets).backward()
    assert torch.cuda.max_memory_allocated() - before < len(x) * len(weight)
    assert_within_bounds(x, weight, targets, "mean")


@pytest.mark.parametrize("rows", [0, 1])
def test_the_mean_of_no_tokens_is_nan_with_zero_gradients(device, rows):
    x, weight, targets = operands(device, (rows,), 8, 5)
    loss = linear_cross_entropy(x, weight, targets)
    loss.backward()
    assert loss.isnan() and not x.grad.any() and not weight.grad.any()


def test_it_compiles_and_takes_frozen_and_float32_operands(device):
    x, weight, targets = operands(device, (6,), 8, 5)

    def results(function, *leaves):
        loss = function(x, weight, targets)
        return [loss, *torch.autograd.grad(loss, leaves)]

    expected = results(linear_cross_entropy, x, weight)
    compiled = torch.compile(linear_cross_entropy, fullgraph=True, backend="aot_eager")
    assert_same(results(compiled, x, weight), expected)
    with torch.no_grad():
        assert_same(linear_cross_entropy(x, weight, targets), expected[0])
    weight.requires_grad_(False)
    assert_same(results(linear_cross_entropy, x), expected[:2])
    x, weight = x.float(), weight.float()
    exact = functional.cross_entropy(x @ weight.T, targets)
    torch.testing.assert_close(linear_cross_entropy(x, weight, targets), exact)


def test_bad_arguments_are_named(device):
    x, weight, targets = operands(device, (6,), 8, 5)
    with pytest.raises(ValueError, match=r"class indices of shape \(6,\)"):
        linear_cross_entropy(x, weight, targets[1:])
    with pytest.raises(ValueError, match="last axis must have 5"):
        linear_cross_entropy(x, weight.T, targets)
    for bad in [5, -1, 2**32] if device == "cpu" else []:
        with pytest.raises(RuntimeError, match="not one of the classes"):
            linear_cross_entropy(x, weight, torch.full_like(targets, bad))


def fused_and_plain(device, **settings):
    fused = convert(decoder("llama", device, **settings), None)
    plain = copy.deepcopy(fused)
    plain.lm_head.register_forward_hook(lambda *_: None)
    return fused, plain


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize("named", [{}, {"num_items_in_batch": torch.tensor(7)}])
@pytest.mark.parametrize("penalty", [0, 0.1])
def test_a_model_s_loss_is_the_library_s(device, is_tied, named, penalty):
    ids = tokens(device)
    labels, found = ids.masked_fill(ids % 4 == 0, -100), []
    for model in fused_and_plain(device, tie_word_embeddings=is_tied):
        output = model(ids, labels=labels, **named)
        extra = penalty and penalty * output.logits[:, 1:].float().square().mean()
        (output.loss + extra).backward()
        found.append([output.loss, *(it.grad for it in model.parameters())])
    # The library rounds the logits to bfloat16, and every later step rounds anew.
    assert all(relative_error(*both) < 2**-5 for both in zip(*found))


def test_logits_are_computed_only_when_read_and_from_the_weights_of_their_call(device):
    (model, plain), ids = fused_and_plain(device), tokens(device)
    expected = plain(ids, labels=ids).logits
    with Operators() as seen:
        output = model(ids, labels=ids)
        widened = output.logits.float()
        output.loss.backward()
    assert seen.count("head_loss") == 1
    assert output.logits._values is None and widened._values is None
    torch.optim.SGD(model.parameters(), 10.0).step()
    assert_same(
        [output.logits.detach(), widened.detach()], [expected, expected.float()]
    )
    assert output.logits.tolist() == expected.tolist()
    file = io.BytesIO()
    torch.save(output.logits, file)
    assert_same(torch.load(io.BytesIO(file.getvalue())), expected)
    widened /= 2
    assert_same(widened + 0, expected.float() / 2)


def test_another_loss_function_gets_plain_logits(device):
    model, ids = convert(decoder("llama", device)), tokens(device)
    model.loss_function = lambda logits, **_: logits.sum()
    output = model(ids, labels=ids)
    assert type(output.logits) is torch.Tensor and output.loss == output.logits.sum()
