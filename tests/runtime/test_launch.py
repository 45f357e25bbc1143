import inspect
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.runtime.support import add, load, python


@gluon.jit
def put(out, value):
    gl.store(out, value)


@gluon.jit
def put_constant(out, VALUE: gl.constexpr):
    gl.store(out, VALUE)


def stored(device, kernel, dtype, *arguments, **keywords):
    out = device.put(np.zeros(1, dtype))
    kernel[(1,)](out, *arguments, **keywords)
    return device.get(out)[0]


def codes(kernel):
    return "".join(code for _, code in kernel.metadata.parameters)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint64, ml_dtypes.bfloat16])
def test_a_launch_computes_in_place(device, dtype):
    x = np.arange(300).astype(dtype)
    out = device.put(np.zeros(300, dtype))
    add[lambda arguments: (gluon.cdiv(arguments["n"], arguments["BLOCK"]),)](device.put(x), device.put(x), out, 300)
    np.testing.assert_array_equal(device.get(out), x + x)


@pytest.mark.parametrize(
    ("value", "dtype", "code"),
    [
        (-(2**31), np.int64, "i"),
        (2**31, np.int64, "q"),
        (-(2**63), np.int64, "q"),
        (2**64 - 1, np.uint64, "Q"),
        (np.int64(7), np.int64, "i"),
        (1, np.int64, ""),
        (True, np.bool_, "?"),
        (0.1, np.float32, "f"),
        (np.float16(0.5), np.float32, "f"),
        (gl.constexpr(9), np.int64, ""),
    ],
)
def test_a_number_arrives_whole_in_the_narrowest_type(device, value, dtype, code):
    assert stored(device, put, dtype, value) == dtype(value)
    assert codes(put.warmup(dtype, value)) == "P" + code


def test_a_float_too_large_for_float32_is_infinite(device):
    assert stored(device, put, np.float32, 1e300) == np.inf


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (gl.float64, 0.1, 0.1),
        (gl.float16, 0.1, np.float16(0.1)),
        (gl.bfloat16, 3.0, 3),
        (gl.uint8, 255, 255),
        (gl.int64, 1, 1),
    ],
)
def test_an_annotation_overrides_the_type(device, annotation, value, expected):
    @gluon.jit
    def annotated(out, value: annotation):
        gl.static_assert(value.dtype == annotation)
        gl.store(out, value.to(gl.float64))

    assert stored(device, annotated, np.float64, value) == float(expected)


def test_tuples_are_passed_item_by_item(device):
    @gluon.jit
    def weigh(out, pair, *rest):
        gl.static_assert(rest[1] is None)
        gl.store(out, gl.load(pair.source) * pair.weights[0] + pair.weights[1] + rest[0])

    pair = namedtuple("Pair", "source weights")(device.put(np.array([5], np.int32)), (3, 1))
    assert stored(device, weigh, np.int32, pair, 100, None) == 116


def test_what_is_specialised():
    x = np.zeros(64, np.float32)

    def variants(kernel, calls):
        return len({kernel.warmup(x, x, out, n) for out, n in calls})

    assert variants(add, [(x, 16), (x, 32), (x[4:], 0)]) == 1
    assert variants(add, [(x, 16), (x, 17), (x, 1), (x[1:], 16)]) == 4
    assert variants(gluon.jit(add.fn, do_not_specialize=["n", 2]), [(x, 16), (x, 17), (x, 1), (x[1:], 16)]) == 1
    assert variants(gluon.jit(add.fn, do_not_specialize_on_alignment=["n"]), [(x, 16), (x, 17), (x, 1)]) == 2


def test_constexprs_that_python_calls_equal_are_told_apart(device):
    @gluon.jit
    def spell(out, VALUE: gl.constexpr):
        gl.store(out, len(f"{VALUE}"))

    values = [1, 1.0, True, 0.0, -0.0, [1, 2], [1.0, 2], {"a": 1}, {"a": 10}]
    assert [stored(device, spell, np.int32, value) for value in values] == [len(str(value)) for value in values]


