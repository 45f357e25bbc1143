"""Attention under torch: autograd, autocast, compile and export, and its error beside torch's own."""

import random

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite.kernels import attention, attention_paged, attention_varlen
from tests.kernels.attention.reference import visible

torch = pytest.importorskip("torch")


@pytest.fixture
def normal(device):
    torch.manual_seed(0)

    def make(*shape, dtype=torch.float16, grad=True):
        return torch.randn(shape, dtype=dtype, device="cuda" if device.is_gpu else "cpu", requires_grad=grad)

    return make


def by_torch(q, k, v, *, causal=False, window=None, softcap=None, sinks=None, mask=None):
    """Gives `(out, lse)` by plain torch, whose matrix products round to the operands' type."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = (q @ k.mT).to(torch.promote_types(q.dtype, torch.float32)) * q.shape[3] ** -0.5
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    seen = torch.from_numpy(visible(q.shape[2], k.shape[2], causal, window)).to(q.device)
    if mask is not None:
        seen, scores = (seen & mask, scores) if mask.dtype == torch.bool else (seen, scores + mask)
    sink = scores.new_full((q.shape[1],), -1e30) if sinks is None else sinks.to(scores.dtype)
    scores = torch.cat([scores.masked_fill(~seen, -np.inf), sink[:, None, None].expand(*scores.shape[:3], 1)], 3)
    return scores.softmax(3)[..., :-1].to(q.dtype) @ v, scores.logsumexp(3)


def assert_near(got, expected):
    for ours, exact in zip(got, expected, strict=True):
        assert (ours.double() - exact).norm() < 3e-3 * exact.norm()


def loss(out, lse):
    return (out * out).sum() + lse.sum()


@pytest.mark.parametrize("mode", ["eager", pytest.param("compiled", marks=pytest.mark.long)])
def test_gradients_of_the_result_and_the_lse(normal, mode):
    leaves = normal(1, 2, 9, 64), normal(1, 1, 20, 64), normal(1, 1, 20, 64), normal(2, dtype=torch.float32)

    def model(q, k, v, sinks):
        return loss(*attention(q, k, v, sinks=sinks, causal="bottom_right", window=(5, None), return_lse=True))

    model = torch.compile(model, fullgraph=True, backend="aot_eager") if mode == "compiled" else model
    exact = loss(*by_torch(*(x.double() for x in leaves[:3]), sinks=leaves[3], causal="bottom_right", window=(5, None)))
    assert_near(torch.autograd.grad(model(*leaves), leaves), torch.autograd.grad(exact, leaves))


@pytest.mark.long
def test_autocast_casts_float32_operands(normal):
    x = normal(1, 1, 9, 64, dtype=torch.float32)
    with torch.autocast(x.device.type, torch.float16):
        out = attention(x, x, x)
    exact = by_torch(x, x, x)[0]
    assert out.dtype == torch.float16
    assert_near((out, *torch.autograd.grad(out.sum(), x)), (exact, *torch.autograd.grad(exact.sum(), x)))


@pytest.mark.long
@pytest.mark.parametrize("way", ["compile", "export"])
def test_packed_and_paged_calls_are_traced_whole(normal, way):
    class Model(torch.nn.Module):
        def forward(self, x, starts, table):
            packed = attention_varlen(x, x, x, starts, starts, x.shape[0], 12, causal=True, softcap=5)
            pages = x.view(4, 4, 2, 64)
            return packed, attention_paged(x[None, :2], pages, pages, table, starts[2:], k_scale=0.5, window=(6, 0))

    x = normal(16, 2, 64, grad=False)
    arguments = x, *(torch.tensor(table, device=x.device).int() for table in ([0, 4, 16], [[3, 1, 0, 2]]))
    if way == "export":
        traced = torch.export.export(Model(), arguments).module()
    else:
        traced = torch.compile(Model(), fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(traced(*arguments), Model()(*arguments), rtol=0, atol=0)


@pytest.mark.long
def test_the_simple_ops_have_gradients(normal):
    from gluonlite.kernels import torch_ops

    x = normal(1, 1, 9, 64)
    got, exact = loss(*torch_ops.attention_with_lse(x, x, x, True)), loss(*by_torch(*[x.double()] * 3, causal=True))
    assert_near(torch.autograd.grad(got, x), torch.autograd.grad(exact, x))
    assert torch.equal(torch.ops.gluonlite.attention(x, x, x, causal=True), attention(x, x, x, causal=True))


def test_gradients_that_do_not_exist_are_refused(normal):
    x, table = normal(1, 1, 8, 64), torch.zeros((1, 1), dtype=torch.int32)
    with pytest.raises(gluon.Error, match="no gradient for its `mask`"):
        attention(x, x, x, mask=normal(8, 8))
    with pytest.raises(gluon.Error, match="`attention_paged` has no gradient"):
        attention_paged(x, x, x, table, table[0])


@pytest.mark.long
def test_a_second_derivative_is_refused(normal):
    x = normal(1, 1, 8, 64)
    (gradient,) = torch.autograd.grad(attention(x, x, x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        gradient.sum().backward()


def test_out_tells_autograd_that_it_changed(normal):
    x, saved = normal(1, 1, 8, 64, grad=False), normal(1, 1, 8, 64, grad=False)
    product = (normal(64) * saved).sum()
    attention(x, x, x, out=saved)
    with pytest.raises(RuntimeError, match="inplace"):
        product.backward()


def test_a_lazily_negated_operand(normal):
    x = normal(1, 1, 8, 64, grad=False)
    assert torch.equal(attention(x, x, torch._neg_view(x)), attention(x, x, -x))


@pytest.mark.long
@pytest.mark.parametrize("seed", range(40))
def test_the_error_is_at_most_twice_torchs(device, normal, seed, monkeypatch):
    """The simulator takes smaller shapes, and another target for each seed."""
    if not device.is_gpu:
        monkeypatch.setenv("GLUONLITE_TARGET", ["sm_90a", "sm_80", "gfx942", "gfx950"][seed % 4])
    draw, (most, longest) = random.Random(seed), (3, 1500) if device.is_gpu else (1, 200)
    batch, key_heads, group = draw.randint(1, most), draw.randint(1, most), draw.choice([1, 2, 2 * most + 1])
    queries = draw.choice([draw.randint(1, 8), draw.randint(60, longest), draw.randint(60, longest)])
    keys = draw.randint(20, longest)
    dim = draw.choice([64, 128, 8 * draw.randint(1, 32)])
    value_dim, dtype = draw.choice([dim, dim, 8 * draw.randint(1, 32)]), draw.choice([torch.float16, torch.bfloat16])
    shapes = (key_heads * group, queries, dim), (key_heads, keys, dim), (key_heads, keys, value_dim)
    q, k, v = leaves = [normal(batch, *shape, dtype=dtype) for shape in shapes]
    bias = normal(batch, 1, queries, keys, dtype=dtype, grad=False)
    choices = {
        "causal": draw.choice([True, "bottom_right"]),
        "window": (draw.randint(10, longest * 2 // 5), draw.choice([None, 0, longest // 10])),
        "softcap": draw.choice([2.0, 30.0]),
        "sinks": normal(key_heads * group, dtype=torch.float32, grad=False),
        "mask": draw.choice([bias, bias > -1]),
    }
    options = {name: value for name, value in choices.items() if draw.random() < 0.35}
    d_out = normal(*q.shape[:3], value_dim, dtype=dtype, grad=False)

    def results(out):
        return out, *torch.autograd.grad(out, leaves, d_out.to(out.dtype))

    ours, theirs = results(attention(q, k, v, **options)), results(by_torch(q, k, v, **options)[0])
    doubles = [x.double() for x in leaves]
    exact_out = by_torch(*doubles, **options)[0]
    for got, peer, exact in zip(ours, theirs, (exact_out, *torch.autograd.grad(exact_out, doubles, d_out.double()))):
        if not exact.any():
            # With one key in sight, the gradient of a score is the difference of two sums of the same products. A fused
            # kernel adds them in different orders, so float32's rounding is left, where plain torch has no error.
            assert got.abs().max() <= value_dim * torch.finfo(torch.float32).eps
            continue
        assert (got - exact).norm() <= 2 * (peer - exact).norm()
        assert (got - exact).abs().max() <= 2 * (peer - exact).abs().max()


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": (300, 50)}], ids=str)
@pytest.mark.parametrize("dim", [64, 128])
def test_results_and_deterministic_gradients_repeat_bit_for_bit(normal, dim, options):
    leaves = [normal(2, heads, 2100, dim) for heads in (8, 4, 4)]
    out = attention(*leaves, deterministic=True, **options)
    with torch.no_grad():
        assert not sum((attention(*leaves, **options) != out).any() for _ in range(1000))
    first, *others = (torch.autograd.grad(out, leaves, out, retain_graph=True) for _ in range(30))
    assert all(torch.equal(x, y) for other in others for x, y in zip(first, other))


@pytest.mark.gpu
@pytest.mark.parametrize("dim", [128, 192])
def test_temporary_memory_grows_linearly(normal, dim):
    def peak_bytes(length):
        x = normal(1, 2, length, dim)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        torch.autograd.grad(attention(x, x, x, causal=True, deterministic=True), x, x)
        return torch.cuda.max_memory_allocated() - before

    assert peak_bytes(32768) < 4.4 * peak_bytes(8192)


@pytest.mark.gpu
def test_every_call_replays_in_a_cuda_graph(normal):
    x, q = normal(1024, 4, 128), normal(1, 4, 1, 128, grad=False)
    starts, table = torch.tensor([0, 300, 1024], device="cuda").int(), torch.randperm(64, device="cuda").int()[None]

    def calls():
        out = attention_varlen(x, x, x, starts, starts, 1024, 1024, causal=True, deterministic=True)
        pages = x.detach().view(64, 16, 4, 128)
        return out.detach(), *torch.autograd.grad(out, x, out), attention_paged(q, pages, pages, table, starts[1:2])

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        calls()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            captured = calls()
        for boundary in (300, 777):
            starts[1] = boundary
            graph.replay()
            torch.testing.assert_close(captured, calls(), rtol=0, atol=0)
