"""The matrix products under torch: gradients, tracing, autocast, and tensors with hidden state."""

import io

import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels import Int4Weight, grouped_matmul, linear, matmul, quantize_int4
from tests.kernels.test_epilogues import gated, keep_and_sum

torch = pytest.importorskip("torch")


@pytest.fixture
def ints(device):
    """Makes tensors whose products are exact in 16 bits."""
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float16, grad=False):
        tensor = torch.randint(-2, 3, shape, generator=generator).to("cuda" if device.is_gpu else "cpu", dtype)
        return tensor.requires_grad_(grad)

    return make


@pytest.fixture(params=["eager", pytest.param("compiled", marks=pytest.mark.long)])
def mode(request, device):
    """Inductor's CPU back end would need a C++ compiler; everything before it is the same."""
    if request.param == "eager":
        return lambda function: function
    return torch.compile(fullgraph=True, backend="inductor" if device.is_gpu else "aot_eager")


def assert_same_gradients(ours, theirs, inputs, ints):
    assert torch.equal(ours, theirs)
    weights = ints(*ours.shape, dtype=ours.dtype)
    for got, expected in zip(*(torch.autograd.grad(result, inputs, weights) for result in (ours, theirs))):
        assert got.dtype == expected.dtype and torch.equal(got, expected)


def test_matmul_has_gradients_through_scales_and_out(mode, ints):
    def scaled(a, b, by_row, out):
        return matmul(a, b, scale_a=by_row, scale_b=0.5, out=out, out_dtype=gl.float16)

    a, b, by_row = ints(2, 16, 24, grad=True), ints(24, 8, grad=True), ints(16, dtype=torch.float32)
    ours = mode(scaled)(a, b, by_row, ints(2, 16, 8))
    assert_same_gradients(ours, a @ b * by_row.half()[:, None] / 2, (a, b), ints)


def test_linear_has_gradients(mode, ints):
    inputs = ints(2, 8, 24, grad=True), ints(8, 24, grad=True), ints(8, grad=True)
    assert_same_gradients(mode(lambda *x: linear(*x))(*inputs), torch.nn.functional.linear(*inputs), inputs, ints)


def test_linear_follows_autocast(mode, ints):
    def cast(function, *inputs):
        with torch.autocast(inputs[0].device.type, torch.float16):
            return function(*inputs)

    inputs = [ints(*shape, dtype=torch.float32, grad=True) for shape in [(16, 24), (8, 24), (8,)]]
    expected = cast(torch.nn.functional.linear, *inputs)
    assert_same_gradients(mode(cast)(linear, *inputs), expected, inputs, ints)
    assert torch.equal(cast(linear, *[x.detach() for x in inputs]), expected)


@pytest.mark.parametrize("target", [None, pytest.param("sm_80", marks=pytest.mark.long)])
def test_grouped_matmul_has_gradients(mode, ints, target):
    a, b = ints(140, 24, grad=True), ints(3, 24, 8, grad=True)
    ends = torch.tensor([130, 130, 137], dtype=torch.int32, device=a.device)
    expected = torch.cat([a[:130] @ b[0], a[130:137] @ b[2], a.new_zeros(3, 8)])
    assert_same_gradients(mode(lambda *x: grouped_matmul(*x, target=target))(a, b, ends), expected, (a, b), ints)


def test_a_saved_four_bit_weight_passes_gradients_to_the_input_and_bias(mode, ints):
    weight, file = ints(8, 24), io.BytesIO()
    weight[:, 0] = 7
    torch.save(quantize_int4(torch.nn.Parameter(weight)).state_dict(), file)
    file.seek(0)
    small, inputs = Int4Weight.from_state_dict(torch.load(file)), (ints(16, 24, grad=True), ints(8, grad=True))
    ours = mode(lambda x, bias: linear(x, small, bias))(*inputs)
    assert_same_gradients(ours, inputs[0] @ weight.T + inputs[1], inputs, ints)
    assert torch.equal(mode(lambda: small.dequantize())(), weight)


def test_epilogues_that_narrow_and_that_write(mode, ints):
    def both(a, b, factors, kept, sums):
        matmul(a, b, epilogue=keep_and_sum, epilogue_args=[kept, b.shape[1], sums])
        return matmul(a, b, epilogue=gated, epilogue_args=[factors]) + 1

    a, b = ints(16, 24), ints(24, 16)
    factors, kept, sums = (torch.ones(shape, device=a.device) for shape in [(1,), (16, 16), (16,)])
    whole = a @ b
    assert torch.equal(mode(both)(a, b, factors, kept, sums), whole[:, ::2].relu() * whole[:, 1::2] + 1)
    assert torch.equal(kept, whole.float()) and torch.equal(sums, 1 + (whole.float() + 1).sum(0))


def test_an_epilogue_runs_with_parameters_but_refuses_a_backward_pass(mode, ints):
    a, b, factors = ints(16, 24), ints(24, 16), ints(1, dtype=torch.float32, grad=True)
    result = mode(lambda *x: matmul(x[0], x[1], epilogue=gated, epilogue_args=x[2:]))(a, b, factors)
    with pytest.raises(gluon.Error, match="an epilogue has no gradient"):
        result.sum().backward()


def test_no_other_gradient_is_dropped_in_silence(ints):
    a, b = ints(16, 24), ints(24, 8)
    with pytest.raises(gluon.Error, match="the scale of a matmul has no gradient"):
        matmul(a, b, scale_a=ints(1, dtype=torch.float32, grad=True)).sum().backward()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        matmul(torch.autograd.forward_ad.make_dual(a, a), b)


def test_writing_out_tells_autograd(ints):
    weight, saved = ints(16, 8, grad=True), ints(16, 8)
    for _ in range(2):  # The second call repeats the first one's plan.
        loss = (weight * saved).sum()
        matmul(ints(16, 24), ints(24, 8), out=saved)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def test_lazily_negated_tensors(ints):
    a, b = ints(16, 24), ints(24, 8)
    assert torch.equal(matmul(a, b), a @ b)
    assert torch.equal(matmul(torch._neg_view(a), b), -a @ b)
    assert torch.equal(matmul(a, b, scale_a=torch.tensor([2j], device=a.device).conj().imag), -2 * a @ b)


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.long)])
def test_export(ints, strict):
    class Layers(torch.nn.Module):
        def forward(self, x, weight, factors):
            return matmul(linear(x, weight), weight, epilogue=gated, epilogue_args=[factors])

    inputs = ints(16, 24), ints(8, 24), ints(1, dtype=torch.float32)
    program = torch.export.export(Layers(), inputs, strict=strict)
    assert "gluonlite.linear" in str(program.graph)
    assert torch.equal(program.module()(*inputs), Layers()(*inputs))