def test_a_constexpr_that_is_changed_later_spoils_nothing(device):
    @gluon.jit
    def first(out, TABLE: gl.constexpr):
        gl.store(out, TABLE[0]["size"])

    table = [{"size": 2, "function": put}]
    assert stored(device, first, np.int32, table) == 2
    table[0]["size"] = 3
    assert [stored(device, first, np.int32, item) for item in (table, [{"size": 2, "function": put}])] == [3, 2]


def test_a_nan_constexpr_compiles_once(compiles):
    for _ in range(2):
        put_constant[(1,)](np.zeros(1, np.float32), float("nan"))
    assert compiles == ["put_constant"]


def test_a_parameter_named_num_warps_is_the_option_too(device):
    @gluon.jit
    def warps(out, num_warps, target):
        gl.store(out, 100 * num_warps + 10 * gl.num_warps() + target)

    assert stored(device, warps, np.int32, num_warps=8, target=3) == 883
    assert stored(device, warps, np.int32, 2, 3) == 223
    assert stored(device, warps, np.int32, target=3, num_stages=2) == 443


@pytest.mark.parametrize(
    ("grid", "count"), [((3,), 3), ([2, 3], 6), ((2, np.int64(2), 3), 12), ((0,), 0), ((4, 0), 0), ((), 0)]
)
def test_every_block_of_the_grid_runs(device, grid, count):
    @gluon.jit
    def tally(out):
        gl.atomic_add(out, 1)

    out = device.put(np.zeros(1, np.int32))
    tally[grid](out)
    assert device.get(out)[0] == count


X = np.zeros(4, np.float32)


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        (lambda: add[(1,)](X, X, X), "argument `n` of `add`: it is not given"),
        (lambda: add[(1,)](X, X, X, 4, 128, 5), "too many positional"),
        (lambda: add[(1,)](X, X, X, 4, n=4), "multiple values for argument 'n'"),
        (lambda: add[(1,)](X, X, X, 4, BLOK=4), "did you mean `BLOCK`"),
        (lambda: add[(1,)](X, {}, X, 4), "argument `y` of `add`: a dict cannot be passed"),
        (lambda: add[(1,)](X, X.astype(np.complex64), X, 4), "argument `y` .* arrays of complex64"),
        (lambda: add[(1,)](X, X.astype(">f4"), X, 4), "argument `y` .* arrays of >f4"),
        (lambda: add[(1,)](X, np.float32, X, 4), "argument `y` of `add` is a dtype"),
        (lambda: put[(1,)](X, gl.float32), "argument `value` of `put` is a dtype"),
        (lambda: add[(1,)](X, X, X, 2**64), "argument `n` .* does not fit in uint64"),
        (lambda: add[(1,)](X, X, X, 4, BLOCK=X), "argument `BLOCK` .* cannot be a constexpr"),
        (lambda: add[(1,)](X, X, X, 4, num_warps=3), "not a power of two"),
        (lambda: add[(1,)](X, X, X, 4, num_warps="4"), "`num_warps` is '4'"),
        (lambda: add[(1,)](X, X, X, 4, num_warps=64), "num_warps=64 is too many"),
        (lambda: add[(1,)](X, X, X, 4, target="sm_70"), "no target 'sm_70'(?s:.*)sm_90a"),
        (lambda: add[1](X, X, X, 4), "the grid is 1"),
        (lambda: add[(4 / 2,)](X, X, X, 4), r"the grid is \(2.0,\)"),
        (lambda: add[(-1,)](X, X, X, 4), "out of range"),
        (lambda: add[(1, 1, 1, 1)](X, X, X, 4), "up to three extents"),
        (lambda: add[(2**40,)](X, X, X, 4), "out of range"),
        (lambda: gluon.jit(add.fn, do_not_specialize=["m"]), "no parameter 'm'"),
    ],
)
def test_a_bad_launch_is_explained_at_its_line(launch, message):
    with pytest.raises(gluon.Error, match=message) as caught:
        launch()
    assert f"test_launch.py:{inspect.getsourcelines(launch)[1]}" in str(caught.value)
    assert "fix:" in str(caught.value)


