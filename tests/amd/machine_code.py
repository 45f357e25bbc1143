"""Runs AMDGCN assembly text, so that tests can see what LLVM's back end made of a kernel with no card.

It has the integer instructions, those of float32 that a division uses, branches, and global and buffer accesses. Their
meanings are from the CDNA3 and CDNA4 ISA guides. Lanes never meet, and anything unknown raises an error.
"""

import functools
import operator
import re
import struct

import numpy as np

LANES = 64
ARGUMENTS_ADDRESS = 1 << 32
_FIELDS = {"BYTE_0": (0, 8), "BYTE_1": (8, 8), "BYTE_2": (16, 8), "BYTE_3": (24, 8)}
_FIELDS |= {"WORD_0": (0, 16), "WORD_1": (16, 16), "DWORD": (0, 32)}
_SIZES = {"byte": 1, "short": 2, "dword": 4, **{f"dwordx{count}": 4 * count for count in (2, 3, 4, 8, 16)}}
_TESTS = {"eq": operator.eq, "ne": operator.ne, "neq": operator.ne, "lg": lambda a, b: a < b or a > b}
_TESTS |= {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}


def field(value, low, bits, signed=False):
    value = value >> low & (1 << bits) - 1
    return value - (value >> bits - 1 << bits) if signed and bits else value


def decode(raw, type):
    """The number that a register holds, for a type such as `i16`."""
    if type[0] == "f":
        return np.array(field(raw, 0, int(type[1:])), f"u{int(type[1:]) // 8}").view(f"f{int(type[1:]) // 8}").item()
    return field(raw, 0, int(type[1:]), type[0] == "i")


def encode(value, type):
    if type[0] == "f":
        return np.array(value, f"f{int(type[1:]) // 8}").view(f"u{int(type[1:]) // 8}").item()
    if isinstance(value, float):  # A conversion saturates.
        low = -(2**31) * (type[0] == "i")
        value = 0 if value != value else int(min(max(value, low), low + 2**32 - 1))
    return field(value, 0, int(type[1:]))


def permute(high, low, selectors):
    both, result = high << 32 | low, 0
    for place in range(0, 32, 8):
        choice = field(selectors, place, 8)
        sign = 255 * field(both, 16 * (choice - 8) + 15, 1) if 8 <= choice < 12 else 255 * (choice > 12)
        result |= (field(both, 8 * choice, 8) if choice < 8 else sign) << place
    return result


def truth_table(table, a, b, c):
    rows = (row for row in range(8) if table >> row & 1)
    return sum((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) & 0xFFFFFFFF for row in rows)


def dot(a, b, c, type):
    bits = int(type[1:])
    return c + sum(decode(a >> low, type) * decode(b >> low, type) for low in range(0, 32, bits))


@functools.cache
def registers_of(operand, lane):
    """The keys of an operand's registers, lowest first. A constant has none."""
    if span := re.fullmatch(r"([sv])\[(\d+):(\d+)\]", operand):
        names = [f"{span[1]}{number}" for number in range(int(span[2]), int(span[3]) + 1)]
    else:
        names = [f"{operand}_lo", f"{operand}_hi"] if operand in ("vcc", "exec") else [operand] * (operand[0] in "sve")
    return [(name, lane) if re.fullmatch(r"v\d+", name) else name for name in names]


@functools.cache
def constant(operand, type):
    if "." in operand:
        return encode(float(operand), "f64" if type.endswith("64") else "f16" if type == "f16" else "f32")
    return 0 if operand == "off" else int(operand, 0)


