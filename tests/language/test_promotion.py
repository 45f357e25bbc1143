"""Result types, against the answers that Triton 3.6 gave."""

import operator

import gluonlite as gluon
from gluonlite import language as gl
from tests import oracles
from tests.language.support import trace

OPERATORS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "//": operator.floordiv,
    "%": operator.mod, "&": operator.and_, "<<": operator.lshift, ">>": operator.rshift, "<": operator.lt,
}  # fmt: skip
IR_NAMES = {"fp16": "f16", "bf16": "bf16", "fp32": "f32", "fp64": "f64"}


def is_gap(row):
    """Where Triton's error is a gap in Triton, as the oracle's README says."""
    for one, other in ((row["lhs"], row["rhs"]), (row["rhs"], row["lhs"])):
        literal = isinstance(other, dict)
        if str(one).startswith("float8") and literal and other["literal"]:
            return True
        if one == "float8e4b15" and (literal or other in ("float8e4b15", "float64")):
            return True
    return False


def loses_a_sign(row):
    """Where Triton compares a literal with a tensor as unsigned, though one of them may be negative."""
    tensor, literal = sorted((row["lhs"], row["rhs"]), key=lambda operand: isinstance(operand, dict))
    if not isinstance(literal, dict) or row["compare"][0] != "ult":
        return False
    return literal["literal"] < 0 or getattr(gl, tensor).is_int_signed()


def outcome(row, symbol):
    operands = (
        x["literal"] if isinstance(x, dict) else gl.full([], 0, getattr(gl, x)) for x in (row["lhs"], row["rhs"])
    )
    try:
        return OPERATORS[symbol](*operands)
    except gluon.CompilationError:
        return None


def test_every_row_of_the_oracle():
    table, wrong = oracles.rows("promotion"), []

    def compare(_):
        for row in table:
            for symbol, want in row["result"].items():
                result = outcome(row, symbol)
                got = "error" if result is None else repr(result.dtype).removeprefix("gl.")
                if got != want and not (want == "error" and is_gap(row)):
                    wrong.append((row["lhs"], symbol, row["rhs"], got, want))
            # No chip compares in fp8, so those are compared in float32, which holds them exactly.
            if row["compare"] and not row["compare"][1].startswith("f8"):
                op = outcome(row, "<").handle.op
                if loses_a_sign(row):
                    continue  # tests/frontend/test_numbers.py has the values of these.
                name = op.operands[0].type.name
                predicate = op["predicate"].replace("gt", "lt")  # Python turns `1 < x` into `x > 1`.
                if [predicate, IR_NAMES.get(name, name.replace("int", "i"))] != row["compare"]:
                    wrong.append((row["lhs"], "<", row["rhs"], op["predicate"], name))

    trace(compare)
    assert len(table) == 756
    assert wrong == []
