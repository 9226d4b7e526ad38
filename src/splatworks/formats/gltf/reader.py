"""Reading all the splats that a glTF scene shows, each moved by its node."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from splatworks.errors import SplatworksError
from splatworks.formats import splat_values as values
from splatworks.formats.gltf import document as gltf
from splatworks.formats.gltf.accessors import Accessors, checked_rows
from splatworks.formats.gltf.container import read_container
from splatworks.formats.gltf.document import EXTENSION, Document, Node, Primitive, item
from splatworks.formats.limits import MAX_GLTF_PARTS, check_count
from splatworks.formats.losses import Losses
from splatworks.formats.reading import Damaged, parse_json
from splatworks.geometry.splats import SH_COUNTS, SplatArrays
from splatworks.geometry.transform import deform_splats

_HARMLESS = EXTENSION, "KHR_mesh_quantization", "KHR_materials_", "KHR_texture_", "EXT_texture_", "KHR_lights_"


def has_splats(path: Path) -> bool:
    return parse_json(read_container(path)[0], Document).has_splats


def read(path: Path, losses: Losses) -> SplatArrays:
    text, own = read_container(path)
    document = parse_json(text, Document)
    if not document.has_splats:
        raise SplatworksError(
            f"{path} is a glTF file without {EXTENSION}, such as a mesh. For a scan, give its scene.ply or mesh.ply."
        )
    for name in document.extensions_required:
        if not name.startswith(_HARMLESS) or name.startswith(f"{EXTENSION}_"):
            raise _unsupported(path, name)
    shown, accessors = _shown(path, document, losses), Accessors(path, document, own)
    for primitive, _ in shown:
        _check(path, primitive)
        accessors.load(primitive.attributes["POSITION"])
    used = [(primitive.attributes["POSITION"], primitive.indices) for primitive, _ in shown]
    count = sum(max(accessors.count(index) for index in pair if index is not None) for pair in used)
    check_count(path, count, accessors.stored_bytes())
    parts = [_splats(primitive, accessors, losses) for primitive, _ in shown]
    del accessors  # the file's bytes make room for the moved splats
    for index, (_, matrix) in enumerate(shown):
        parts[index] = deform_splats(parts[index], matrix)
    return parts[0] if len(parts) == 1 else _joined(parts)


def _unsupported(path: Path, what: str) -> SplatworksError:
    return SplatworksError(f"{path} uses {what[:100]}, which cannot be read. Export it with plain {EXTENSION}.")


def _shown(path: Path, document: Document, losses: Losses) -> list[tuple[Primitive, np.ndarray]]:
    """Each primitive of splats, with the map (4, 4) from its frame to ours."""
    splats = [[part for part in mesh.primitives if EXTENSION in part.extensions] for mesh in document.meshes]
    shown: list[tuple[Primitive, np.ndarray]] = []
    for node, matrix in _nodes(document):
        if node.mesh is None:
            continue
        own = item(splats, node.mesh, "mesh")
        if len(own) < len(document.meshes[node.mesh].primitives):
            losses.note("left out its meshes, and read only its splats")
        if own and "EXT_mesh_gpu_instancing" in node.extensions:
            raise _unsupported(path, "EXT_mesh_gpu_instancing")
        if own and not (np.isfinite(matrix).all() and np.abs(matrix[:3, :3]).max() < 1e30):
            raise Damaged("a node's transform is not finite")
        shown += [(primitive, matrix) for primitive in own]
        if len(shown) > MAX_GLTF_PARTS:
            raise SplatworksError(f"{path} shows more primitives than the limit of {MAX_GLTF_PARTS:,}. Merge them.")
    if not shown:
        raise Damaged("its scene shows none of its splats")
    return shown


def _nodes(document: Document) -> Iterator[tuple[Node, np.ndarray]]:
    if document.scenes:
        roots = list(item(document.scenes, document.scene, "scene").nodes)
    else:
        roots = sorted(set(range(len(document.nodes))).difference(*(node.children for node in document.nodes)))
    waiting, seen = [(index, gltf.GLTF_FROM_WORLD) for index in reversed(roots)], set()
    while waiting:
        index, above = waiting.pop()
        if index in seen:
            raise Damaged("its nodes do not form a tree")
        seen.add(index)
        node = item(document.nodes, index, "node")
        yield node, (matrix := above @ _parent_from(node))
        waiting += [(child, matrix) for child in reversed(node.children)]


def _parent_from(node: Node) -> np.ndarray:
    matrix = np.eye(4)
    if node.matrix:
        matrix[:3] = np.reshape(node.matrix, (4, 4)).T[:3]
    else:
        *xyz, w = np.divide(node.rotation, np.linalg.norm(node.rotation))
        cross = np.cross(np.eye(3), xyz)
        matrix[:3, :3], matrix[:3, 3] = (np.eye(3) + 2 * (w * cross + cross @ cross)) * node.scale, node.translation
    return matrix


def _check(path: Path, primitive: Primitive) -> None:
    settings = primitive.extensions[EXTENSION]
    if not isinstance(settings, dict) or primitive.mode != 0:
        raise Damaged("its splats are not described as points")
    if settings.get("kernel", "ellipse") != "ellipse" or "_SCALE" in primitive.attributes:
        raise _unsupported(path, f"the kernel {settings['kernel']}" if "kernel" in settings else "an early draft")
    if settings.get("colorSpace", gltf.SRGB) not in (gltf.SRGB, gltf.LINEAR):
        raise _unsupported(path, f"the colour space {settings['colorSpace']}")
    if isinstance(inner := settings.get("extensions"), dict) and (packed := [n for n in inner if "compression" in n]):
        raise _unsupported(path, packed[0])
    stored = sum(name in primitive.attributes for name in gltf.HARMONICS)
    wanted = gltf.HARMONICS[: next(count for count in (*SH_COUNTS, 25) if count >= stored)]
    for name in "POSITION", gltf.ROTATION, gltf.SCALE, gltf.OPACITY, *wanted:
        if name not in primitive.attributes:
            raise Damaged(f"its splats lack {name}")


def _splats(primitive: Primitive, accessors: Accessors, losses: Losses) -> SplatArrays:
    attributes = primitive.attributes
    bases = losses.held_bases(sum(name in attributes for name in gltf.HARMONICS))
    widths = gltf.attribute_widths(bases)
    if len({accessors.count(attributes[name]) for name in widths}) > 1:
        raise Damaged("its attributes differ in length")
    xyz, xyzw, scales, opacities, *sh = (accessors.read(attributes[name], width) for name, width in widths.items())
    if scales.size and scales.min() < 0 and np.mean(scales < 0) > 0.5:
        raise Damaged("its scales are negative, as in drafts of the extension that stored logarithms")
    splats = SplatArrays.empty(len(xyz), bases)

    def fill(rows: slice) -> None:
        part = splats[rows]
        part.means[:], part.wxyz[:] = xyz[rows], xyzw[rows][:, [3, 0, 1, 2]]
        part.log_scales[:] = np.log(scales[rows].astype(np.float32))
        part.opacity_logits[:] = values.logits(opacities[rows, 0].astype(np.float32), losses)
        for k, coefficients in enumerate(sh):
            values.copy_columns(part.sh[:, k], coefficients[rows])

    values.by_blocks(fill, len(splats))
    if primitive.indices is not None:
        splats = splats[checked_rows(accessors.read(primitive.indices, 1), len(splats))]
    if primitive.extensions[EXTENSION].get("colorSpace") == gltf.LINEAR:
        losses.note("its linear colours were converted to sRGB, in which they blend a little differently")
        _encode_srgb(splats.sh)
    marks = primitive.extras if isinstance(primitive.extras, dict) else {}
    return replace(splats, antialiased=marks.get("antialiased") is True, surfels=marks.get("surfels") is True)


def _encode_srgb(sh: np.ndarray) -> None:
    """In place: exactly for the base colour, and to first order for the rest."""
    linear = values.base_colours(sh)
    curve = 1.055 * np.maximum(linear, 0.0031308) ** (1 / 2.4)
    sh[:, 0] = values.dc_of(np.where(linear > 0.0031308, curve - 0.055, 12.92 * linear))
    sh[:, 1:] *= (curve / (2.4 * np.maximum(linear, 0.0031308)))[:, None]


def _joined(parts: list[SplatArrays]) -> SplatArrays:
    whole = SplatArrays.empty(sum(map(len, parts)), max(part.sh.shape[1] for part in parts))
    origin, start = max(parts, key=len).origin, 0
    for part in parts:
        own, bases = whole[start : (start := start + len(part))], part.sh.shape[1]
        own.means[:], own.wxyz[:], own.log_scales[:] = part.means + (part.origin - origin), part.wxyz, part.log_scales
        own.opacity_logits[:], own.sh[:, :bases], own.sh[:, bases:] = part.opacity_logits, part.sh, 0
    antialiased, surfels = all(part.antialiased for part in parts), all(part.surfels for part in parts)
    return replace(whole, origin=origin, antialiased=antialiased, surfels=surfels)
