"""What a file or folder holds."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.capture.assemble import photo_folder
from splatworks.capture.datasets import open_dataset
from splatworks.capture.picture_files import PHOTO_SUFFIXES, list_photos, picture_size
from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.losses import Losses
from splatworks.formats.mesh_ply import read_mesh_ply
from splatworks.formats.ply import has_faces
from splatworks.formats.splat_files import files_of, format_of, holds_splats, other_format, read_blocks, required_format
from splatworks.formats.splat_values import opacities
from splatworks.runs.folder import RunFolder
from splatworks.runs.sources import scene_file


@file_errors()
def info(path: str | Path) -> dict[str, Any]:
    """Facts about a scene, stream, mesh, run, capture, photo or video, in the types of JSON. "kind" says which."""
    path = Path(path)
    run = RunFolder(path)
    if not path.exists():
        raise SplatworksError(f"{path} does not exist. Give a file or a folder.")
    if path.suffix.lower() == ".sags" and not path.is_dir():
        from splatworks.formats.sags import describe_sags

        return describe_sags(path)
    if (path.suffix.lower() == ".gsv" and not path.is_dir()) or (run.is_unfinished and run.video.is_file()):
        from splatworks.formats.gsv import describe_gsv

        return describe_gsv(run.video if path.is_dir() else path)
    if not path.is_dir() and (format_of(path) or other_format(path)):
        is_mesh = (path.suffix.lower() == ".glb" or has_faces(path)) and not holds_splats(path)
        return _mesh(path) if is_mesh else _scene(path)
    if path.suffix.lower() in PHOTO_SUFFIXES and not path.is_dir():
        width, height = picture_size(path, upright=True)
        return {"kind": "photo", "width": width, "height": height}
    if run.is_unfinished or run.start.is_file():
        return {"kind": "unfinished run", "checkpoint": str(run.checkpoint if run.checkpoint.is_file() else run.work)}
    if run.report.is_file():
        report = run.read_report()
        return {"kind": "run", "job": report["job"], **report["summary"], "settings": report["settings"]}
    if capture := open_dataset(path, need_images=False):
        lenses = Counter(f"{p.lens.model} {p.lens.width} x {p.lens.height}" for p in capture.photos)
        return {
            "kind": f"{capture.kind} data set",
            "cameras": len(capture.photos),
            "test_cameras": sum(photo.is_test for photo in capture.photos),
            "points": len(capture.points.xyz) if capture.points else 0,
            "lenses": dict(lenses),
            "left_out": capture.left_out,
        }
    if not path.is_dir():
        from splatworks.capture.video import describe

        return {"kind": "video", **describe(path)}
    if (meta := scene_file(path)) != run.own_scene:
        return _scene(meta)
    if photos := list_photos(photo_folder(path)):
        return {"kind": "photos without poses", "photos": len(photos)}
    raise SplatworksError(f"{path} holds no scene, run, cameras or photos. Give a folder that does, or a file.")


def _mesh(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".glb":
        from splatworks.formats.glb import read_glb_shape

        vertices, triangles, _ = read_glb_shape(path, path.read_bytes())
    else:
        mesh = read_mesh_ply(path)
        vertices, triangles = mesh.vertices, len(mesh.faces)
    facts = {"kind": "mesh", "vertices": len(vertices), "triangles": triangles, "bytes": path.stat().st_size}
    return facts | {"lowest": vertices.min(0).tolist(), "highest": vertices.max(0).tolist()}


def _scene(path: Path) -> dict[str, Any]:
    splats, parts = read_blocks(path, losses := Losses(), lambda part: (part.bounds(), part.opacity_logits))
    losses.tell(path)
    facts = {
        "kind": "2DGS scene" if splats.surfels else "3DGS scene",
        "format": required_format(path).name,
        "splats": sum(len(logits) for _, logits in parts),
        "sh_degree": splats.sh_degree,
        "antialiased": splats.antialiased,
        "bytes": sum(file.stat().st_size for file in files_of(path) if file.is_file()),
        "origin": splats.origin.tolist(),
    }
    if parts:
        corners, logits = map(np.concatenate, zip(*parts, strict=True))
        low, high = (np.array([corners.min(0), corners.max(0)]) + splats.origin).tolist()
        facts |= {"lowest": low, "highest": high, "median_opacity": float(opacities(np.median(logits)))}
    return facts
