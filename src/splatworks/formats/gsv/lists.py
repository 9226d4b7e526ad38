"""The entropy code of lists of whole numbers.

A number is a *token*, which is range-coded, and for large numbers some plain bits. Each list states how often its
tokens occur, so that it decodes in one call. Writing and reading go through the same calls, so the two cannot
disagree: a writer encodes the numbers that it is given, and a reader takes only their count.
"""

import struct
from typing import Any, Protocol

import constriction
import numpy as np

from splatworks.formats.reading import Damaged
from splatworks.formats.sags.entropy import TOTAL, Reader, Writer

_PLAIN = 8  # numbers below this are their own tokens; above, there are two tokens to an octave
_TOKENS = 66
_WIDTHS = np.array([0 if token < _PLAIN else (token - 4) // 2 for token in range(_TOKENS)])
_FIRSTS = np.concatenate([[0], (1 << _WIDTHS).cumsum()[:-1]])
_LENGTHS = struct.Struct("<III")
_WEIGHTS = np.array([0, *((4 + code % 4) << code // 4 for code in range(1, 128))])


class Lists(Protocol):
    def code(self, numbers: np.ndarray) -> np.ndarray:
        """The numbers (N,), as they are written or as they were read. They lie within +-2 ** 30."""


def _model(codes: np.ndarray) -> Any:
    # The library gives every symbol a frequency of one, and scales these to the rest: by exactly 1.
    sums = _WEIGHTS[codes].cumsum()
    table = (sums * (TOTAL - len(codes)) // sums[-1]).astype(np.float64)
    table[1:] -= table[:-1]
    return constriction.stream.model.Categorical(table, perfect=False)


class ListWriter:
    def __init__(self) -> None:
        self._tokens, self._tables, self._bits = Writer(), bytearray(), [np.zeros(0, np.uint8)]

    def code(self, numbers: np.ndarray) -> np.ndarray:
        numbers = numbers.astype(np.int64)
        if not len(numbers):
            return numbers
        folded = numbers << 1 ^ numbers >> 63
        tokens = np.searchsorted(_FIRSTS, folded, "right") - 1
        counts = np.bincount(tokens)
        self._tables.append(len(counts))
        if len(counts) > 1:
            codes = np.searchsorted(_WEIGHTS, 5 * counts).clip(max=len(_WEIGHTS) - 1)
            self._tables += codes.astype(np.uint8).tobytes()
            self._tokens.code(tokens.astype(np.int32), _model(codes))
        widths, rests = _WIDTHS[tokens], folded - _FIRSTS[tokens]
        self._bits += [(rests[widths > bit] >> bit & 1).astype(np.uint8) for bit in range(widths.max())]
        return numbers

    def to_bytes(self) -> bytes:
        sections = bytes(self._tables), np.packbits(np.concatenate(self._bits)).tobytes(), self._tokens.to_bytes()
        return _LENGTHS.pack(*map(len, sections)) + b"".join(sections)


class ListReader:
    def __init__(self, data: bytes) -> None:
        ends = np.cumsum([_LENGTHS.size, *_LENGTHS.unpack_from(data.ljust(_LENGTHS.size))]).tolist()
        if ends[3] > len(data) or (ends[3] - ends[2]) % 4:
            raise Damaged("its lists have impossible lengths")
        self._tables = np.frombuffer(data[ends[0] : ends[1]], np.uint8)
        self._bits = np.unpackbits(np.frombuffer(data[ends[1] : ends[2]], np.uint8))
        self._tokens = Reader(data[ends[2] : ends[3]])

    def code(self, numbers: np.ndarray) -> np.ndarray:
        if not len(numbers):
            return np.zeros(0, np.int64)
        size = int(self._tables[0]) if len(self._tables) else 0
        end = 1 + size * (size > 1)
        codes, self._tables = self._tables[1:end], self._tables[end:]
        if size == 1:
            return np.zeros(len(numbers), np.int64)
        if not (1 < size <= _TOKENS and len(codes) == size and 0 < codes.max() < len(_WEIGHTS)):
            raise Damaged("a table of frequencies is invalid")
        folded = np.empty(len(numbers), np.int64)
        self._tokens.code(folded, _model(codes))
        if size > _PLAIN:
            longer = (folded >= _PLAIN).nonzero()[0]
            folded[longer] = self._with_bits(folded[longer])
        return folded >> 1 ^ -(folded & 1)

    def _with_bits(self, tokens: np.ndarray) -> np.ndarray:
        """Plain bits come in rounds: the lowest of every number, then the next of those that have one."""
        widths, folded = _WIDTHS[tokens], _FIRSTS[tokens]
        for bit in range(widths.max(initial=0)):
            longer = (widths > bit).nonzero()[0]
            if len(longer) > len(self._bits):
                raise Damaged("its plain bits run out")
            bits, self._bits = self._bits[: len(longer)], self._bits[len(longer) :]
            folded[longer] += bits.astype(np.int64) << bit
        return folded
