"""Damaged kernels and layouts: each compiles or raises `gluon.Error`, and so does simulating it.

`--long --hypothesis-profile=long` makes 5,000 of them, in one process.
"""

import ast
import copy
import random
from collections import Counter

import pytest
from hypothesis import settings

import gluonlite as gluon
from gluonlite import backends, simulator
from tests.simulator.variants import SAMPLES, load

NUMBERS = [0, 1, 2, 3, 4, 8, 16, 24, 32, 48, 64, 128, 256, 1024, -1, -8, 2**20, 2**31, 2**64]
ODDITIES = ["None", "True", "0.5", "float('nan')", "'text'", "[]", "()", "[[0]]", "(1, 2)", "{}", "gl", "gl.float16"]
ODDITIES += [
    "gl.program_id(0)",
    "gl.AutoLayout()",
    "gl.NVMMASharedLayout(32, 16)",
    "gl.SwizzledSharedLayout(2, 2, 2, [0, 1])",
]
DTYPES = ["int1", "int8", "uint16", "int32", "int64", "float8e4nv", "float16", "bfloat16", "float32", "float64"]
OPERATORS = [ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.LShift, ast.BitAnd, ast.Pow, ast.MatMult]


def _changed_expression(node, others, draw):
    if isinstance(node, ast.Constant) and draw.random() < 0.8:
        return ast.Constant(draw.choice(NUMBERS))
    if isinstance(node, ast.Attribute) and draw.random() < 0.7:
        names = DTYPES if node.attr in DTYPES else [other.attr for other in others if isinstance(other, ast.Attribute)]
        return ast.Attribute(node.value, draw.choice(names), ast.Load())
    if isinstance(node, ast.BinOp) and draw.random() < 0.7:
        return ast.BinOp(node.left, draw.choice(OPERATORS)(), node.right)
    if draw.random() < 0.3:
        return ast.parse(draw.choice(ODDITIES), mode="eval").body
    alike = [other for other in others if type(other) is type(node)]
    return copy.deepcopy(draw.choice(alike if draw.random() < 0.7 else others))


def _damage(function, draw):
    """Replaces an expression, or drops, repeats or moves a statement, an argument or an item."""
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    read = [node for node in nodes if isinstance(node, ast.expr) and not isinstance(getattr(node, "ctx", 0), ast.Store)]
    if read and draw.random() < 0.7:
        node = draw.choice(read)
        changed = copy.copy(_changed_expression(node, read, draw))
        node.__class__, node.__dict__ = type(changed), vars(changed)
        return
    lists = [getattr(node, field, None) for node in (function, *nodes) for field in ("body", "args", "elts")]
    items = draw.choice([items for items in lists if isinstance(items, list) and items])
    item = items.pop(draw.randrange(len(items)))
    for _ in range(draw.randrange(3)):
        items.insert(draw.randint(0, len(items)), copy.deepcopy(item))


def damaged(seed):
    """The source of a sample with one to three faults in its jit functions. It is still Python."""
    draw = random.Random(seed)
    while True:
        tree = ast.parse(SAMPLES[draw.choice(sorted(SAMPLES))])
        kernels = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.decorator_list]
        for _ in range(draw.choice([1, 1, 2, 3])):
            if (function := draw.choice(kernels)).body:
                _damage(function, draw)
        try:
            compile(source := ast.unparse(tree), "damaged", "exec")
        except SyntaxError:
            continue
        return source


def outcome(source):
    """What became of it. A kernel that gets past the compiler also goes through LLVM, which aborts on bad input."""
    programs, real = [], simulator.run
    with pytest.MonkeyPatch.context() as patch, simulator.configure(loop_limit=200):
        patch.setattr(simulator, "run", lambda program, *rest: programs.append(program) or real(program, *rest))
        try:
            load("damaged", source).run()
            result = "ran"
        except gluon.Error as error:
            assert getattr(error, "kind", None) != "compiler-bug", str(error)
            result = "faulted" if isinstance(error, gluon.KernelFault) else "refused"
    for program in programs:
        assert ".entry" in backends.find_target(program.target)[0].compiler.emit(program)
    return result


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("share", [1, pytest.param(5, marks=pytest.mark.long)])
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_no_damaged_kernel_aborts_hangs_or_leaks_an_exception(share):
    outcomes = Counter()
    for seed in range(int(share * settings().max_examples)):
        source = damaged(seed)
        try:
            outcomes[outcome(source)] += 1
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source}")
            raise
    print(dict(outcomes))
    assert outcomes["ran"] and outcomes["refused"] and (outcomes["faulted"] or share == 1)
