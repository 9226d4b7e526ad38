"""Kernels that give every tile its list of splats, nearest first.

A *chunk* is a run of groups that one work item handles. Every (splat, tile) pair has a *slot*, numbered splat by
splat, so the backward pass can write one gradient to each slot and add them up later in a fixed order. That needs no
atomic operations, and makes results independent of the number of threads. An *entry* is depth << 32 | slot.
"""

from numba.extending import register_jitable

from splatworks.kernels.cpu.lanes import LANES, leading_zeros
from splatworks.kernels.cpu.memory import (
    Bytes,
    Floats,
    Ints,
    Longs,
    counts_to_offsets,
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
RADIX_BITS = 9
DIGITS = 1 << RADIX_BITS
RANKS = 32  # a tile's count is below 2 ** 31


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


def tally(row: int, counts: Ints, chunks: int, columns: int, rows: int, tile_starts: Longs) -> None:
    """For a row of tiles, turn each chunk's counts into its offsets within the tiles, and leave the tiles' totals."""
    totals = shifted(tile_starts, row * columns)
    for x in range(columns):
        totals[x] = 0
    for chunk in range(chunks):
        own = shifted(counts, (chunk * (rows + 1) + row) * (columns + 1))
        for x in range(columns):
            own[x], totals[x] = totals[x], totals[x] + own[x]


@register_jitable
def _accumulate(counts: Ints | Longs, length: int) -> None:
    """Turn counts into offsets, and put the total after them."""
    total = 0
    for i in range(length):
        counts[i], total = total, total + counts[i]
    counts[length] = total


@register_jitable
def _rank(count: int) -> int:
    """0 for the longest lists, and one more for every halving."""
    return leading_zeros(count + 1) - (64 - RANKS)


def plan(_: int, tiles: int, tile_starts: Longs, tile_order: Ints, group_slots: Longs, groups: int) -> None:
    """The only serial part: put long lists first, so that no thread starts one late, and turn counts into offsets."""
    offsets = scratch_ints(RANKS + 1)
    for rank in range(RANKS + 1):
        offsets[rank] = 0
    for tile in range(tiles):
        offsets[_rank(tile_starts[tile])] += 1
    _accumulate(offsets, RANKS)
    for tile in range(tiles):
        rank = _rank(tile_starts[tile])
        tile_order[offsets[rank]], offsets[rank] = tile, offsets[rank] + 1
    _accumulate(tile_starts, tiles)
    _accumulate(group_slots, groups)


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


@register_jitable
def _insertion_sort(entries: Longs, count: int, moves: int) -> bool:
    """Whether it finished. It gives up after about this many `moves`."""
    for i in range(1, count):
        entry, j = entries[i], i
        if entries[i - 1] > entry:
            while j > 0 and entries[j - 1] > entry:
                entries[j] = entries[j - 1]
                j -= 1
            entries[j], moves = entry, moves - (i - j)
            if moves < 0:
                return False
    return True


@register_jitable
def _radix_sort(entries: Longs, spare: Longs, count: int, offsets: Ints, nearest: int, shift: int) -> None:
    """Order by two digits of entry - nearest, from bit `shift` up, and keep the order of those that are equal there."""
    for digit in range(2 * DIGITS):
        offsets[digit] = 0
    for i in range(count):
        key = (entries[i] - nearest) >> shift
        offsets[key & DIGITS - 1] += 1
        offsets[DIGITS + (key >> RADIX_BITS & DIGITS - 1)] += 1
    low = high = 0
    for vector in range(DIGITS // LANES):
        low = counts_to_offsets(offsets, vector * LANES, low)
        high = counts_to_offsets(offsets, DIGITS + vector * LANES, high)
    for _ in range(2):
        for i in range(count):
            entry = entries[i]
            digit = (entry - nearest) >> shift & DIGITS - 1
            position = offsets[digit]
            spare[position], offsets[digit] = entry, position + 1
        entries, spare, offsets, shift = spare, entries, shifted(offsets, DIGITS), shift + RADIX_BITS


def sort(item: int, tile_order: Ints, tile_starts: Longs, all_entries: Longs, all_spare: Longs) -> None:
    """Order one tile's entries by depth, and equal depths by splat.

    The two leading digits of the depths leave little for an insertion sort to do. If it is too much, all four are used.
    """
    offsets, tile = scratch_ints(2 * DIGITS), tile_order[item]
    count = tile_starts[tile + 1] - tile_starts[tile]
    entries, spare = shifted(all_entries, tile_starts[tile]), shifted(all_spare, tile_starts[tile])
    if count <= SHORT_LIST:
        _insertion_sort(entries, count, count * count)
        return
    nearest = farthest = entries[0]
    for i in range(count):
        nearest, farthest = min(nearest, entries[i]), max(farthest, entries[i])
    nearest, shift = nearest & ~SLOT_MASK, 32
    while (farthest - nearest) >> shift >= DIGITS * DIGITS:
        shift += 1
    _radix_sort(entries, spare, count, offsets, nearest, shift)
    if not _insertion_sort(entries, count, 4 * count):
        for shift in range(32, 64, 2 * RADIX_BITS):
            _radix_sort(entries, spare, count, offsets, nearest, shift)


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
