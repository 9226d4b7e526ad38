"""Meshes from depth maps, in NumPy and OpenCV. Everything is in the cameras' world frame and its units.

volume = fuse(views, bounds)  # any iterable of DepthView, read once; the voxel follows from the pixels
mesh = extract_surface(volume, up=up, height=platter)  # cut, cleaned and coloured
textured = bake_texture(mesh, volume.views)
"""

from splatworks.meshing.cleaning import near_surface
from splatworks.meshing.fusion import fuse
from splatworks.meshing.surface import extract_surface
from splatworks.meshing.texture import bake_texture
from splatworks.meshing.views import DepthView, ViewStore

__all__ = ["DepthView", "ViewStore", "bake_texture", "extract_surface", "fuse", "near_surface"]
