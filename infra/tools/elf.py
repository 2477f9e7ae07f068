"""Takes debugging data and symbols out of a program, for either of Lambda's architectures.

`strip` knows only its own machine's programs, and refuses conda-forge's sops, whose section table is damaged.
"""

from __future__ import annotations

import struct
from pathlib import Path
from typing import NamedTuple

MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
# From e_phoff to the header's end.
TABLES, TABLES_AT = struct.Struct("<QQIHHHHHH"), 32
SEGMENT, SECTION = struct.Struct("<IIQQQQQQ"), struct.Struct("<IIQQQQIIQQ")
PT_LOAD, SHF_ALLOC = 1, 2
# Lambda's name for each value of e_machine.
ARCHITECTURES, MACHINE_AT = {62: "x86_64", 183: "arm64"}, 18


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical_address: int
    size: int
    size_in_memory: int
    alignment: int


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def architecture_of(path: Path) -> str | None:
    """A script, or any other file that is not ELF, has none."""
    with path.open("rb") as file:
        header = file.read(MACHINE_AT + 2)
    if not header.startswith(MAGIC):
        return None
    return ARCHITECTURES.get(int.from_bytes(header[MACHINE_AT:], "little"), "another processor")


def stripped(program: bytes) -> bytes:
    """Every byte that is loaded keeps its address, so the program runs as it did."""
    if not program.startswith(MAGIC):
        return program
    segments_at, sections_at, *unchanged, section_count, names = TABLES.unpack_from(program, TABLES_AT)
    segment_count = unchanged[3]
    if section_count == 0:
        return program
    segments = [Segment(*SEGMENT.unpack_from(program, segments_at + n * SEGMENT.size)) for n in range(segment_count)]
    sections = [Section(*SECTION.unpack_from(program, sections_at + n * SECTION.size)) for n in range(section_count)]
    loaded = [segment for segment in segments if segment.kind == PT_LOAD]
    page = max(segment.alignment for segment in loaded)
    parts = [(0, segments_at + segment_count * SEGMENT.size), (sections[names].offset, sections[names].size)]

    result, end, cuts = bytearray(), 0, []
    for start, size in sorted(parts + [(segment.offset, segment.size) for segment in loaded]):
        # Whole pages, since a segment's offset must agree with its address within one.
        cut = max(start - end, 0) // page * page
        cuts.append((end, cut))
        result += program[end + cut : start + size]
        end = max(end, start + size)

    def moved(offset: int) -> int:
        return offset - sum(min(max(offset - start, 0), cut) for start, cut in cuts)

    for n, segment in enumerate(segments):
        SEGMENT.pack_into(result, segments_at + n * SEGMENT.size, *segment._replace(offset=moved(segment.offset)))
    # The table stays, so that readelf can still say which glibc the program needs.
    result += bytes(-len(result) % 8)
    TABLES.pack_into(result, TABLES_AT, segments_at, len(result), *unchanged, section_count, names)
    for n, section in enumerate(sections):
        kept = n == names or (n > 0 and section.flags & SHF_ALLOC)
        result += SECTION.pack(*section._replace(offset=moved(section.offset))) if kept else bytes(SECTION.size)
    return bytes(result)
