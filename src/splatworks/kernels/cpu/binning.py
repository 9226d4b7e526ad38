"""Kernels that give every tile its list of splats, nearest first.

A *chunk* is a run of groups that one work item handles. Every (splat, tile) pair has a *slot*, numbered splat by
splat, so the backward pass can write one gradient to each slot and add them up later in a fixed order. That needs no
atomic operations, and makes results independent of the number of threads. An *entry* is depth << 32 | slot.
"""

from numba.extending import register_jitable

from splatworks.kernels.cpu.lanes import LANES
from splatworks.kernels.cpu.memory import (
    Bytes,
    Floats,
    Ints,
    Longs,
    load,
    scratch,
    scratch_ints,
    shifted,
    store,
    transpose,
)
from splatworks.kernels.cpu.tiling import BOTTOM, BOX_FIELDS, DEPTH_BITS, LEFT, RIGHT, TOP
from splatworks.kernels.layout import GROUP, SCREEN_FIELDS

SLOT_MASK = 0xFFFFFFFF
SHORT_LIST = 24  # up to here, insertion beats a radix sort
RADIX_BITS = 8


@register_jitable
def count_box(corners: Ints, boxes: Ints, at: int, columns: int) -> int:
    """Mark a box in a grid of differences, (rows + 1, columns + 1), and return its number of tiles."""
    left, right = boxes[at + LEFT * GROUP], boxes[at + RIGHT * GROUP]
    top, bottom = boxes[at + TOP * GROUP], boxes[at + BOTTOM * GROUP]
    corners[top * (columns + 1) + left] += 1
    corners[top * (columns + 1) + right] -= 1
    corners[bottom * (columns + 1) + left] -= 1
    corners[bottom * (columns + 1) + right] += 1
    return (right - left) * (bottom - top)


@register_jitable
def sum_corners(corners: Ints, columns: int, rows: int) -> None:
    """Turn the grid of differences into the number of boxes over each tile."""
    for y in range(rows):
        running = 0
        for x in range(columns):
            at = y * (columns + 1) + x
            running += corners[at]
            corners[at] = running + (corners[at - columns - 1] if y else 0)


def plan(
    _: int, counts: Ints, chunks: int, columns: int, rows: int, tile_starts: Longs, group_slots: Longs, groups: int
) -> None:
    """Turn counts into offsets: of tiles, of each chunk within each tile, and of each group's slots."""
    total = 0
    for y in range(rows):
        for x in range(columns):
            tile_starts[y * columns + x] = total
            in_tile = 0
            for chunk in range(chunks):
                at = (chunk * (rows + 1) + y) * (columns + 1) + x
                counts[at], in_tile = in_tile, in_tile + counts[at]
            total += in_tile
    tile_starts[rows * columns] = total
    total = 0
    for group in range(groups):
        group_slots[group], total = total, total + group_slots[group]
    group_slots[groups] = total


def fill(
    chunk: int,
    chunk_groups: int,
    groups: int,
    boxes: Ints,
    counts: Ints,
    columns: int,
    rows: int,
    tile_starts: Longs,
    group_slots: Longs,
    entries: Longs,
    owners: Ints,
    touched: Bytes,
) -> None:
    cursors = shifted(counts, chunk * (rows + 1) * (columns + 1))
    for group in range(chunk * chunk_groups, min((chunk + 1) * chunk_groups, groups)):
        slot = group_slots[group]
        if slot == group_slots[group + 1]:
            continue
        for lane in range(GROUP):
            box = shifted(boxes, group * BOX_FIELDS * GROUP + lane)
            left, right, y, depth = box[LEFT * GROUP], box[RIGHT * GROUP], box[TOP * GROUP], box[DEPTH_BITS * GROUP]
            end = slot + (right - left) * (box[BOTTOM * GROUP] - y)
            x = left + 0
            while slot < end:  # one flat loop is mispredicted less than two nested ones
                cursor = y * (columns + 1) + x
                entries[tile_starts[cursor - y] + cursors[cursor]] = depth << 32 | slot
                cursors[cursor] += 1
                owners[slot], touched[slot] = group * GROUP + lane, 0
                wraps = x + 1 == right
                x, y, slot = x + 1 - wraps * (right - left), y + wraps, slot + 1


def sort(tile: int, tile_starts: Longs, all_entries: Longs, all_spare: Longs) -> None:
    """Order one tile's entries by depth, and equal depths by splat."""
    offsets = scratch_ints(1 << RADIX_BITS)
    count = tile_starts[tile + 1] - tile_starts[tile]
    entries, spare = shifted(all_entries, tile_starts[tile]), shifted(all_spare, tile_starts[tile])
    if count <= SHORT_LIST:
        for i in range(1, count):
            entry, j = entries[i], i
            while j > 0 and entries[j - 1] > entry:
                entries[j] = entries[j - 1]
                j -= 1
            entries[j] = entry
        return
    nearest = farthest = entries[0]
    for i in range(count):
        nearest, farthest = min(nearest, entries[i]), max(farthest, entries[i])
    nearest &= ~SLOT_MASK
    source, target, shift = entries, spare, 32
    while shift < 64 and (farthest - nearest) >> shift:
        for digit in range(1 << RADIX_BITS):
            offsets[digit] = 0
        for i in range(count):
            offsets[(source[i] - nearest) >> shift & (1 << RADIX_BITS) - 1] += 1
        total = 0
        for digit in range(1 << RADIX_BITS):
            offsets[digit], total = total, total + offsets[digit]
        for i in range(count):
            entry = source[i]
            digit = (entry - nearest) >> shift & (1 << RADIX_BITS) - 1
            position = offsets[digit]
            target[position], offsets[digit] = entry, position + 1
        source, target, shift = target, source, shift + RADIX_BITS
    if (shift - 32) // RADIX_BITS % 2:
        for i in range(count):
            entries[i] = spare[i]


def collect(
    chunk: int,
    chunk_groups: int,
    groups: int,
    group_slots: Longs,
    owners: Ints,
    touched: Bytes,
    slot_gradients: Floats,
    table: Floats,
) -> None:
    """Add up each splat's slots into a table of screen gradients."""
    sums = scratch((GROUP + 1) * SCREEN_FIELDS)
    for group in range(chunk * chunk_groups, min((chunk + 1) * chunk_groups, groups)):
        for i in range((GROUP + 1) * SCREEN_FIELDS // LANES):
            store(sums, i * LANES, 0.0)
        for slot in range(group_slots[group], group_slots[group + 1]):
            # Slots that nothing wrote send slot 0 to a spare row, which is cheaper than a branch.
            used = touched[slot]
            row = (GROUP + used * (owners[slot] % GROUP - GROUP)) * SCREEN_FIELDS
            for part in range(SCREEN_FIELDS // LANES):
                i = part * LANES
                store(sums, row + i, load(sums, row + i) + load(slot_gradients, used * slot * SCREEN_FIELDS + i))
        transpose(shifted(table, group * SCREEN_FIELDS * GROUP), sums)
