"""A reader of `.sags` files that follows docs/sags-format.md and shares no code with the package."""

import struct
import zlib
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

MAGIC = bytes.fromhex("89534147530D0A1A")
TOTAL = 1 << 24
COLUMNS = 13
WEIGHTS = 5120
NEIGHBOUR_WEIGHTS = (12, 9, 7, 5, 4, 4, 3, 3, 2, 2)
WIDTHS = (3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 91, 128, 181, 256, 362)

Position = tuple[int, ...]


@dataclass
class Contents:
    header: dict[str, object]
    positions: list[Position]
    octaves: list[int]
    codes: list[list[int]]
    grid: list[list[list[int]]]
    weights: list[float]


class RangeDecoder:
    def __init__(self, data: bytes) -> None:
        self.words = (word for (word,) in struct.iter_unpack("<I", data))
        self.lower, self.range = 0, 2**64 - 1
        self.point = next(self.words, 0) << 32 | next(self.words, 0)

    def read(self, starts: list[int]) -> int:
        scale = self.range >> 24
        symbol = bisect_right(starts, (self.point - self.lower) % 2**64 // scale) - 1
        self.lower = (self.lower + scale * starts[symbol]) % 2**64
        self.range = scale * (starts[symbol + 1] - starts[symbol])
        if self.range < 2**32:
            self.lower = (self.lower << 32) % 2**64
            self.range <<= 32
            self.point = (self.point << 32) % 2**64 + next(self.words, 0)
        return symbol


class Model:
    def __init__(self, decoder: RangeDecoder, counts: list[list[int]]) -> None:
        self.decoder = decoder
        self.counts = [list(row) for row in counts]
        self.coded = 0

    def starts(self, context: int) -> list[int]:
        counts = self.counts[context]
        total, spare = sum(counts), TOTAL - len(counts)
        return [s + before * spare // total for s, before in enumerate(accumulate(counts, initial=0))]

    def read(self, contexts: list[int]) -> list[int]:
        symbols = [0] * len(contexts)
        done = 0
        while done < len(contexts):
            batch = range(done, min(done + 64 + self.coded // 4, len(contexts)))
            starts = {context: self.starts(context) for context in {contexts[i] for i in batch}}
            for i in sorted(batch, key=contexts.__getitem__):
                symbols[i] = self.decoder.read(starts[contexts[i]])
                self.counts[contexts[i]][symbols[i]] += 16
            self.coded += len(batch)
            done += len(batch)
        return symbols


def mirror(pattern: int, child: int) -> int:
    return sum((pattern >> (i ^ child) & 1) << i for i in range(8))


def touching(siblings: int) -> int:
    return sum((siblings >> bit & 1) << i for i, bit in enumerate((1, 2, 4)))


def read_positions(decoder: RangeDecoder) -> tuple[list[Position], list[int]]:
    """Return each anchor's position and level."""
    patterns = Model(decoder, [[32 * (s.bit_count() == context // 8) for s in range(256)] for context in range(72)])
    positions: list[Position] = []
    levels: list[int] = []
    nodes: list[tuple[Position, int, int]] = [((2**30, 2**30, 2**30), 0, 0)]
    level = 30
    while nodes:
        contexts = [4 * min(siblings.bit_count(), 5) + touching(siblings).bit_count() for _, _, siblings in nodes]
        symbols = Model(decoder, [[4] * 18] * 24).read(contexts)
        positions += [node[0] for node, symbol in zip(nodes, symbols, strict=True) if symbol % 2]
        levels += [level] * (len(positions) - len(levels))
        parents = [(*node, symbol // 2) for node, symbol in zip(nodes, symbols, strict=True) if symbol // 2]
        mirrored = patterns.read([8 * children + touching(siblings) for _, _, siblings, children in parents])
        nodes = []
        for (centre, s, _, _), symbol in zip(parents, mirrored, strict=True):
            pattern = mirror(symbol, s)
            for child in range(8):
                if pattern >> child & 1:
                    place = tuple(x + (2 * (child >> axis & 1) - 1) * 2 ** (level - 1) for axis, x in enumerate(centre))
                    nodes.append((place, child, mirror(pattern, child)))
        level -= 1
    return positions, levels


def neighbours(positions: list[Position], anchor: int) -> list[int]:
    x, y, z = positions[anchor]
    ranked = sorted(((a - x) ** 2 + (b - y) ** 2 + (c - z) ** 2, i) for i, (a, b, c) in enumerate(positions))
    return [i for _, i in ranked if i != anchor]


def mean(weighted: list[tuple[int, int]], values: list[int], prior: int) -> int:
    return (16 * sum(w * values[i] for w, i in weighted) + 6 * prior) // (sum(w for w, _ in weighted) + 6)


def miss_counts(width: int) -> list[int]:
    shape = [2**20 // (width**2 + 256 * miss**2) for miss in range(-63, 64)]
    total = sum(shape)
    return [1 + 256 * b // total for b in shape]


def read_values(
    decoder: RangeDecoder, positions: list[Position], levels: list[int], columns: list[tuple[int, ...]]
) -> tuple[list[int], list[list[int]]]:
    """Return each anchor's octave and codes."""
    count = len(positions)
    octave_model = Model(decoder, [[8] * 6] * (6 * 31))
    miss_model = Model(decoder, [counts for counts in map(miss_counts, WIDTHS) for _ in range(6)])
    escape_model = Model(decoder, [[1] * 256] * 2)
    octaves = [0] * count
    codes = [[0] * COLUMNS for _ in range(count)]
    fine = [[0] * count for _ in range(COLUMNS)]
    misses = [[0] * count for _ in range(COLUMNS)]
    earlier: set[int] = set()
    for remainder in (0, 4, 2, 6, 1, 5, 3, 7):
        wave = range(remainder, count, 8)
        near = {
            i: [(w, j) for w, j in zip(NEIGHBOUR_WEIGHTS, neighbours(positions, i), strict=False) if j in earlier]
            for i in wave
        }
        octaves[remainder::8] = octave_model.read([6 * levels[i] + (mean(near[i], octaves, 48) >> 4) for i in wave])
        terms = {i: [256 * levels[i], 256 * octaves[i], 256, *(mean(near[i], v, 0) for v in fine)] for i in wave}
        missed, due = dict.fromkeys(wave, 0), dict.fromkeys(wave, 0)
        for c, (middle, usual, *factors) in enumerate(columns):
            guesses, contexts = [], []
            for i in wave:
                total = sum(factor * term for factor, term in zip(factors, terms[i], strict=False))
                guess = max(-16 * 16383, min(16 * 16383, ((total >> 10) + 16 * middle) >> octaves[i]))
                expected = mean(near[i], misses[c], usual) >> octaves[i]
                size = sum(width < expected for width in WIDTHS[:-1])
                surprise = (5 * missed[i] > 4 * due[i]) + (4 * missed[i] > 5 * due[i])
                contexts.append(6 * size + 2 * surprise + (abs((guess + 8) % 16 - 8) > 3))
                guesses.append(guess)
                due[i] += expected
            found = [symbol - 63 for symbol in miss_model.read(contexts)]
            escapes = [k for k, miss in enumerate(found) if abs(miss) == 63]
            highs = escape_model.read([0] * len(escapes))
            lows = escape_model.read([1] * len(escapes))
            for k, high, low in zip(escapes, highs, lows, strict=True):
                found[k] += (256 * high + low) * (1 if found[k] > 0 else -1)
            for i, guess, miss in zip(wave, guesses, found, strict=True):
                nearest, fraction = divmod(guess + 8, 16)
                codes[i][c] = nearest + (-miss if fraction < 8 else miss)
                error = abs(16 * codes[i][c] - guess)
                fine[c][i] = (codes[i][c] << octaves[i]) - middle
                misses[c][i] = (error << octaves[i]) >> 4
                missed[i] += error
                terms[i].append(16 * fine[c][i])
        earlier.update(wave)
    return octaves, codes


def read_grid(decoder: RangeDecoder, rows: int) -> list[list[list[int]]]:
    model = Model(decoder, [[8] * 3] * 32)
    grid: list[list[list[int]]] = [[[] for _ in range(rows)] for _ in range(4)]
    cells = [(level, row) for level in range(4) for row in grid[level]]
    for feature in range(4):
        symbols = model.read([2 * (4 * level + feature) + any(row) for level, row in cells])
        for (_, row), symbol in zip(cells, symbols, strict=True):
            row.append(symbol - 1)
    return grid


def read_weights(decoder: RangeDecoder) -> list[float]:
    highs = Model(decoder, [[1] * 256]).read([0] * WEIGHTS)
    lows = Model(decoder, [[1] * 256, [64] * 256]).read([int(high > 0) for high in highs])
    return [struct.unpack("<e", bytes(pair))[0] for pair in zip(lows, highs, strict=True)]


def read(data: bytes) -> Contents:
    if struct.unpack_from("<8sIIQ", data) != (MAGIC, 1, zlib.crc32(data[24:]), len(data)):
        raise ValueError("not a whole .sags file of version 1")
    names = ("anchors", "rows", "neighbours", "midpoints", "antialiased")
    header = dict(zip(names, struct.unpack_from("<IIHHI", data, 24), strict=True))
    header["origin"] = struct.unpack_from("<3d", data, 40)
    header["center"] = struct.unpack_from("<3d", data, 64)
    header["spacing"], header["radius"], header["distance"] = struct.unpack_from("<3d", data, 88)
    header["steps"] = struct.unpack_from("<13f", data, 112)
    columns = list(struct.iter_unpack("<31i", data[164:1776]))
    decoder = RangeDecoder(data[1776:])
    positions, levels = read_positions(decoder)
    octaves, codes = read_values(decoder, positions, levels, columns)
    return Contents(header, positions, octaves, codes, read_grid(decoder, header["rows"]), read_weights(decoder))
