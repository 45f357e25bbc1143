"""The instruction models, against sources that we did not write."""

import re
import struct

import llvmlite.binding as llvm
import numpy as np
import pytest

from gluonlite.amd.codegen import TRIPLE
from gluonlite.amd.model import floating, matrix
from gluonlite.core.llvm import target_machine
from tests import oracles


def test_mfma_positions_are_those_of_amds_calculator():
    rows = oracles.rows("mfma")
    assert len(rows) == 57
    for row in rows:
        size, _, depth = row["mnk"]
        if row["matrix"] == "D":
            _, first, second = matrix.result_positions(size, is_double=row["dtype"] == "f64")
        else:
            _, outer, k = matrix.operand_positions(size, depth)
            first, second = (outer, k) if row["matrix"] == "A" else (k, outer)
        assert np.stack([first, second], axis=-1).tolist() == row["map"], (row["instr"], row["matrix"])


@pytest.mark.parametrize("segment", [0, 1, 2])
@pytest.mark.parametrize("exponent", [1023, 1078, 1500, 1967, 1968, 2046])
def test_trig_preop_is_what_llvm_folds_it_to(exponent, segment):
    call = f"call double @llvm.amdgcn.trig.preop.f64(double 0x{exponent << 52:016X}, i32 {segment})"
    module = llvm.parse_assembly(f'target triple = "{TRIPLE}" define double @f() {{ %x = {call} ret double %x }}')
    builder = llvm.create_pass_builder(target_machine(TRIPLE, "gfx942"), llvm.create_pipeline_tuning_options(2))
    builder.getModulePassManager().run(module, builder)
    (folded,) = struct.unpack(">d", int(re.search(r"ret double 0x(\w+)", str(module))[1], 16).to_bytes(8))
    assert floating._pieces(segment)[exponent] == folded
