"""An argument means the same whether a call goes straight to its kernels or through torch."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite.kernels import attention, attention_paged, attention_varlen, grouped_matmul, linear, matmul
from tests.kernels.test_epilogues import times_second
from tests.support import integers

torch = pytest.importorskip("torch")


def tensor(*shape, grad=False):
    return torch.from_numpy(integers(*shape)).requires_grad_(grad)


A, B, Q = tensor(16, 24), tensor(24, 8), tensor(1, 1, 8, 64)
TOKENS, PAGES = Q.view(8, 1, 64), Q.view(1, 8, 1, 64)
STARTS = torch.tensor([0, 8], dtype=torch.int32)
CACHE = PAGES, PAGES, STARTS[None, :1], STARTS[1:]

CALLS = {
    "NumPy operand": (A, lambda a: matmul(a, B.numpy())),
    "NumPy scale": (A, lambda a: matmul(a, B, scale_a=np.arange(16, dtype=np.float32)[::-1])),
    "fraction": (A, lambda a: matmul(a, B, scale_b=Fraction(1, 2))),
    "NumPy bfloat16": (A.bfloat16(), lambda x: linear(x, integers(8, 24, dtype=ml_dtypes.bfloat16))),
    "NumPy ends": (A, lambda a: grouped_matmul(a, B[None], np.array([9], np.int32))),
    "NumPy mask": (Q, lambda q: attention(q, Q.numpy(), Q, mask=np.tri(8, dtype=bool))),
    "NumPy starts": (TOKENS, lambda q: attention_varlen(q, q, q, STARTS.numpy(), STARTS, np.int32(8), STARTS[1])),
}


@pytest.mark.long
@pytest.mark.parametrize("name", CALLS)
def test_arrays_and_numbers_of_other_kinds_mix_with_parameters(name):
    first, call = CALLS[name]
    result = call(torch.nn.Parameter(first))
    assert result.requires_grad and torch.equal(result, call(first))


@pytest.mark.gpu
def test_a_gpu_array_with_no_dlpack_mixes_with_a_parameter():
    x, weight = torch.nn.Parameter(A.bfloat16().cuda()), integers(8, 24, dtype=ml_dtypes.bfloat16)
    linear(x, gluon.to_device(weight)).sum().backward()
    assert (x.grad.float().cpu().numpy() == weight.astype(np.float32).sum(axis=0)).all()


@pytest.mark.long
def test_a_result_that_is_no_tensor_is_written_directly():
    weight, out = torch.nn.Parameter(B), np.zeros((16, 8), np.float16)
    assert matmul(A, weight, out=out) is out
    for result in (out, matmul(A.numpy(), weight), linear(A.numpy(), weight.T)):
        assert type(result) is np.ndarray and (result == (A @ B).numpy()).all()


@pytest.mark.parametrize(
    ("first", "call", "message"),
    [
        (A, lambda a: matmul(a, B, scale_a=[1.0]), "a list is not an array"),
        (A, lambda a: matmul(a, B, out=3), "int is not an array"),
        (Q, lambda q: attention(q, q, q, out=3), "int is not an array"),
        (Q, lambda q: attention_varlen(q, q, q, None, None, 8, 8), "NoneType is not an array"),
        (TOKENS, lambda q: attention_varlen(q, q, q, STARTS, STARTS, None, 8), "cannot be None and 8"),
    ],
    ids=["scale", "product's out", "attention's out", "starts", "lengths"],
)
def test_bad_arguments_get_one_error_either_way(first, call, message):
    for operand in (first, torch.nn.Parameter(first)):
        with pytest.raises(gluon.LaunchError, match=message):
            call(operand)


def test_numbers_and_outputs_are_checked():
    with pytest.raises(gluon.LaunchError, match="`softcap` cannot be an array"):
        attention(Q, Q, Q, softcap=torch.tensor(5.0))
    with pytest.raises(gluon.LaunchError, match=r"`k_scale` cannot be \[1\.0\]"):
        attention_paged(Q, *CACHE, k_scale=[1.0])
    memory = torch.zeros(512, dtype=torch.float16)
    with pytest.raises(gluon.LaunchError, match="a place for each element"):
        matmul(A, B, out=memory.as_strided((16, 8), (1, 1)))
    with pytest.raises(gluon.LaunchError, match="memory of its own"):
        attention(Q, Q, Q, out=memory.as_strided(Q.shape, (0, 0, 8, 1)))


def test_a_paged_call_drops_no_derivative():
    with pytest.raises(gluon.Error, match="has no gradient"):
        attention_paged(Q, *CACHE, k_scale=torch.ones(1, requires_grad=True))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(gluon.Error, match="has no gradient"):
        attention_paged(torch.autograd.forward_ad.make_dual(Q, Q), *CACHE)


@pytest.mark.long
def test_a_parameter_inside_an_epilogues_tuple_is_seen():
    result = matmul(A, B, epilogue=times_second, epilogue_args=[(torch.ones(1, requires_grad=True), 2.0)])
    with pytest.raises(gluon.Error, match="an epilogue has no gradient"):
        result.sum().backward()


@pytest.mark.long
@pytest.mark.parametrize("call", [lambda out: matmul(A, B, out=out), lambda out: attention(Q, Q, Q, out=out)])
def test_what_out_held_before_gets_no_gradient(call):
    parameter = torch.nn.Parameter(torch.zeros_like(call(None)))
    assert not torch.autograd.grad(call(parameter + 1).sum(), parameter)[0].any()
    assert call(parameter) is parameter and torch.equal(parameter, call(None))


@pytest.mark.long
def test_autocast_keeps_the_types_of_out_and_of_a_cache():
    expected = attention(Q, Q, Q), attention_paged(Q, *CACHE, k_scale=2)
    with torch.autocast("cpu", torch.bfloat16):
        got = attention(Q, Q, Q, out=torch.empty_like(Q)), attention_paged(Q.float(), *CACHE, k_scale=np.float32(2))
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.long
@pytest.mark.parametrize(("first", "call"), [(A, lambda a: matmul(a, B)), (Q, lambda q: attention(q, Q, Q))])
def test_dispatch_modes_and_vmap_see_the_call(first, call):
    from torch.fx.experimental.proxy_tensor import make_fx

    assert torch.equal(make_fx(call)(first.clone())(first + 1), call(first + 1))
    assert torch.equal(torch.vmap(call)(first[None])[0], call(first))


@pytest.mark.long
def test_dynamic_numbers_and_numpys_scalars_and_types_are_compiled():
    @torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
    def scaled(a, scale):
        return matmul(a, B, scale_a=np.float32(2), scale_b=scale, out_dtype=np.float32)

    torch.testing.assert_close(scaled(A, 2.5), 5 * (A @ B).float())


@pytest.mark.long
def test_a_grouped_product_takes_an_expanded_gradient():
    a, ends = tensor(16, 24, grad=True), torch.tensor([3, 16], dtype=torch.int32)
    (gradient,) = torch.autograd.grad(grouped_matmul(a, torch.stack([B, B]), ends).sum(), a)
    assert torch.equal(gradient, B.sum(1).expand(16, 24))
