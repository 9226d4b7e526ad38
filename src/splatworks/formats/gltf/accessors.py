"""The arrays of a glTF document: packed or interleaved, quantised or sparse."""

import base64
from pathlib import Path
from urllib.parse import unquote

import numpy as np

from splatworks.formats.gltf.document import COMPONENTS, SHAPES, Document, item
from splatworks.formats.reading import Damaged, file_beside


class Accessors:
    """`own` is where the file itself holds a buffer. Each file is read once, when it is first needed."""

    def __init__(self, path: Path, document: Document, own: range) -> None:
        self._path, self._document, self._own = path, document, own
        self._loaded: dict[Path | str | None, np.ndarray] = {}

    def stored_bytes(self) -> int:
        """Of the document and the buffers that have been read."""
        return self._path.stat().st_size + sum(len(data) for key, data in self._loaded.items() if isinstance(key, Path))

    def load(self, index: int) -> None:
        if (view := item(self._document.accessors, index, "accessor").buffer_view) is not None:
            self._buffer(item(self._document.buffer_views, view, "buffer view").buffer)

    def count(self, index: int) -> int:
        return item(self._document.accessors, index, "accessor").count

    def read(self, index: int, width: int) -> np.ndarray:
        """(count, width): float32 if normalised, or else of the stored type."""
        accessor = item(self._document.accessors, index, "accessor")
        if accessor.type != SHAPES[width]:
            raise Damaged(f"accessor {index} is a {accessor.type[:20]}, not a {SHAPES[width]}")
        array = self._view(accessor.buffer_view, accessor.byte_offset, accessor.component_type, accessor.count, width)
        if (sparse := accessor.sparse) is not None:
            where, what = sparse.indices, sparse.values
            rows = self._view(where.buffer_view, where.byte_offset, where.component_type, sparse.count, 1)
            array, rows = array.copy(), checked_rows(rows, len(array))
            array[rows] = self._view(what.buffer_view, what.byte_offset, accessor.component_type, sparse.count, width)
        if accessor.normalized and array.dtype.kind in "iu":
            return np.maximum(array.astype(np.float32) / np.float32(np.iinfo(array.dtype).max), -1)
        return array

    def _view(self, index: int | None, offset: int, component: int, count: int, width: int) -> np.ndarray:
        if component not in COMPONENTS:
            raise Damaged(f"it has numbers of the unknown type {component}")
        dtype = np.dtype(COMPONENTS[component])
        if index is None or not count:
            return np.broadcast_to(np.zeros(1, dtype), (count, width))
        view = item(self._document.buffer_views, index, "buffer view")
        data = self._buffer(view.buffer)[view.byte_offset :][: view.byte_length]
        stride = view.byte_stride or width * dtype.itemsize
        if stride < width * dtype.itemsize or offset + (count - 1) * stride + width * dtype.itemsize > len(data):
            raise Damaged(f"buffer view {index} is too short for its accessor")
        return np.ndarray((count, width), dtype, data, offset, (stride, dtype.itemsize))

    def _buffer(self, index: int) -> np.ndarray:
        key: Path | str | None = item(self._document.buffers, index, "buffer").uri
        if isinstance(key, str) and not key.startswith("data:"):
            key = file_beside(self._path, unquote(key, errors="surrogateescape")).resolve()
        if key not in self._loaded:
            if key is None:
                self._loaded[key] = np.fromfile(self._path, np.uint8, len(self._own), offset=self._own.start)
            else:
                self._loaded[key] = np.fromfile(key, np.uint8) if isinstance(key, Path) else _decoded(key)
        return self._loaded[key]


def checked_rows(indices: np.ndarray, count: int) -> np.ndarray:
    """(N,) from an accessor's (N, 1)."""
    if indices.dtype.kind != "u" or (len(indices) and indices.max() >= count):
        raise Damaged("it has indices that are out of range")
    return indices[:, 0]


def _decoded(uri: str) -> np.ndarray:
    try:
        return np.frombuffer(base64.b64decode(uri.partition(";base64,")[2]), np.uint8)
    except ValueError:
        raise Damaged("a buffer inside it is not valid base64") from None
