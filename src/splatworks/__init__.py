"""Real captures to 3D Gaussian splats.

Names are imported on first use, because importing torch takes longer than `splatworks --help` may.
"""

import importlib
from typing import TYPE_CHECKING, Any

from splatworks.version import __version__ as __version__

if TYPE_CHECKING:
    from splatworks.errors import SplatworksError as SplatworksError
    from splatworks.formats.gsv import open_stream as open_stream
    from splatworks.formats.gsv import write_gsv as write_gsv
    from splatworks.formats.splat_files import read_splats as read_splats
    from splatworks.formats.splat_files import write_splats as write_splats
    from splatworks.formats.splat_ply import read_ply as read_ply
    from splatworks.formats.splat_ply import write_ply as write_ply
    from splatworks.geometry.camera import Camera as Camera
    from splatworks.geometry.splats import Splats as Splats
    from splatworks.geometry.transform import rotate_sh as rotate_sh
    from splatworks.geometry.transform import transform_splats as transform_splats
    from splatworks.jobs.batch import BatchError as BatchError
    from splatworks.jobs.batch import batch as batch
    from splatworks.jobs.board import board as board
    from splatworks.jobs.convert import convert as convert
    from splatworks.jobs.evaluate import evaluate as evaluate
    from splatworks.jobs.info import info as info
    from splatworks.jobs.reconstruct import demo as demo
    from splatworks.jobs.reconstruct import reconstruct as reconstruct
    from splatworks.jobs.reconstruct.sags.design import SagsDesign as SagsDesign
    from splatworks.jobs.render import render as render
    from splatworks.jobs.scan import scan as scan
    from splatworks.jobs.scan.design import ScanDesign as ScanDesign
    from splatworks.jobs.stabilize import stabilize as stabilize
    from splatworks.jobs.stabilize.design import StabilizeDesign as StabilizeDesign
    from splatworks.jobs.stream import encode_stream as encode_stream
    from splatworks.jobs.stream import stream as stream
    from splatworks.jobs.stream.design import StreamDesign as StreamDesign
    from splatworks.rendering.rasterize import Rendering as Rendering
    from splatworks.rendering.rasterize import rasterize as rasterize
    from splatworks.viewer import view as view
    from splatworks.viewer import watch as watch

_HOMES = {
    "BatchError": "jobs.batch",
    "Camera": "geometry.camera",
    "Rendering": "rendering.rasterize",
    "SagsDesign": "jobs.reconstruct.sags.design",
    "ScanDesign": "jobs.scan.design",
    "Splats": "geometry.splats",
    "SplatworksError": "errors",
    "StabilizeDesign": "jobs.stabilize.design",
    "StreamDesign": "jobs.stream.design",
    "batch": "jobs.batch",
    "board": "jobs.board",
    "convert": "jobs.convert",
    "demo": "jobs.reconstruct",
    "encode_stream": "jobs.stream",
    "evaluate": "jobs.evaluate",
    "info": "jobs.info",
    "open_stream": "formats.gsv",
    "rasterize": "rendering.rasterize",
    "read_ply": "formats.splat_ply",
    "read_splats": "formats.splat_files",
    "reconstruct": "jobs.reconstruct",
    "render": "jobs.render",
    "rotate_sh": "geometry.transform",
    "scan": "jobs.scan",
    "stabilize": "jobs.stabilize",
    "stream": "jobs.stream",
    "transform_splats": "geometry.transform",
    "view": "viewer",
    "watch": "viewer",
    "write_gsv": "formats.gsv",
    "write_ply": "formats.splat_ply",
    "write_splats": "formats.splat_files",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
