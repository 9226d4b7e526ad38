"""Range coding with adaptive tables of whole numbers.

Writing and reading go through the same calls, so the two cannot disagree: a call takes an array of symbols, which a
writer encodes and a reader fills.
"""

from typing import Any, Protocol

import constriction
import numpy as np

from splatworks.formats.reading import Damaged

TOTAL = 2**24  # what the frequencies of a table add up to
INCREMENT = 16
FIRST_BATCH = 64


class Stream(Protocol):
    def code(self, symbols: np.ndarray, model: Any) -> None: ...


class Writer:
    def __init__(self) -> None:
        self._encoder = constriction.stream.queue.RangeEncoder()

    def code(self, symbols: np.ndarray, model: Any) -> None:
        self._encoder.encode(symbols, model)

    def to_bytes(self) -> bytes:
        return self._encoder.get_compressed().astype("<u4").tobytes()


class Reader:
    def __init__(self, data: bytes) -> None:
        self._decoder = constriction.stream.queue.RangeDecoder(np.frombuffer(data, "<u4").astype(np.uint32))

    def code(self, symbols: np.ndarray, model: Any) -> None:
        try:
            symbols[:] = self._decoder.decode(model, len(symbols))
        except AssertionError:  # how the library reports a word that no encoder writes
            raise Damaged("its coded data is invalid") from None


class Adaptive:
    """Symbols whose odds depend on a context, and follow what has been coded. `counts` is (contexts, symbols)."""

    def __init__(self, stream: Stream, counts: np.ndarray) -> None:
        self._stream, self._counts, self._coded = stream, counts.astype(np.int64), 0

    def code(self, symbols: np.ndarray, contexts: np.ndarray) -> np.ndarray:
        """The symbols, as they are written or as they were read."""
        symbols, first = symbols.astype(np.int32), 0
        while first < len(symbols):
            batch = slice(first, first + FIRST_BATCH + self._coded // 4)
            self._code_batch(symbols[batch], contexts[batch].astype(np.uint16))
            first, self._coded = batch.stop, self._coded + len(symbols[batch])
        return symbols

    def _code_batch(self, symbols: np.ndarray, contexts: np.ndarray) -> None:
        order, sizes = contexts.argsort(kind="stable"), np.bincount(contexts)
        used, width = sizes.nonzero()[0], self._counts.shape[1]
        # The library gives every symbol a frequency of one, and scales these to the rest: by exactly 1.
        counts, spare = self._counts[used], TOTAL - width
        bounds = counts.cumsum(1) * spare // counts.sum(1, keepdims=True)
        tables, grouped = np.diff(bounds, prepend=0).astype(np.float64), symbols[order]
        for table, end, size in zip(tables, sizes.cumsum()[used].tolist(), sizes[used].tolist(), strict=True):
            self._stream.code(grouped[end - size : end], constriction.stream.model.Categorical(table, perfect=False))
        symbols[order] = grouped
        seen = np.bincount(contexts.astype(np.int64) * width + symbols, minlength=self._counts.size)
        self._counts += INCREMENT * seen.reshape(-1, width)


def code_bytes(stream: Stream, data: np.ndarray) -> np.ndarray:
    """Pairs of bytes (N, 2), low and high, such as 16-bit numbers. The low one is often zero when the high one is."""
    high = Adaptive(stream, np.ones((1, 256))).code(data[:, 1], np.zeros(len(data)))
    low = Adaptive(stream, np.array([[1], [64]]).repeat(256, 1)).code(data[:, 0], high > 0)
    return np.column_stack([low, high]).astype(np.uint8)
