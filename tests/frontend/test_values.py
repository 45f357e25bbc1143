"""Constexprs, calls, tuples and aggregates."""

import collections
import copy
import enum
import types

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.language.support import check, trace
from tests.support import needs

SCALE = gl.constexpr(3)
OFFSET = 10
Point = collections.namedtuple("Point", ["count", "index"])


class Mode(enum.Enum):
    PLAIN = 1
    DOUBLE = 2


def gives(device, fn, value, *expected):
    check(device, lambda x: [gl.to_tensor(y) for y in fn(x)], [np.int32(value)], [np.int32(each) for each in expected])


def test_globals_closures_and_constexpr_functions(device):
    settings = types.SimpleNamespace(mode=Mode.DOUBLE, sizes=[4, 8])

    @gluon.constexpr_function
    def largest(shape, floor=SCALE):
        return max(*shape, floor)

    @gluon.jit
    def kernel(x):
        big: gl.constexpr = largest([2] + settings.sizes)
        doubled = x * settings.mode.value if settings.mode == Mode.DOUBLE else x
        return (
            x * SCALE + OFFSET,
            doubled,
            big.value,
            gluon.next_power_of_2(big + 1),
            gluon.cdiv(x, 2),
            big.to(gl.int32),
        )

    gives(device, kernel, 5, 25, 10, 8, 16, 3, 8)
    assert largest([1]) == 3


