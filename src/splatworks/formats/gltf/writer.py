"""Writing splats as one glTF primitive of floats."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.formats import splat_values as values
from splatworks.formats.gltf import document as gltf
from splatworks.formats.gltf.container import write_container
from splatworks.formats.losses import Losses
from splatworks.geometry.splats import SplatArrays
from splatworks.geometry.transform import rotate_sh, transform_splats

_VERTEX_DATA = 34962


def write(path: Path, splats: SplatArrays, losses: Losses) -> None:
    """The half turn is applied to the splats, not left to the node, which some readers refuse or do half of."""
    widths = gltf.attribute_widths(splats.sh.shape[1])
    arrays: dict[str, np.ndarray] = {name: np.empty((len(splats), width), "<f4") for name, width in widths.items()}
    arrays["COLOR_0"] = np.empty((len(splats), 4), np.uint8)  # for viewers that can only draw points
    turned = transform_splats(replace(splats, sh=splats.sh[:, :1]), gltf.GLTF_FROM_WORLD)
    signs = rotate_sh(np.ones_like(splats.sh[:1]), gltf.GLTF_FROM_WORLD[:3, :3])[0, :, 0]  # all that a half turn does

    def fill(rows: slice) -> None:
        part, (xyz, xyzw, scales, opacities, *sh, rgba) = turned[rows], (array[rows] for array in arrays.values())
        xyz[:], xyzw[:] = part.means, values.unit_quaternions(part.wxyz)[:, [1, 2, 3, 0]]
        scales[:] = values.linear_scales(part.log_scales, losses)
        opacities[:, 0] = values.opacities(part.opacity_logits)
        for k, coefficients in enumerate(sh):
            values.copy_columns(coefficients, splats.sh[rows, k])
            coefficients *= signs[k]
        srgb = values.base_colours(part.sh).clip(0, 1)
        linear = np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
        rgba[:] = values.rounded(255 * np.hstack([linear, opacities]))

    values.by_blocks(fill, len(splats))
    write_container(path, _document(turned, arrays), list(arrays.values()))


def _document(splats: SplatArrays, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    codes = {np.dtype(kind): code for code, kind in gltf.COMPONENTS.items()}
    views, accessors, offset = [], list[dict[str, Any]](), 0
    for index, array in enumerate(arrays.values()):
        views.append({"buffer": 0, "byteOffset": offset, "byteLength": array.nbytes, "target": _VERTEX_DATA})
        kind = {"componentType": codes[array.dtype], "type": gltf.SHAPES[array.shape[1]]}
        accessors.append({"bufferView": index, "count": len(array), **kind})
        offset += array.nbytes
    accessors[0] |= zip(("min", "max"), splats.bounds().tolist(), strict=True)
    accessors[-1]["normalized"] = True
    primitive = {
        "mode": 0,
        "attributes": {name: index for index, name in enumerate(arrays)},
        "extensions": {gltf.EXTENSION: {"kernel": "ellipse", "colorSpace": gltf.SRGB}},
    }
    if splats.antialiased or splats.surfels:
        primitive["extras"] = {"antialiased": splats.antialiased, "surfels": splats.surfels}
    return {
        "asset": {"version": "2.0", "generator": "Splatworks"},
        "extensionsUsed": [gltf.EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0} | ({"translation": splats.origin.tolist()} if splats.origin.any() else {})],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": offset}],
    }
