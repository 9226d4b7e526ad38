"""A reader of `.gsv` files that follows docs/gsv-format.md and shares no code with the package."""

import struct
import zlib
from itertools import accumulate

from sags_spec_reader import RangeDecoder

WIDTHS = [0 if token < 8 else (token - 4) // 2 for token in range(66)]
STARTS = [0, *accumulate(2**width for width in WIDTHS)]


class Lists:
    def __init__(self, data):
        tables, bits, words = struct.unpack_from("<3I", data)
        self.tables = iter(data[12:][:tables])
        self.bits = (byte >> 7 - i & 1 for byte in data[12 + tables :][:bits] for i in range(8))
        self.coder = RangeDecoder(data[12 + tables + bits :][:words])

    def plain(self, length):
        if not length or (size := next(self.tables)) == 1:
            return [0] * length
        counts = [b and (4 + b % 4) << b // 4 for b in (next(self.tables) for _ in range(size))]
        starts = [s + sum(counts[:s]) * (2**24 - size) // sum(counts) for s in range(size + 1)]
        tokens = [self.coder.read(starts) for _ in range(length)]
        sums = [STARTS[token] for token in tokens]
        for k in range(max(WIDTHS)):
            sums = [u + (next(self.bits) << k if WIDTHS[t] > k else 0) for u, t in zip(sums, tokens, strict=True)]
        return [-(u + 1) // 2 if u % 2 else u // 2 for u in sums]

    def running(self, length):
        return list(accumulate(self.plain(length)))

    def members(self):
        return {place - 1 for place in accumulate(gap + 1 for gap in self.plain(*self.plain(1)))}

    def rows(self, length, width):
        columns = []
        for c in range(width):
            column = self.running(length) if c in (0, 1, 2, 11, 12, 13, 14) else self.plain(length)
            if c in (12, 13) or (c > 14 and c % 3):
                column = [a + b for a, b in zip(column, columns[-1], strict=True)]
            columns.append(column)
        return [list(row) for row in zip(*columns, strict=True)]


def cross(a, b):
    return [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]


def changed(payload, hidden, rows, parts):
    (added,), lists, count = struct.unpack_from("<I", payload), Lists(payload[4:]), len(set(parts))
    hidden, leaving = hidden | lists.members(), lists.members()
    twists = list(zip(*(lists.running(count) for _ in range(6)), strict=True))
    members = [[row for row, own in zip(rows, parts, strict=True) if own == part] for part in range(count)]
    centers = [[sum(row[i] for row in own) // len(own) for i in range(3)] for own in members]
    staying = [(parts[i], list(row)) for i, row in enumerate(rows) if i not in leaving]
    for (_, row), change in zip(staying, lists.running(len(staying)), strict=True):
        row[14] += change
    movers = [(part, row) for part, row in staying if row[14] > 0]
    for part, row in movers:
        shift, turn, p, w, v = twists[part][:3], twists[part][3:], row[:3], row[3], row[4:7]
        swing = cross(turn, [p[i] - centers[part][i] for i in range(3)])
        row[:3] = [p[i] + (1024 * shift[i] + swing[i] + 128 >> 8) for i in range(3)]
        row[3] = w + (-sum(turn[i] * v[i] for i in range(3)) + 256 >> 9)
        row[4:7] = [v[i] + (w * turn[i] + cross(turn, v)[i] + 256 >> 9) for i in range(3)]
    busy = [0] * len(movers)
    for column in range(14):
        for group in [[i for i, b in enumerate(busy) if min((b + 1) // 2, 3) == context] for context in range(4)]:
            for i, residual in zip(group, lists.plain(len(group)), strict=True):
                movers[i][1][column] += 8 * residual
                busy[i] += residual != 0
    new = zip(
        lists.running(added), ([8 * x for x in row[:14]] + row[14:] for row in lists.rows(added, 15)), strict=True
    )
    everything = sorted([*staying, *new], key=lambda pair: pair[0])
    used = sorted({part for part, _ in everything})
    return hidden, [row for _, row in everything], [used.index(part) for part, _ in everything], lists.plain(20)


def gains(rows, light):
    middle = [sorted(row[i] for row in rows)[len(rows) // 2] for i in range(3)]
    radius = max(1, sorted(max(abs(row[i] - middle[i]) for i in range(3)) for row in rows)[len(rows) // 2])
    powers = [(i, j, k) for i in range(4) for j in range(4 - i) for k in range(4 - i - j)]
    found = []
    for row in rows:
        offset = [(row[i] - middle[i]) / radius for i in range(3)]
        x, y, z = (part / (1 + sum(each * each for each in offset)) ** 0.5 for part in offset)
        found.append(max(0, 1 + sum(f * x**i * y**j * z**k for f, (i, j, k) in zip(light, powers, strict=True)) / 4096))
    return found


def read(data):
    """The rate, the model as a dictionary, and by frame number (steps, hidden, rows, parts, light)."""
    magic, version, *rate, checksum = struct.unpack_from("<8s4I", data)
    assert (magic, version, checksum) == (bytes.fromhex("894753560D0A1A0A"), 1, zlib.crc32(data[:20]))
    data, frames = data[24:], {}
    while True:
        kind, number, length, *checksums = struct.unpack_from("<5I", data)
        payload = data[20:][:length]
        assert checksums == [zlib.crc32(payload), zlib.crc32(data[:16])]
        data = data[20 + length :]
        if kind == 1:
            *origin, near, count, harmonics, cameras = struct.unpack_from("<4dI2H", payload)
            model = {"origin": origin, "near": near, "steps": struct.unpack_from("<5f", payload, 40)}
            model["rows"] = Lists(payload[60 + 48 * cameras :]).rows(count, 12 + 3 * harmonics)
        elif kind == 2:
            frames[number] = struct.unpack_from("<5f", payload), *changed(payload[20:], set(), [], [])
        elif kind == 3:
            frames[number] = frames[number - 1][0], *changed(payload, *frames[number - 1][1:4])
        else:
            return rate, model, frames
