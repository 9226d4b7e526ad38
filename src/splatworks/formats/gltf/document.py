"""The parts of a glTF document that lead to splats."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from splatworks.formats.reading import Damaged

EXTENSION = "KHR_gaussian_splatting"
ROTATION, SCALE, OPACITY = (f"{EXTENSION}:{name}" for name in ("ROTATION", "SCALE", "OPACITY"))
HARMONICS = [f"{EXTENSION}:SH_DEGREE_{d}_COEF_{n}" for d in range(5) for n in range(2 * d + 1)]
SRGB, LINEAR = "srgb_rec709_display", "lin_rec709_display"
COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
SHAPES = {1: "SCALAR", 3: "VEC3", 4: "VEC4"}
# y is up and the front is +z. It is its own inverse.
GLTF_FROM_WORLD = np.diag([-1.0, -1, 1, 1])

Whole = Annotated[int, Meta(ge=0, le=2**53)]


class Item(Struct, rename="camel", kw_only=True):
    extensions: dict[str, Any] = {}
    extras: Any = None


class Buffer(Item):
    byte_length: Whole
    uri: str | None = None


class BufferView(Item):
    buffer: Whole
    byte_length: Whole
    byte_offset: Whole = 0
    byte_stride: Whole = 0


class SparsePart(Item):
    buffer_view: Whole
    byte_offset: Whole = 0
    component_type: int = 0


class Sparse(Item):
    count: Whole
    indices: SparsePart
    values: SparsePart


class Accessor(Item):
    component_type: int
    count: Whole
    type: str
    buffer_view: Whole | None = None
    byte_offset: Whole = 0
    normalized: bool = False
    sparse: Sparse | None = None


class Primitive(Item):
    attributes: dict[str, Whole]
    indices: Whole | None = None
    mode: int = 4


class Mesh(Item):
    primitives: list[Primitive]


class Node(Item):
    mesh: Whole | None = None
    children: tuple[Whole, ...] = ()
    matrix: Annotated[list[float], Meta(min_length=16, max_length=16)] | None = None
    translation: tuple[float, float, float] = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)
    scale: tuple[float, float, float] = (1, 1, 1)


class Scene(Item):
    nodes: tuple[Whole, ...] = ()


class Document(Item):
    asset: dict[str, Any]
    scene: Whole = 0
    scenes: tuple[Scene, ...] = ()
    nodes: tuple[Node, ...] = ()
    meshes: tuple[Mesh, ...] = ()
    accessors: tuple[Accessor, ...] = ()
    buffer_views: tuple[BufferView, ...] = ()
    buffers: tuple[Buffer, ...] = ()
    extensions_required: tuple[str, ...] = ()

    @property
    def has_splats(self) -> bool:
        return any(EXTENSION in primitive.extensions for mesh in self.meshes for primitive in mesh.primitives)


def attribute_widths(bases: int) -> dict[str, int]:
    """The numbers that a splat has in each attribute, with that many harmonics."""
    return {"POSITION": 3, ROTATION: 4, SCALE: 3, OPACITY: 1} | dict.fromkeys(HARMONICS[:bases], 3)


def item[T](items: Sequence[T], index: int, kind: str) -> T:
    if index >= len(items):
        raise Damaged(f"it refers to {kind} {index}, which it lacks")
    return items[index]