def test_the_default_target_follows_the_environment(monkeypatch):
    for name in ("sm_80", "sm_89"):
        monkeypatch.setenv("GLUONLITE_TARGET", name)
        assert put[(1,)](X, 2.0).metadata.target.name == name
    assert put[(1,)](X, 2.0, target="sm_86").metadata.target.arch == 86


def test_threads_share_one_kernel(device):
    def work(value):
        return [stored(device, put, np.int32, value + step) for step in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(0, 400, 100))) == [list(range(n, n + 20)) for n in range(0, 400, 100)]


def test_launches_are_recorded_only_inside_the_block():
    with gluon.record_launches() as outer:
        first = put[(1,)](X, 2.0)
        with gluon.record_launches() as inner:
            second = put[(1,)](X, 2)
    put[(1,)](X, 2)
    assert (outer, inner) == ([first, second], [second])


def test_a_compiled_kernel_launches_as_gluon_programs_expect(device):
    x, mock = device.put(np.ones(4, np.float32)), gluon.runtime.jit.MockTensor(np.float32)
    compiled = add.warmup(mock, mock, mock, 4, BLOCK=256, num_warps=2, grid=(1,))
    compiled._init_handles()
    assert compiled[(1, 1, 1)](x, x, x, 4, 256) is compiled
    assert device.get(x).tolist() == [2] * 4
    assert compiled.asm["ttgir"] == compiled.asm["mlir"]


def test_the_driver_describes_the_device():
    active, device = gluon.runtime.driver.active, gluon.device_info()
    properties = active.utils.get_device_properties(active.get_current_device())
    assert (properties["multiprocessor_count"], properties["max_shared_mem"]) == (
        device.multiprocessors,
        device.shared_bytes,
    )
    assert active.get_current_target() == device.target


def test_hints_for_tritons_passes_change_nothing():
    assert put[(1,)](X, 2.0, num_stages=2, matrix_instr_nonkdim=16, kpack=2) is put[(1,)](X, 2.0)


def test_repr_names_the_compiled_kernel():
    named = gluon.jit(add.fn, repr=lambda specialization: f"add_{specialization.constants['BLOCK']}")
    assert ".entry add_256(" in named.warmup(X, X, X, 4, 256, target="sm_90a").asm["ptx"]


def test_names_need_not_be_ascii(device, tmp_path):
    scope = load(tmp_path / 'größe "1".py', "@gluon.jit\ndef größe(aus, δ, type):\n\tgl.store(aus, δ + type)\n")
    assert stored(device, scope["größe"], np.int32, δ=2, type=3) == 5
    assert scope["größe"].warmup(np.int32, 2, 3, target="sm_90a").n_regs > 0


def test_importing_loads_no_heavy_library():
    program = "import sys, gluonlite; print({'numpy', 'jaxlib', 'llvmlite', 'ml_dtypes', 'torch'} & set(sys.modules))"
    assert python("-c", program).strip() == "set()"


def test_a_constexpr_may_have_any_name_and_is_given_once():
    @gluon.jit
    def kernel(out, grid: gl.constexpr, type: gl.constexpr = 20, *, keywords: gl.constexpr = 300):
        gl.store(out, grid + type + keywords)

    out = np.zeros(1, np.int32)
    for positional, named, total in [((1,), {}, 321), ((), {"grid": 2, "type": 30, "keywords": 400}, 432)]:
        kernel[(1,)](out, *positional, **named)
        assert out[0] == total
    with pytest.raises(gluon.LaunchError, match="multiple values for argument 'grid'"):
        kernel[(1,)](out, 1, grid=1)