def test_calls(device):
    @gluon.jit
    def weigh(x, *others, weight: gl.constexpr = 2, bias=None):
        for other in others:
            x += other
        return x * weight if bias is None else x * weight + bias

    @gluon.jit
    def power(x, n: gl.constexpr):
        return 1 if n == 0 else x * power(x, n - 1)

    @gluon.jit
    def apply(fn: gl.constexpr, arguments):
        return fn(*arguments, **{"weight": 10})

    @gluon.jit
    def kernel(x):
        return weigh(x), weigh(x, 1, x, bias=x), apply(weigh, (x, 2)), power(x, 4), power(x // x, 40)

    gives(device, kernel, 3, 6, 17, 50, 81, 1)


def test_run_time_division_truncates_and_constexpr_division_floors(device):
    @gluon.jit
    def kernel(x):
        assigned = -7
        return x // 2, x % 2, assigned // 2, -7 // 2, -7 % 2

    gives(device, kernel, -7, -3, -1, -3, -4, 1)


def test_named_tuples(device):
    @gluon.jit
    def kernel(out, given):
        point = Point(count=given.index, index=given.count)
        for _ in range(3):
            point = Point(point.count + 1, point[1])
        gl.store(out, point.count * 100 + point.index)

    out = device.put(np.zeros(1, np.int32))
    kernel[(1,)](out, Point(1, 20))
    assert device.get(out) == [2301]


def test_replacing_a_field_keeps_the_others(device):
    @gluon.jit
    def kernel(out, given):
        point = given._replace(count=given.count + 2)
        gl.store(out, point.count * 100 + point.index)

    out = device.put(np.zeros(1, np.int32))
    kernel[(1,)](out, Point(count=5, index=20))
    assert device.get(out) == [720]


def test_replacing_a_field_that_a_tuple_lacks_is_refused():
    @gluon.jit
    def kernel(given):
        given._replace(size=1)

    with pytest.raises(gluon.CompilationError, match="no field `size`"):
        kernel.warmup(Point(1, 20), grid=(1,))


@gluon.aggregate
class Counter:
    index: gl.tensor
    phase: gl.tensor
    size: gl.constexpr

    @gluon.constexpr_function
    def __init__(self, index, phase, size):
        self.index = index
        self.phase = phase
        self.size = gl.constexpr(size)

    @gluon.jit
    def create(size: gl.constexpr):
        return Counter(gl.to_tensor(0), gl.to_tensor(0), size)

    @gluon.must_use_result
    @gluon.jit
    def next(self):
        wraps = self.index + 1 == self.size
        return Counter(0 if wraps else self.index + 1, self.phase ^ wraps, self.size)

    @gluon.constexpr_function
    def bytes(self):
        return self.size * 8


@gluon.aggregate
class Base:
    counter: "Counter"
    step: gl.constexpr = 2

    @staticmethod
    @gluon.jit
    def name():
        return "base"

    @property
    @gluon.jit
    def position(self):
        return self.counter.index * self.step


@gluon.aggregate
class Derived(Base):
    extra: gl.tuple

    @gluon.jit
    def __getitem__(self, i):
        return self.extra[i]


def test_aggregates(device):
    @gluon.jit
    def kernel(n):
        state = Derived(Counter.create(3), extra=(n, n + 1))
        for i in range(n):
            if i != 1:
                state = gl.aggregate_replace(state, counter=state.counter.next())
        gl.static_assert(isinstance(state, Base) and state.name() == "base" and state.counter.size.value == 3)
        return state.counter.index, state.counter.phase, state.position, state[1], state.counter.bytes()

    gives(device, kernel, 6, 2, 1, 4, 7, 24)


def test_an_aggregate_of_constexprs_is_made_on_the_host_or_by_a_jit_constructor(device):
    @gluon.aggregate
    class Config:
        block: gl.constexpr
        half: gl.constexpr

        @gluon.jit
        def __init__(self, block):
            self.block = block
            self.half = block // 2

    @gluon.aggregate
    class Sizes:
        rows: gl.constexpr | gl.tensor
        others: gl.base_value = (1, 2)

    sizes = Sizes(16)

    @gluon.jit
    def kernel(x):
        return (len([0] * Config(sizes.rows).half) + x,)

    gives(device, kernel, 1, 9)


def test_types_can_be_asked_about():
    @gluon.jit
    def kernel(pointer):
        layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
        x = gl.load(pointer + gl.arange(0, 128, layout))
        gl.static_assert(pointer.dtype.element_ty is gl.float32 and pointer.dtype.is_ptr() and x.dtype.is_fp32())
        gl.static_assert(x.type == gl.distributed_type(gl.float32, [128], layout) and x.type.layout == layout)
        gl.static_assert(x.type != gl.distributed_type(gl.float32, [128], gl.AutoLayout()) and x.type.is_block())
        gl.static_assert(x.shape == [128] == x.type.get_block_shapes() and x.shape[0].value == x.numel == 128)
        gl.static_assert(x.type.nbytes == 512 and x.type.with_element_ty(gl.int8).nbytes == 128)
        gl.static_assert(isinstance(x, gl.tensor) and not isinstance(x, gl.constexpr) and isinstance(3, gl.constexpr))
        gl.static_assert((x, 3).type == gl.tuple_type([x.type, (3).type]) and isinstance(x.shape, (list, int)))
        gl.static_assert(getattr(x, "absent", 4) == 4 and hasattr(x, "dtype") and layout.type.value == layout)
        gl.store(pointer, 0)

    assert trace(kernel).body.ops[-1].name == "gl.store"
    assert gl.str_to_ty(("*ki32", "constexpr"), 4) == gl.tuple_type(
        [gl.pointer_type(gl.int32, const=True), gl.constexpr(4).type]
    )
    assert (gl.str_to_ty("*i32"), gl.str_to_ty("nvTmaDesc")) == (gl.pi32_t, gl.nv_tma_desc_type())
    assert gl.function_type([gl.int8], [gl.void]).ret_types == [gl.int8]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (x + 2, 2 - x, x * x, x / 2, 20 // x, x % 4, 2**x, x << 1, x >> 1, x & 3, 8 | x, x ^ 1, -x, ~x),
        lambda x: (x < 7, x >= 7, x == 6, x != 6, bool(x), [0, 1, 2, 3, 4, 5, 9][x], hash(x), f"{x:02d}"),
    ],
)
def test_a_wrapped_constexpr_acts_as_its_value(fn):
    assert fn(copy.deepcopy(gl.constexpr(6))) == fn(6)


