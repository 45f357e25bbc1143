"""Our register layouts, descriptors and addresses are those that Triton 3.6 was recorded to give."""

import re

import pytest

import gluonlite as gluon
from gluonlite.language.nvidia import blackwell as bw
from tests import oracles
from tests.nvidia.blackwell import swept
from tests.nvidia.blackwell.emitted import instructions

ROWS = oracles.rows("tcgen05")
ADDRESS, LEADING, STRIDE, BASE_OFFSET = 0x3FFF, 0x3FFF << 16, 0x3FFF << 32, 7 << 49


def without_repeats(registers, *threads):
    return [[basis for basis in registers if any(basis)], *threads]


def test_register_layouts():
    """The two differ only for `32x32b_splitn`.

    We answer for tiles that Triton refuses. For a pair's 64 rows, it gives a layout whose warps leave their quarters.
    """
    agreed = 0
    for row in oracles.rows("tmem_registers"):
        _, _, layout, _, variant, _ = row["arguments"]
        is_split = variant == "32x32b_splitn"
        is_folded = getattr(layout, "two_ctas", False) and layout.block[0] == 64
        if (is_split and is_folded) or (row["bases"] == "error" and not is_split):
            with pytest.raises(gluon.LayoutError):
                bw.get_tmem_reg_layout(*row["arguments"])
        elif row["bases"] != "error":
            own = bw.get_tmem_reg_layout(*row["arguments"])
            bases = own.reg_bases, own.lane_bases, own.warp_bases, own.block_bases
            assert without_repeats(*bases) == without_repeats(*row["bases"]), row
            agreed += 1
    assert agreed > 450


def used_fields(descriptor, is_transposed, outer_bytes, rows):
    """Clears the fields of a shared descriptor that the PTX ISA's canonical layouts do not read for such a matrix."""
    swizzle = {0: 0, 2: 128, 4: 64, 6: 32}[descriptor >> 61]
    if not swizzle:
        return (
            descriptor & ~BASE_OFFSET & ~(STRIDE * (rows <= 8)) & ~(LEADING * (outer_bytes <= 16 and not is_transposed))
        )
    if is_transposed:
        return descriptor & ~(LEADING * (outer_bytes <= swizzle))
    return descriptor & ~LEADING & ~(STRIDE * (rows <= 8))


def comparable_products(found, row):
    """Each buffer may lie anywhere, so addresses count from those of the first instruction."""
    name, *first = found[0]
    size, pair, a_in_tmem = row["arguments"][0][0].itemsize, "cta_group::2" in name, row["arguments"][-1]
    for name, *numbers in found:
        numbers = [x if i in (3, len(first) - 1) else x - (y & ADDRESS) for i, (x, y) in enumerate(zip(numbers, first))]
        instruction = numbers[3] = numbers[3] % 2**32
        extents = (instruction >> 24 & 31) * 16 >> pair, (instruction >> 17 & 63) * 8 >> pair
        for operand in range(a_in_tmem, 2):
            is_transposed = instruction >> 15 + operand & 1
            along = extents[operand] * size if is_transposed else 32
            numbers[1 + operand] = used_fields(numbers[1 + operand], is_transposed, along, extents[operand])
        yield name, *map(hex, numbers)


def comparable_copies(found, row):
    for name, address, descriptor in sorted(found):
        yield name, address, hex(used_fields(descriptor, False, 32 if "256b" in name else 16, 32))


def comparable_transfers(found, row):
    """The same cells may go in fewer, longer instructions, so each repeat of a shape is listed by itself."""
    repeats = []
    for name, address, *split in found:
        count, bits = int(re.search(r"\bx(\d+)", name)[1]), int(re.search(r"\dx(\d+)b", name)[1])
        columns = bits // 32 << ("pack" in name)
        repeats += [(re.sub(r"\.x\d+", "", name), address + index * columns, *split) for index in range(count)]
    return sorted(repeats)


def tuples(value):
    return tuple(map(tuples, value)) if isinstance(value, list) else value


@pytest.mark.parametrize(
    "number", [pytest.param(number, marks=[pytest.mark.long] * bool(number % 24)) for number in range(len(ROWS))]
)
def test_instructions(number, request):
    row = ROWS[number]
    compiled = getattr(swept, row["kernel"]).warmup(*tuples(row["arguments"]), **row["options"], grid=(1,))
    comparable = {"product": comparable_products, "copy": comparable_copies, "transfer": comparable_transfers}
    own, theirs = (
        list(comparable[row["kernel"]](found, row))
        for found in (instructions(compiled.asm["llir"], row["thread"]), row["instructions"])
    )
    assert theirs and own == theirs
    if request.config.getoption("--long"):
        assert row["spills"] or not compiled.n_spills
