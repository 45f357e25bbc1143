"""Random nests of branches, loops and exits must give what Python gives for the same source."""

import random
import runpy

import numpy as np
import pytest

from tests.frontend.test_control_flow import PAIRS, run_on_pairs


def statements(rng, depth, in_loop=False, may_return=True):
    """Returns the lines of a random body. It keeps its numbers small and positive, so that C and Python agree."""

    def condition():
        simple = [f"{rng.choice('abxi')} % {rng.randint(2, 3)} == {rng.randint(0, 1)}" for _ in range(2)]
        return rng.choice([simple[0], " and ".join(simple), " or ".join(simple)])

    def body(*state):
        return ["    " + line for line in statements(rng, depth - 1, *state)]

    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["assign", "exit"] + ["if", "if", "for", "unrolled", "while"] * (depth > 0))
        exits = ["break", "continue"] * in_loop + ["return x * 8 + i"] * may_return
        if kind == "assign" or (kind == "exit" and not exits):
            lines.append(f"{rng.choice('xxb')} = (x * 3 + {rng.choice('abi')} + 1) % 101")
            continue
        if kind == "exit":
            lines += [f"if {condition()}:", "    x += 1", f"    {rng.choice(exits)}"]
            continue
        if kind == "if":
            lines += [f"if {condition()}:", *body(in_loop, may_return)]
        elif kind == "for":
            lines += [f"for i in range({rng.choice(['a % 4', 'b % 4, 0, -1', '1, 6, 1 + a'])}):", *body(True, False)]
        elif kind == "unrolled":
            lines += ["for i in (1, 2):", *body(True, may_return)]
        else:
            lines += [f"n{depth} = b % 3", f"while n{depth}:", f"    n{depth} -= 1", *body(True, False)]
        if rng.random() < 0.4:
            lines += ["else:", *body(in_loop, may_return)]
    return lines + [rng.choice(exits)] * (rng.random() < 0.15) if exits else lines


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(6, 150))])
def test_as_in_python(device, tmp_path, seed):
    lines = ["x, i = 1, 0", *statements(random.Random(seed), 3), "return x * 8 + i + 1000 * b"]
    source = "import gluonlite\n@gluonlite.jit\ndef function(a, b):\n" + "".join(f"    {line}\n" for line in lines)
    (tmp_path / "program.py").write_text(source)
    function = runpy.run_path(str(tmp_path / "program.py"))["function"]
    pairs = PAIRS[seed % 3 :: 3]
    out = device.put(np.zeros(len(pairs), np.int64))
    run_on_pairs[(len(pairs),)](function, device.put(np.array(pairs, np.int32)), out, num_warps=1)
    assert device.get(out).tolist() == [function.fn(a, b) for a, b in pairs], source