def test_a_returned_number_meets_tensors_as_a_run_time_scalar_does(device):
    @gluon.jit
    def same(value):
        return value

    @gluon.jit
    def kernel(byte, half):
        size: gl.constexpr = same(4) * 2
        gl.static_assert(size == 8)
        shifted, (one, _) = byte << same(4), same((1, None))
        return shifted, byte * -size, byte + one, half * same(0.5), gl.to_tensor(same(-7) // 2), half * 0.5

    expected = [np.int32(1600), np.int32(-800), np.int32(101), np.float32(1.5), np.int32(-3), np.float16(1.5)]
    check(device, kernel, [np.int8(100), np.float16(3)], expected)


def test_a_constexpr_function_may_edit_a_copy_of_a_layout():
    original = gl.to_linear_layout(gl.BlockedLayout([4], [32], [4], [0]), [512])

    @gluon.constexpr_function
    def edited(layout, first):
        layout = copy.deepcopy(layout)
        layout.reg_bases[1] = layout.reg_bases[0].copy()
        layout.reg_bases[0][0] = first
        return layout

    @gluon.jit
    def kernel(first):
        x = gl.convert_layout(gl.arange(0, 512, original), edited(original, first))
        gl.static_assert(x.type.layout.reg_bases == [[2], [1]])

    trace(lambda _: kernel(2))
    assert original.reg_bases == [[1], [2]]
    assert {copy.deepcopy(original)} == {original}
    with pytest.raises(gluon.CompilationError, match="do not reach every element"):
        trace(lambda _: kernel(1))


@pytest.mark.parametrize(
    ("target", "expected"),
    [("sm_80", [1, 0, 0, 0, 0, 128]), ("sm_90a", [1, 1, 0, 0, 0, 128]), ("gfx950", [0, 0, 1, 0, 1, 256])],
)
def test_target_info_answers_for_the_kernel_s_target(target, expected):
    @gluon.jit
    def kernel(_):
        info = gl.target_info
        nvidia: gl.constexpr = [info.is_cuda(), info.cuda_capability_geq(8, 9)]
        amd: gl.constexpr = [info.is_hip(), info.is_hip_cdna3(), info.is_hip_cdna4()]
        gl.static_assert(nvidia + amd + [gl.extra.cuda.num_threads()] == expected)

    trace(kernel, target)
    assert gl.target_info.current_target() == gluon.device_info().target


def test_triton_s_small_helpers(device):
    needs(device, "cuda")

    @gluon.jit
    def kernel(x):
        before = gl.extra.cuda.globaltimer()
        while gl.condition(x < 300, disable_licm=True):
            x *= 2
        in_order = (gl.extra.cuda.globaltimer() >= before) & (gl.extra.cuda.smid() >= 0)
        return x.to(gl.core.get_int_dtype(8, signed=False)), in_order

    check(device, kernel, [np.int32(5)], [np.uint8(64), np.True_])


def test_the_real_time_counter_does_not_run_backwards(device):
    @gluon.jit
    def kernel(x):
        before = gl.extra.hip.memrealtime()
        return x, (before > 0) & (gl.extra.hip.memrealtime() >= before)

    check(device, kernel, [np.int32(5)], [np.int32(5), np.True_])


def test_a_builtin_of_one_s_own_may_pass_on_its_semantic(device):
    @gl.core.builtin
    def widened_sum(x, amount, _semantic=None):
        wide = x.to(gl.int64, _semantic=_semantic)
        return wide.__add__(_semantic.to_tensor(amount.value + 1), _semantic=_semantic)

    @gluon.jit
    def kernel(x):
        return widened_sum(x, 2)

    check(device, kernel, [np.int32(5)], np.int64(8))


def test_a_jit_method_may_be_a_class_method_or_a_property(device):
    @gluon.aggregate
    class Box:
        item: gl.tensor

        @classmethod
        @gluon.jit
        def after(cls, x):
            return cls(x + 1)

        @property
        @gluon.jit
        def double(self):
            return self.item * 2

    gives(device, lambda x: [Box.after(x).double, Box(x).after(x * 10).item], 3, 8, 31)


def test_an_aggregate_forwards_attributes_and_keeps_the_methods_that_it_finds(device):
    @gluon.aggregate
    class Shared:
        factor: gl.constexpr

        @gluon.jit
        def scaled(self):
            return self.amount * self.factor

    @gluon.aggregate
    class Job:
        shared: Shared
        amount: gl.tensor

        def __getattr__(self, name):
            return getattr(vars(self).get("shared"), name)

    @gluon.jit
    def kernel(x):
        return (Job(Shared(2), x).scaled(),)

    gives(device, kernel, 21, 42)
    assert Job.__triton_aggregate__