@functools.cache
def operations(bits):
    """What each instruction computes from decoded operands of this width."""
    last = bits - 1

    def leading_zeros(a):
        """Of a signed operand, it counts the copies of the sign."""
        return bits - max(a, ~a).bit_length() if a not in (0, -1) else -1

    return {
        "mov": lambda a: a, "cvt": lambda a: a, "sext": lambda a: a, "not": operator.inv, "abs": abs,
        "add": operator.add, "sub": operator.sub, "subrev": lambda a, b: b - a, "add3": lambda a, b, c: a + b + c,
        "mul": operator.mul, "mul_lo": operator.mul, "mul_hi": lambda a, b: a * b >> 32,
        "mad": lambda a, b, c: a * b + c, "mad_legacy": lambda a, b, c: a * b + c, "fma": lambda a, b, c: a * b + c,
        "fmac": lambda a, b, c: a * b + c, "fmamk": lambda a, b, c: a * b + c, "fmaak": lambda a, b, c: a * b + c,
        "and": operator.and_, "or": operator.or_, "xor": operator.xor, "xnor": lambda a, b: ~(a ^ b),
        "andn2": lambda a, b: a & ~b, "orn2": lambda a, b: a | ~b, "nand": lambda a, b: ~(a & b),
        "nor": lambda a, b: ~(a | b), "or3": lambda a, b, c: a | b | c, "and_or": lambda a, b, c: a & b | c,
        "xad": lambda a, b, c: (a ^ b) + c, "bfi": lambda a, b, c: a & b | ~a & c, "perm": permute,
        "lshl": lambda a, b: a << (b & last), "lshr": lambda a, b: a >> (b & last),
        "ashr": lambda a, b: a >> (b & last), "ffbh": leading_zeros, "flbit": leading_zeros,
        "lshlrev": lambda b, a: a << (b & last), "lshrrev": lambda b, a: a >> (b & last),
        "ashrrev": lambda b, a: a >> (b & last), "lshl_add": lambda a, b, c: (a << (b & last)) + c,
        "add_lshl": lambda a, b, c: a + b << (c & last), "lshl_or": lambda a, b, c: a << (b & last) | c,
        **{f"lshl{count}_add": lambda a, b, count=count: (a << count) + b for count in (1, 2, 3, 4)},
        "alignbit": lambda a, b, c: (a << 32 | b) >> (c & 31),
        "alignbyte": lambda a, b, c: (a << 32 | b) >> 8 * (c & 3),
        "bfm": lambda a, b: (1 << (a & last)) - 1 << (b & last), "sad": lambda a, b, c: abs(a - b) + c,
        "absdiff": lambda a, b: abs(decode(a - b, "i32")),
        "bfrev": lambda a: int(f"{a:032b}"[::-1], 2), "brev": lambda a: int(f"{a:0{bits}b}"[::-1], 2),
        "min": min, "max": max, "min3": min, "max3": max, "med3": lambda *three: sorted(three)[1],
        "pack_ll": lambda a, b: a & 0xFFFF | b << 16, "pack_lh": lambda a, b: a & 0xFFFF | b >> 16 << 16,
        "pack_hh": lambda a, b: a >> 16 | b >> 16 << 16,
        "rcp": lambda a: np.float64(1) / a, "rcp_iflag": lambda a: np.float64(1) / a, "trunc": np.trunc,
    }  # fmt: skip


