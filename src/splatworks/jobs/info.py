"""What a file or folder holds."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from splatworks.capture.assemble import image_folder
from splatworks.capture.datasets import open_dataset
from splatworks.capture.picture_files import list_photos
from splatworks.errors import SplatworksError, file_errors
from splatworks.formats.mesh_ply import read_mesh_ply
from splatworks.formats.ply import has_faces
from splatworks.runs.folder import RunFolder


@file_errors()
def info(path: str | Path) -> dict[str, Any]:
    """Facts about a scene, stream, mesh, run, capture or video, in the types of JSON. "kind" says which it is."""
    path = Path(path)
    run = RunFolder(path)
    if path.suffix.lower() == ".ply" and not path.is_dir():
        return _mesh(path) if has_faces(path) else _scene(path)
    if path.suffix.lower() == ".glb" and not path.is_dir():
        raise SplatworksError(f"{path} is a glTF file, which cannot be read. For a scan, give its mesh.ply.")
    if path.suffix.lower() == ".sags" and not path.is_dir():
        from splatworks.formats.sags import describe_sags

        return describe_sags(path)
    if (path.suffix.lower() == ".gsv" and not path.is_dir()) or (run.is_unfinished and run.video.is_file()):
        from splatworks.formats.gsv import describe_gsv

        return describe_gsv(run.video if path.is_dir() else path)
    if run.is_unfinished:
        return {"kind": "unfinished run", "checkpoint": str(run.checkpoint)}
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
    if photos := list_photos(image_folder(path) or path):
        return {"kind": "photos without poses", "photos": len(photos)}
    raise SplatworksError(f"{path} holds no scene, run, cameras or photos. Give a folder that does, or a file.")


def _mesh(path: Path) -> dict[str, Any]:
    mesh = read_mesh_ply(path)
    facts = {"kind": "mesh", "vertices": len(mesh.vertices), "triangles": len(mesh.faces), "bytes": path.stat().st_size}
    return facts | {"lowest": mesh.vertices.min(0).tolist(), "highest": mesh.vertices.max(0).tolist()}


def _scene(path: Path) -> dict[str, Any]:
    from splatworks.formats.splat_ply import read_ply  # with it comes torch

    splats = read_ply(path)
    facts = {
        "kind": "2DGS scene" if splats.surfels else "3DGS scene",
        "splats": len(splats),
        "sh_degree": splats.sh_degree,
        "antialiased": splats.antialiased,
        "bytes": path.stat().st_size,
        "origin": splats.origin.tolist(),
    }
    if len(splats):
        means = splats.means.numpy()
        low, high = (np.array([means.min(0), means.max(0)]) + splats.origin).tolist()
        facts |= {"lowest": low, "highest": high, "median_opacity": float(splats.opacity_logits.median().sigmoid())}
    return facts
