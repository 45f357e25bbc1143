"""Models tensor maps, which hold what TMA knows about a tensor in global memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from gluonlite.core.dtypes import dtype
from gluonlite.core.errors import KernelFault, UnsupportedError
from gluonlite.simulator.arguments import ByValue
from gluonlite.simulator.values import U8, U16, U32, named_dtype

CHUNK = 16
"""TMA and wgmma move shared memory, and swizzle it, in pieces of this many bytes."""

# The card's 128 bytes are opaque, so the model has an encoding of its own. The fields and their values are those of
# `tensormap.replace`.
_FORMATS = {
    "global_address": "u8",
    "global_stride": "5u8",
    **dict.fromkeys(("global_dim", "box_dim", "element_stride"), "5u4"),
    **dict.fromkeys(("rank", "elemtype", "interleave_layout", "swizzle_mode", "fill_mode", "im2col"), "u1"),
    **dict.fromkeys(("lower_corner", "upper_corner"), "3i2"),
}
FIELDS = np.dtype({"names": list(_FORMATS), "formats": list(_FORMATS.values()), "itemsize": 128})
ELEMENTS = (
    "uint8",
    "uint16",
    "uint32",
    "int32",
    "uint64",
    "int64",
    "float16",
    "float32",
    "float32",
    "float64",
    "bfloat16",
    "float32",
)
_TF32 = 11
"""This is the `elemtype` of float32 that a load rounds to tf32."""
_PADDED_FP4 = 14
"""This is the `elemtype` of 4-bit elements, of which a load puts 16 in the first half of each chunk."""
SWIZZLE_BYTES = (0, 32, 64, 128)


@dataclass(frozen=True, eq=False)
class HostTensorMap(ByValue):
    """This is a tensor map made on the host. As in `cuTensorMapEncodeTiled`, the innermost dimension comes first."""

    element: dtype
    extents: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    """There is one of these for every dimension but the innermost."""
    box: tuple[int, ...]
    swizzle_bytes: int = 0
    fill_nan: bool = False
    rounds_to_tf32: bool = False
    traversal: tuple[tuple[int, ...], ...] | None = None
    """In im2col mode these are the two corners and the element strides, and `box` is (channels, pixels)."""
    padded_fp4: bool = False
    """If this is set, the innermost extent of the tensor and of the box count 4-bit elements, as coordinates do."""

    def pack(self, address: int) -> bytes:
        fields = np.zeros((), FIELDS)
        rank = len(self.extents)
        name = self.element.array_name
        fields["global_address"] = address
        fields["global_stride"][: rank - 1] = self.strides_bytes
        fields["global_dim"][:rank] = self.extents
        fields["box_dim"][:rank] = (*self.box, 1, 1, 1)[:rank]
        fields["element_stride"] = 1
        fields["rank"] = rank - 1
        fields["elemtype"] = ELEMENTS.index(name if name in ELEMENTS else f"uint{8 * self.element.itemsize}")
        fields["swizzle_mode"] = SWIZZLE_BYTES.index(self.swizzle_bytes)
        fields["fill_mode"] = self.fill_nan
        if self.rounds_to_tf32:
            fields["elemtype"] = _TF32
        if self.padded_fp4:
            fields["elemtype"] = _PADDED_FP4
        if self.traversal:
            fields["im2col"] = True
            for field, numbers in zip(("lower_corner", "upper_corner", "element_stride"), self.traversal):
                fields[field][: len(numbers)] = numbers
        return fields.tobytes()


def swizzled(addresses: np.ndarray, swizzle_bytes: int, first_line: int = 0) -> np.ndarray:
    """Returns where shared memory holds these chunks: a chunk's place in its row is XORed with its line's number.

    A line is 128 bytes. The first chunks of four lines go to four different places in them, and so to different banks:

    >>> (swizzled(np.arange(0, 512, 128), swizzle_bytes=128) % 128 // CHUNK).tolist()
    [0, 1, 2, 3]
    """
    if not swizzle_bytes:
        return addresses
    line = (addresses >> 7) - first_line
    return addresses ^ line % (swizzle_bytes // CHUNK) * CHUNK


@dataclass(frozen=True)
class Transfer:
    """This is the global side of one copy, cut into units of `width` bytes in the order that shared memory has them."""

    chunks: int
    addresses: np.ndarray
    """These are the addresses of the units that lie inside the tensor."""
    width: int = CHUNK
    inside: np.ndarray | None = None
    """This says which units those are, and is None if they all do."""
    element: np.dtype = U8
    alignment: int = CHUNK
    swizzle_bytes: int = 0
    fill: int = 0
    """These 16 bits repeat outside the tensor."""
    ragged: bool = False
    """This says whether the tensor's rows end inside one of the chunks."""
    base: int | None = None
    """This is the address at which the tensor starts."""
    rounds_to_tf32: bool = False
    chunk_bytes: int = CHUNK
    """A load fills this much of each chunk."""

    def shared_addresses(self, start: int) -> np.ndarray:
        """Returns the address in shared memory of each chunk."""
        _require_multiple(start, self.alignment, "its address in shared memory", "pad or realign the buffer's stages")
        return swizzled(start + CHUNK * np.arange(self.chunks), self.swizzle_bytes)

    def filled(self, units: np.ndarray) -> np.ndarray:
        """Returns the chunks, given the units inside the tensor."""
        if self.rounds_to_tf32:
            units = _nearest_tf32(np.ascontiguousarray(units).view(U32)).view(U8)
        if self.inside is not None:
            whole = np.full(self.chunks * self.chunk_bytes // 2, self.fill, U16).view(U8).reshape(-1, self.width)
            whole[self.inside], units = units, whole
        return units.reshape(-1, self.chunk_bytes)


def _nearest_tf32(bits: np.ndarray) -> np.ndarray:
    """Rounds away the low 13 bits of each float32, with ties to even. A NaN stays one."""
    rounded = bits + 0xFFF + (bits >> 13 & 1) & 0xFFFFE000
    return np.where(bits & 0x7FFFFFFF > 0x7F800000, U32.type(0x7FFFE000), rounded)


def _require_multiple(size_bytes: float, alignment: int, what: str, fix: str) -> None:
    if size_bytes % alignment:
        raise KernelFault(
            "misaligned",
            f"TMA needs {what} to be a multiple of {alignment} bytes",
            cause=f"it is {size_bytes % alignment:g} bytes past one",
            fix=fix,
        )


def run_of_bytes(address: int, size_bytes: int) -> Transfer:
    """Returns the transfer of a plain bulk copy."""
    _require_multiple(size_bytes, CHUNK, "a bulk copy's size", "copy whole 16-byte pieces")
    return Transfer(size_bytes // CHUNK, address + np.arange(0, size_bytes, CHUNK))


@lru_cache(maxsize=64)
def _unpack(packed: bytes, rank: int, im2col: bool = False) -> tuple[np.void, np.dtype, int]:
    fields = np.frombuffer(packed, FIELDS)[0]
    if fields["rank"] + 1 != rank or not fields["box_dim"][:rank].all() or fields["elemtype"] >= len(ELEMENTS):
        raise KernelFault("uninitialized", f"this is no descriptor of rank {rank}", fix="make the descriptor first")
    if fields["im2col"] != im2col:
        modes = ("tiled", "im2col")
        summary = f"a copy in {modes[im2col]} mode has a descriptor for {modes[not im2col]} mode"
        raise KernelFault("uninitialized", summary, fix="pass the other kind of descriptor")
    element, swizzle_bytes = named_dtype(ELEMENTS[fields["elemtype"]]), SWIZZLE_BYTES[fields["swizzle_mode"]]
    row_bytes = int(fields["box_dim"][0]) * element.itemsize
    _require_multiple(row_bytes, CHUNK, "a box's innermost extent", "widen the block")
    if (
        fields["interleave_layout"]
        or ((fields["element_stride"][:rank] != 1).any() and not im2col)
        or swizzle_bytes not in (0, row_bytes)
    ):
        what = "interleaving, element strides, or a box whose rows are not as wide as its swizzle"
        raise UnsupportedError(f"the simulator has no model of a tensor map with {what}")
    return fields, element, swizzle_bytes


def box(packed: bytes, coordinates: tuple[int, ...], stores: bool) -> Transfer:
    """Returns the box of the `packed` tensor map that starts at `coordinates`, innermost first."""
    if packed[FIELDS.fields["elemtype"][1]] == _PADDED_FP4:  # type: ignore[index]
        return _padded_box(packed, coordinates, stores)
    rank = len(coordinates)
    fields, element, swizzle_bytes = _unpack(packed, rank)
    size, extents, shape = element.itemsize, fields["global_dim"][:rank].tolist(), fields["box_dim"][:rank].tolist()
    fix = f"make the innermost coordinate, now {coordinates[0]}, a multiple of {CHUNK // size} elements"
    _require_multiple(coordinates[0] * size, CHUNK, "the innermost offset", fix)
    if stores and min(coordinates) < 0:
        cause, fix = f"it starts at {list(coordinates[::-1])}", "only loads may start before the tensor"
        raise KernelFault("out-of-bounds", "a TMA store cannot have a negative coordinate", cause=cause, fix=fix)
    ragged = coordinates[0] + shape[0] > extents[0] and extents[0] * size % CHUNK
    # A load is clipped to the element. A store, as measured on the card, only to the chunk.
    width = size if ragged and not stores else CHUNK
    addresses, inside = np.array(int(fields["global_address"])), np.array(True)
    for axis, stride in enumerate([size, *fields["global_stride"][: rank - 1].tolist()]):
        indices = coordinates[axis] + np.arange(0, shape[axis], 1 if axis else width // size)
        addresses = np.add.outer(indices * stride, addresses)
        inside = np.logical_and.outer((indices >= 0) & (indices < extents[axis]), inside)
    return _transfer(fields, element, swizzle_bytes, addresses, inside, width, bool(ragged))


def _padded_box(packed: bytes, coordinates: tuple[int, ...], stores: bool) -> Transfer:
    """Returns a box of 4-bit elements. It is the box of their bytes, with each 8 of those in a chunk of their own."""
    fields = np.frombuffer(packed, FIELDS).copy()[0]
    swizzle_bytes, strides = SWIZZLE_BYTES[fields["swizzle_mode"]], fields["global_stride"][: len(coordinates) - 1]
    if stores or fields["box_dim"][0] != 128 or swizzle_bytes not in (0, 128) or fields["fill_mode"]:
        fix = "only load it, in boxes whose rows have 64 bytes, with a swizzle of 128 bytes or none, and zero padding"
        raise KernelFault("invalid-instruction", "TMA cannot make this copy of padded fp4", fix=fix)
    for size_bytes, alignment, what in (
        (coordinates[0] / 2, 64, "innermost offset"),
        (int(fields["global_dim"][0]) / 2, 64, "innermost extent"),
        # The card wants the same of the base, but NumPy aligns an array only to 16 bytes.
        *((int(stride), 32, "stride") for stride in strides),
    ):
        _require_multiple(size_bytes, alignment, f"the {what} of padded fp4", "pad or realign the tensor")
    fields["elemtype"] = fields["swizzle_mode"] = 0
    fields["global_dim"][0] //= 2
    fields["box_dim"][0] //= 2
    whole, half = box(fields.tobytes(), (coordinates[0] // 2, *coordinates[1:]), stores), CHUNK // 2
    return replace(
        whole,
        chunks=2 * whole.chunks,
        addresses=np.add.outer(whole.addresses, [0, half]).ravel(),
        width=half,
        inside=None if whole.inside is None else whole.inside.repeat(2),
        swizzle_bytes=swizzle_bytes,
        chunk_bytes=half,
    )


def _transfer(
    fields: np.void,
    element: np.dtype,
    swizzle_bytes: int,
    addresses: np.ndarray,
    inside: np.ndarray,
    width: int,
    ragged: bool = False,
) -> Transfer:
    """`addresses` and `inside` have an entry for each unit of `width` bytes that the copy covers."""
    chosen = None if inside.all() else inside.ravel()
    return Transfer(
        chunks=inside.size * width // CHUNK,
        addresses=addresses.ravel() if chosen is None else addresses[inside],
        width=width,
        inside=chosen,
        element=element,
        alignment=128,
        swizzle_bytes=swizzle_bytes,
        fill=0x7FF7 if fields["fill_mode"] else 0,
        ragged=ragged,
        base=int(fields["global_address"]),
        rounds_to_tf32=fields["elemtype"] == _TF32,
    )


def _visited(fields: np.void, start: Sequence[int]) -> np.ndarray:
    """Returns the spatial coordinates and the image of each pixel that a load visits from `start`, innermost first.

    The innermost coordinate takes a step each time. One that leaves the bounding box goes back to the lower corner, and
    the next one takes a step.
    """
    spatial = len(start) - 1
    lowest, steps = fields["lower_corner"][:spatial].tolist(), fields["element_stride"][1:].tolist()
    ends = (fields["global_dim"][1 : spatial + 1] + fields["upper_corner"][:spatial].astype(int)).tolist()
    if not all(low <= at < end for low, at, end in zip(lowest, start, ends)):
        raise KernelFault(
            "out-of-bounds",
            "an im2col load must start inside its descriptor's box of pixels",
            cause=f"it starts at {list(start[-2::-1])}, and the box runs from {lowest[::-1]} to below {ends[::-1]}",
            fix="pass where the filter's first tap lies, `output * stride - padding`, and the tap in `offsets`",
        )
    at, pixels = list(start), []
    for _ in range(fields["box_dim"][1]):
        pixels.append(tuple(at))
        for dim in range(spatial + 1):
            at[dim] += steps[dim]
            if dim == spatial or at[dim] < ends[dim]:
                break
            at[dim] = lowest[dim]
    return np.array(pixels)


def pixels(packed: bytes, coordinates: Sequence[int], offsets: Sequence[int]) -> Transfer:
    """Returns what a load in im2col mode reads (PTX ISA, "im2col mode"). Both sequences start at the innermost."""
    rank = len(coordinates)
    fields, element, swizzle_bytes = _unpack(packed, rank, im2col=True)
    size, (channels, *extents) = element.itemsize, fields["global_dim"][:rank].tolist()
    fix = f"make the first channel, now {coordinates[0]}, a multiple of {CHUNK // size}"
    _require_multiple(coordinates[0] * size, CHUNK, "the innermost offset", fix)
    limit = 1 << {3: 16, 4: 8, 5: 5}[rank]
    if max(offsets) >= limit:
        summary = f"an im2col load cannot have the offsets {list(offsets[::-1])}"
        raise KernelFault("out-of-bounds", summary, fix=f"keep each from 0 to {limit - 1}")
    read = _visited(fields, coordinates[1:]) + [*offsets, 0]
    width = size if channels * size % CHUNK else CHUNK
    columns = coordinates[0] + np.arange(0, fields["box_dim"][0], width // size, dtype=int)
    rows = int(fields["global_address"]) + read @ fields["global_stride"][: rank - 1].astype(int)
    inside = np.logical_and.outer(((read >= 0) & (read < extents)).all(axis=1), (columns >= 0) & (columns < channels))
    return _transfer(fields, element, swizzle_bytes, np.add.outer(rows, columns * size), inside, width)
