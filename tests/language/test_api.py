"""The names and signatures of Gluon, against the reference list that lies beside the checkout."""

import ast
import csv
import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell, hopper
from tests import oracles
from tests.language.support import trace

LAYOUT = gl.BlockedLayout([1], [32], [4], [0])
SHARED = gl.NVMMASharedLayout(128, 16)
ADDED_LATER = {
    "aggregate_replace", "allocate_mbarrier", "async_atomic_add", "async_atomic_and", "async_atomic_max",
    "async_atomic_min", "async_atomic_or", "async_atomic_xor", "async_load", "async_store", "barrier", "cluster",
    "gather", "multicta", "nbytes_per_cta", "reinterpret", "scatter",
}  # fmt: skip


def rows(*tiers):
    path = oracles.FOLDER / "api.tsv"
    table = csv.DictReader(path.read_text(encoding="utf-8").splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    return [row for row in table if row["tier"] in tiers]


def instances():
    """An instance of each class whose attributes are set on instances."""
    made = {}

    def make(pointer):
        tile = gl.zeros([128], gl.float32, LAYOUT)
        buffer = gl.allocate_shared_memory(gl.float16, [64, 64], SHARED)
        descriptor = hopper.tma.make_tensor_descriptor(
            pointer, [64, 64], [64, 1], [8, 32], gl.NVMMASharedLayout(128, 32)
        )
        for value in (tile, buffer, descriptor, hopper.warpgroup_mma_init(tile), gl.tuple([1]), pointer):
            made.setdefault(type(value), value)
            made[type(value.type)] = value.type

    trace(make)
    mma = gl.NVMMADistributedLayout([2, 0], [4, 1], [16, 8])
    others = [
        gl.float32, gl.constexpr(1), gl.static_range(1), gl.block_type(gl.int8, [2]), LAYOUT, SHARED, mma,
        gl.SliceLayout(0, mma), gl.DotOperandLayout(0, mma, 2), gl.to_linear_layout(LAYOUT, [128]),
        gl.SharedLinearLayout([[1]]), gl.SwizzledSharedLayout(1, 1, 1, [0]), hopper.mbarrier.MBarrierLayout(),
        gl.amd.AMDMFMALayout(3, [32, 32, 8], True, [2, 2]), gl.amd.warp_pipeline_stage(),
        gl.PaddedSharedLayout.with_identity_for([[32, 4]], [64], [0]),
        gluon.nvidia.hopper.TensorDescriptor.from_tensor(np.zeros((64, 64), np.float16), [64, 64], SHARED),
    ]  # fmt: skip
    return made | {type(value): value for value in others}


def find(row, examples):
    found = importlib.import_module(row["module"])
    for part in row["name"].split("."):
        if inspect.isclass(found) and not hasattr(found, part):
            found = gl.int32 if part.startswith("int_") else examples.get(found)
        found = getattr(found, part, None) if hasattr(found, part) else KeyError
    return found


def test_no_name_is_missing():
    examples = instances()
    renames = [
        row for row in rows("new") if row["name"].rpartition(".")[2] in ADDED_LATER and "im2col" not in row["name"]
    ]
    renames += [row for row in rows("new") if "amd" in row["module"]]
    wanted = rows("core", "hopper", "cdna", "tl", "later") + renames
    assert len(wanted) > 800
    assert [f"{row['module']}.{row['name']}" for row in wanted if find(row, examples) is KeyError] == []


def test_functions_take_gluons_parameters_in_gluons_order():
    examples, wrong, compared = instances(), [], 0
    for row in rows("core", "hopper", "cdna", "tl"):
        if not row["parameters"] or "__" in row["name"] or not row["module"].startswith("gluonlite.language"):
            continue
        theirs = ast.parse(f"def f{row['parameters']}: pass").body[0].args
        ours = inspect.signature(find(row, examples)).parameters
        positional = [name for name, each in ours.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        if ("." in row["name"] and "static method" not in row["note"]) or positional[:1] == ["self"]:
            positional = positional[1:]
        names = [argument.arg for argument in theirs.args]
        optional = names[len(names) - len(theirs.defaults) :] + [argument.arg for argument in theirs.kwonlyargs]
        compared += 1
        if positional[: len(names)] != names or any(
            name not in ours or ours[name].default is inspect.Parameter.empty for name in optional
        ):
            wrong.append(f"{row['name']}{row['parameters']} is ({', '.join(ours)})")
    assert compared > 400
    assert wrong == []


def test_a_later_chips_name_annotates_and_is_refused_when_called():
    @gluon.aggregate
    class Tiles:
        memory: blackwell.tensor_memory_descriptor

    assert blackwell.tma.async_load is hopper.tma.async_load
    assert not isinstance(LAYOUT, blackwell.TensorMemoryLayout)
    with pytest.raises(gluon.UnsupportedError, match="Rubin, and that target is not supported"):
        trace(lambda _: gl.nvidia.rubin.add4(1, 2))


def test_inner_import_paths():
    from gluonlite.language._core import builtin, tensor
    from gluonlite.language._layouts import BlockedLayout, DistributedLayout
    from gluonlite.language.core import _aggregate, _unwrap_if_constexpr
    from gluonlite.language.extra.cuda.libdevice import tanh
    from gluonlite.language.nvidia.blackwell.mbarrier import init
    from gluonlite.language.standard import cdiv

    assert (tensor, BlockedLayout, _aggregate, cdiv) == (gl.tensor, gl.BlockedLayout, gluon.aggregate, gl.cdiv)
    assert (tanh, init) == (gl.extra.libdevice.tanh, hopper.mbarrier.init)
    assert isinstance(LAYOUT, DistributedLayout)
    assert _unwrap_if_constexpr((gl.constexpr(1), [gl.constexpr("a")])) == (1, ["a"])

    @builtin
    def doubled(x, _semantic=None):
        return gl.add(x, x, _semantic=_semantic)

    assert trace(lambda _: doubled(gl.program_id(0))).body.ops[-1].name == "arith.addi"


def test_importing_the_language_loads_no_compiler():
    code = "import sys, gluonlite.language; print(*{'jaxlib', 'llvmlite', 'ml_dtypes', 'triton'} & set(sys.modules))"
    root = Path(gluon.__file__).parents[1]
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, cwd=root).stdout.strip() == b""