class Wave:
    """The registers of one wave, and the memory that it shares with the others: a dict from address to byte."""

    def __init__(self, text, memory, first_thread, program_id):
        body = text[: text.index(".Lfunc_end0")]
        self.lines = [line.partition(";")[0].strip() for line in body.splitlines()]
        self.lines = [line for line in self.lines if re.match(r"(s|v|global|buffer|ds|scratch|flat)_|\.LBB", line)]
        self.memory, self.scc, self.next = memory, 0, 0
        self.registers = {"exec_lo": 2**32 - 1, "exec_hi": 2**32 - 1}
        self.registers |= {("v0", lane): first_thread + lane for lane in range(LANES)}
        user = int(re.search(r"user_sgpr_count (\d+)", text)[1])
        before = 2 * len(re.findall(r"user_sgpr_(?:dispatch|queue)_ptr 1", text))
        self.write(f"s[{before}:{before + 1}]", ARGUMENTS_ADDRESS)
        self.write(f"s{user}", program_id)

    def read(self, operand, lane=0, type="u32"):
        names = registers_of(operand, lane)
        # A register that nothing has written holds something that would spoil a result.
        words = [self.registers.get(name, 0xDEADBEEF) << 32 * index for index, name in enumerate(names)]
        return sum(words) if names else constant(operand, type)

    def write(self, operand, value, lane=0):
        for index, name in enumerate(registers_of(operand, lane)):
            self.registers[name] = value >> 32 * index & 0xFFFFFFFF

    @property
    def active(self):
        mask = self.read("exec")
        return [lane for lane in range(LANES) if mask >> lane & 1]

    @np.errstate(all="ignore")
    def run(self):
        while (line := self.lines[self.next]) != "s_endpgm":
            self.next += 1
            name, _, rest = line.partition(" ")
            options = dict(re.findall(r"(\w+):(\[[\d,]+\]|[\w-]+)(?= |$)", rest))
            rest = re.sub(r" \w+:(\[[\d,]+\]|[\w-]+)(?= |$)", "", rest)
            operands, *flags = [rest.replace(", ", ",").split(" ")[0].split(","), *rest.replace(", ", ",").split()[1:]]
            options |= dict.fromkeys(flags)
            if "_load_" in name or "_store_" in name:
                self.access(name, operands, options)
            elif name.startswith("v_"):
                self.vector(re.sub(r"_(e32|e64|sdwa)$", "", name[2:]), operands, options)
            elif not name.startswith(("s_waitcnt", "s_nop", ".LBB")):
                self.scalar(name.removeprefix("s_"), operands)

    def access(self, name, operands, options):
        space, action, kind, *half = name.split("_")
        size, offset = _SIZES[re.sub("^[us](?=byte|short)", "", kind)], int(options.get("offset", "0"), 0)
        if (space, action) == ("global", "store"):
            operands = [operands[1], operands[0], operands[2]]
        data, *places = operands
        for lane in [0] if space == "s" else self.active:
            parts = [self.read(place, lane) for place in places]
            address, inside = sum(parts) + offset, True
            if space == "buffer":
                within = field(parts[0] + offset, 0, 32)
                address, inside = within + field(parts[1], 0, 48) + parts[2], within < field(parts[1], 64, 32)
            addresses = [field(address + index, 0, 64) for index in range(size * inside)]
            if action == "store":
                value = self.read(data, lane) >> 16 * bool(half)
                assert all(address in self.memory for address in addresses), "a store is outside the arrays"
                self.memory.update({address: field(value, 8 * i, 8) for i, address in enumerate(addresses)})
            else:
                assert not half, name
                value = sum(self.memory[address] << 8 * i for i, address in enumerate(addresses))
                self.write(data, field(value, 0, 8 * size, kind in ("sbyte", "sshort")), lane)

    def scalar(self, name, operands):
        if "branch" in name:
            tested = {"scc": self.scc, "vcc": self.read("vcc"), "exec": self.read("exec")}
            test = re.fullmatch(r"cbranch_(scc|vcc|exec)(\w+)", name)
            if not test or bool(tested[test[1]]) == (test[2] in ("1", "nz")):
                self.next = self.lines.index(f"{operands[0]}:")
            return
        stem, type = re.fullmatch(r"(.*?)(?:_[biu]\d+)??_([biu]\d+)(?:_b16)?", name).groups()
        if re.fullmatch(r"(mov|add|mul|cmp)k(_..)?", stem):  # The last operand is 16 bits of the instruction.
            stem, constant = stem.replace("k", "", 1), str(field(int(operands[1], 0), 0, 16, type[0] == "i"))
            operands = [operands[0]] * (1 + (stem in ("add", "mul"))) + [constant]
        type = "b32" if stem.startswith("pack") else type
        is_test, bits = "cmp" in stem, int(type[1:])
        values = [decode(self.read(operand, 0, type), type) for operand in operands[not is_test :]]
        if stem.startswith("bitcmp"):
            self.scc = field(values[0], values[1] % bits, 1) == int(stem[-1])
            return
        if is_test:
            self.scc = _TESTS[stem[4:]](*values)
            return
        if stem.endswith("saveexec"):
            result = self.read("exec")
            self.write("exec", operations(64)[stem.partition("_")[0]](values[0], result))
            self.scc = self.read("exec") != 0
        elif stem == "cselect":
            result = values[0] if self.scc else values[1]
        elif stem.startswith("bitset"):
            result = self.read(operands[0]) & ~(1 << values[0] % bits) | int(stem[-1]) << values[0] % bits
        elif stem in ("add", "addc", "sub", "subb"):
            result = values[0] + (values[1] + self.scc * (len(stem) == 4)) * (1 if stem[0] == "a" else -1)
            self.scc = result != decode(result, type)
        else:
            if stem == "bfe":
                result = field(values[0], values[1] % bits, field(values[1], 16, 7), type[0] == "i")
            else:
                result = operations(bits)[stem](*values)
            if stem in ("min", "max"):
                self.scc = result == values[0] != values[1]
            elif not stem.startswith(("mov", "mul", "sext", "pack", "brev", "bfm")):
                self.scc = field(result, 0, bits) != 0
        self.write(operands[0], result)

    def source(self, operand, lane, type, selection="DWORD"):
        negated = operand.startswith("-") and not operand[1].isdigit()
        raw = self.read(operand[negated:].removeprefix("sext").strip("(|)"), lane, type)
        raw = raw if selection == "DWORD" else field(raw, *_FIELDS[selection], "sext" in operand)
        value = abs(decode(raw, type)) if "|" in operand else decode(raw, type)
        return -value if negated else value

    def vector(self, name, operands, options):
        if name == "readfirstlane_b32":
            self.write(operands[0], self.read(operands[1], (self.active or [0])[0]))
            return
        name = re.sub(r"ubyte(\d)", lambda byte: options.update(src0_sel=f"BYTE_{byte[1]}") or "u32", name)
        stem, types = re.fullmatch(r"(.*?)((?:_[biuf]\d+)+)", name).groups()
        result_type, type = types.split("_")[1], types.split("_")[-1]
        has_carry = stem.endswith("_co") or (stem, result_type[1:]) == ("mad", "64")
        sources = operands[1 + has_carry :] + operands[:1] * (stem in ("fmac", "dot4c", "dot2c"))
        source_types = [result_type if stem.startswith("dot") else type] * 2 + [result_type]
        results, flags = {}, 0
        for lane in self.active:
            if stem.startswith("pk_"):
                results[lane] = self.packed(stem[3:], type, sources, lane, options)
                continue
            values = [
                self.source(operand, lane, source_type, options.get(f"src{index}_sel", "DWORD"))
                for index, (operand, source_type) in enumerate(zip(sources, source_types))
            ]
            if stem == "cndmask" or stem.startswith(("addc", "subb")):
                values[2] = self.read(sources[2]) >> lane & 1
            results[lane] = value = self.compute(stem, type, values, options)
            flags |= (
                bool(value if stem.startswith("cmp") else has_carry and value != decode(value, result_type)) << lane
            )
        if has_carry or stem.startswith("cmp"):
            self.write(operands[has_carry], flags)
        for lane, value in {} if stem.startswith("cmp") else results.items():
            word = value if stem.startswith("pk_") else encode(self.clamped(value, result_type, options), result_type)
            self.write(operands[0], self.placed(word, self.read(operands[0], lane), stem, result_type, options), lane)

    def compute(self, stem, type, values, options):
        if stem.startswith("cmp"):
            return _TESTS[stem[4:]](*values)
        if stem == "cndmask":
            return values[values[2]]
        if stem == "bitop3":
            return truth_table(int(options.get("bitop3", "0"), 0), *values)
        if stem == "bfe":
            return field(values[0], values[1] & 31, values[2] & 31, type[0] == "i")
        if stem.startswith("dot"):
            return dot(*values, type)
        if stem.endswith("_co"):
            a, b, carry = [*values, 0][:3]
            return a + b + carry if stem[0] == "a" else b - a - carry if "rev" in stem else a - b - carry
        return operations(int(type[1:]))[stem](*values)

    def packed(self, stem, type, sources, lane, options):
        word = 0
        if stem == "mov":
            halves = options.get("op_sel", "[0,0]")[1::2]
            low, high = (field(self.read(x, lane), 32 * int(half), 32) for x, half in zip(sources, halves))
            return high << 32 | low
        for half, (option, default) in enumerate([("op_sel", "[0,0,0]"), ("op_sel_hi", "[1,1,1]")]):
            halves = options.get(option, default)[1::2]
            values = [self.source(operand, lane, type, f"WORD_{which}") for operand, which in zip(sources, halves)]
            word |= encode(self.clamped(operations(16)[stem](*values), type, options), type) << 16 * half
        return word

    def clamped(self, value, type, options):
        low = -(1 << int(type[1:]) - 1) * (type[0] == "i")
        return min(max(value, low), low + (1 << int(type[1:])) - 1) if "clamp" in options else value

    def placed(self, word, before, stem, type, options):
        """A 16-bit result clears the register's upper half, except those of the three-operand forms new in GFX9."""
        assert stem.startswith("pk_") or "op_sel" not in options
        keeps = type.endswith("16") and stem in ("mad", "min3", "max3", "med3")
        low, bits = _FIELDS["WORD_0" if keeps else options.get("dst_sel", "DWORD")]
        if keeps or options.get("dst_unused") == "UNUSED_PRESERVE":
            return field(word, 0, bits) << low | before & ~((1 << bits) - 1 << low)
        return word if bits == 32 else field(word, 0, bits, options["dst_unused"] == "UNUSED_SEXT") << low


def execute(text, arrays, scalars=(), programs=1, waves=1):
    """Runs a kernel whose parameters are some arrays and then some int32s, and changes the arrays in place."""
    addresses = [(index + 2) << 32 for index in range(len(arrays))]
    arguments = struct.pack(f"<{len(arrays)}Q{len(scalars)}i64x", *addresses, *scalars)
    memory = dict(enumerate(arguments, ARGUMENTS_ADDRESS))
    for address, array in zip(addresses, arrays):
        memory |= dict(enumerate(array.tobytes(), address))
    for program_id in range(programs):
        for wave in range(waves):
            Wave(text, memory, wave * LANES, program_id).run()
    for address, array in zip(addresses, arrays):
        array.view(np.uint8)[:] = [memory[address + index] for index in range(array.nbytes)]
