"""What ran on Blackwell cards as `sm_89` code runs for their own targets."""

import ml_dtypes
import numpy as np
import pytest
from gluonlite._runtime import GluonASTSource
from gluonlite.backends.compiler import GPUTarget

import gluonlite as gluon
from gluonlite import kernels
from gluonlite import language as gl
from gluonlite.language.nvidia.blackwell import mbarrier, tma
from gluonlite.nvidia.blackwell import TensorDescriptor
from tests.nvidia.test_tma import numbers
from tests.support import integers, offsets

TARGETS = ["sm_100a", pytest.param("sm_103a", marks=pytest.mark.long), "sm_120a"]


@gluon.jit
def product(a, b, out, ARCH: gl.constexpr):
    gl.static_assert(gl.target_info.current_target().arch == ARCH and gl.target_info.cuda_capability_geq(10, 0))
    place = offsets([64, 64], None)
    gl.store(out + place, gl.dot(gl.load(a + place), gl.load(b + place)))


@pytest.mark.parametrize("target", TARGETS)
def test_dot_and_gluons_name_for_the_target(target):
    a, b, out, arch = integers(64, 64), integers(64, 64, seed=1), np.zeros((64, 64), np.float32), int(target[3:-1])
    product[(1,)](a, b, out, arch, target=target)
    np.testing.assert_array_equal(out, a.astype(np.float32) @ b)
    source = GluonASTSource(product, {"a": "*fp16", "b": "*fp16", "out": "*fp32", "ARCH": "constexpr"}, {"ARCH": arch})
    compiled = gluon.compile(source, GPUTarget("cuda", arch, 32))
    assert f".target {target}" in compiled.asm["ptx"] and "mma.sync" in compiled.asm["ptx"] and compiled.n_spills == 0


@pytest.mark.long
@pytest.mark.parametrize("target", TARGETS)
def test_the_library_keeps_to_its_portable_kernels(target):
    a, b = integers(72, 144, dtype=ml_dtypes.float8_e4m3fn), integers(144, 136, dtype=ml_dtypes.float8_e4m3fn)
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 150, 64)).astype(np.float16)
    with gluon.record_launches() as launched:
        got = kernels.matmul(a, b, out_dtype=np.float32, target=target), kernels.attention(q, k, v, target=target)
    np.testing.assert_array_equal(got[0], a.astype(np.float32) @ b.astype(np.float32))
    weights = np.exp(q.astype(np.float64) @ k.astype(np.float64).mT / 64**0.5)
    np.testing.assert_allclose(got[1], weights @ v / weights.sum(-1, keepdims=True), atol=2e-3)
    assert all(kernel.metadata.target.name == target and kernel.n_spills == 0 for kernel in launched)
    assert sum("mma.sync" in kernel.asm["ptx"] for kernel in launched) == 2


@pytest.mark.long
@pytest.mark.parametrize("target", ["sm_100a", "sm_120a"])
def test_attention_at_dimension_128_does_not_spill(target):
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 1, 80, 128)).astype(np.float16)
    with gluon.record_launches() as launched:
        got = kernels.attention(q, k, v, causal=True, target=target)
    weights = np.tril(np.exp(q.astype(np.float64) @ k.astype(np.float64).mT / 128**0.5))
    np.testing.assert_allclose(got, weights @ v / weights.sum(-1, keepdims=True), atol=2e-3)
    assert [kernel.n_spills for kernel in launched] == [0]


@gluon.jit
def produce(source, buffer, barrier):
    mbarrier.expect(barrier, source.block_type.nbytes)
    tma.async_load(source, [0, 0], barrier, buffer)


@gluon.jit
def consume(buffer, barrier, out):
    mbarrier.wait(barrier, 0)
    gl.store(out + offsets(buffer.shape, None), buffer.load(None))


@pytest.mark.filterwarnings("ignore:.*worker_num_regs reserves")
def test_on_sm_120a_a_tma_load_is_one_instruction_and_keeps_the_register_request():
    @gluon.jit
    def kernel(source, out):
        buffer, barrier = gl.allocate_shared_memory(gl.float16, [8, 64], source.layout), mbarrier.allocate_mbarrier()
        mbarrier.init(barrier, 1)
        gl.warp_specialize([(consume, (buffer, barrier, out)), (produce, (source, buffer, barrier))], [1], [24])

    data, out = numbers(8, 64), np.zeros((8, 64), np.float16)
    source = TensorDescriptor.from_tensor(data, [8, 64], gl.NVMMASharedLayout(128, 16))
    assert kernel[(1,)](source, out, target="sm_120a").n_spills == 0
    np.testing.assert_array_equal(out, data)
