import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.runtime.support import add

torch = pytest.importorskip("torch")


@pytest.fixture
def small_integers(device):
    """Makes tensors whose products are exact in 16 bits."""
    generator = torch.Generator().manual_seed(0)

    def make(*shape, dtype=torch.float16):
        return torch.randint(-2, 3, shape, generator=generator).to("cuda" if device.is_gpu else "cpu", dtype)

    return make


@pytest.fixture
def compiled(device):
    """Inductor's CPU back end would need a C++ compiler; everything before it is the same."""
    return torch.compile(fullgraph=True, backend="inductor" if device.is_gpu else "aot_eager")


def test_matmul_and_its_gradients_compile_whole(compiled, small_integers):
    a, b, weights = (
        small_integers(2, 16, 24).requires_grad_(),
        small_integers(24, 8).requires_grad_(),
        small_integers(2, 16, 8),
    )
    product, expected = compiled(lambda a, b: gluon.kernels.matmul(a, b, target="sm_90a") + 1)(a, b), a @ b + 1
    assert torch.equal(product, expected)
    assert all(map(torch.equal, *(torch.autograd.grad(result, (a, b), weights) for result in (product, expected))))


def test_matmuls_options_compile(compiled, small_integers):
    a, b = small_integers(16, 24), small_integers(24, 8)

    @compiled
    def scaled(out):
        gluon.kernels.matmul(a, b, out=out, scale_a=0.5, target="sm_90a")
        return gluon.kernels.matmul(a, b, out_dtype=gl.float32, scale_b=out[0], target="sm_90a")

    out, expected = small_integers(16, 8, dtype=torch.float32), (a @ b).float()
    assert torch.equal(scaled(out), expected * expected[0] / 2)
    assert torch.equal(out, expected / 2)


@pytest.mark.parametrize("return_lse", [False, True])
def test_attention_compiles_whole(compiled, small_integers, return_lse):
    def attend(q, k):
        return gluon.kernels.attention(q, k, k, causal=True, scale=0.1, return_lse=return_lse, target="sm_90a")

    q, k = small_integers(1, 2, 24, 64), small_integers(1, 1, 24, 64)
    torch.testing.assert_close(compiled(attend)(q, k), attend(q, k), rtol=0, atol=0)


def test_the_op_meets_torchs_rules(small_integers):
    from gluonlite.kernels import torch_ops

    arguments = small_integers(2, 16, 24), small_integers(24, 8)
    checks = ("test_schema", "test_faketensor", "test_autograd_registration")
    assert set(
        torch.library.opcheck(torch_ops.matmul, arguments, {"target": "sm_90a"}, test_utils=checks).values()
    ) == {"SUCCESS"}


def test_a_users_kernel_becomes_an_op(compiled, small_integers):
    @torch.library.custom_op("mine::add", mutates_args=())
    def add_op(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        out = x.new_empty(x.shape)
        add[(gluon.cdiv(x.numel(), 128),)](x.contiguous(), y.contiguous(), out, x.numel())
        return out

    add_op.register_fake(lambda x, y: x.new_empty(x.shape))
    x = small_integers(20, 20)
    assert torch.equal(compiled(lambda x: add_op(x, x.T) * 2)(x), (x + x.T) * 2)


def test_tensors_are_reached_through_their_addresses(device, small_integers):
    @gluon.jit
    def kernel(table, address, reach):
        source = gl.load(table + gl.program_id(0)).to(gl.pointer_type(gl.float16))
        gl.store(address.to(gl.int64).to(source.dtype) + gl.program_id(0), gl.load(source + reach))

    sources, out = [small_integers(8) + 10, (small_integers(16) + 20)[8:]], small_integers(2)
    table = torch.tensor([source.data_ptr() for source in sources], device=out.device)
    kernel[(2,)](table, out.data_ptr(), 7)
    assert out.tolist() == [source[7].item() for source in sources]
    if not device.is_gpu:
        with pytest.raises(gluon.KernelFault, match="out-of-bounds"):
            kernel[(2,)](table, out.data_ptr(), 8)
