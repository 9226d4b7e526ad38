"""Meshes from depth maps: fusion, cleaning and textures.

    volume = fuse(views, bounds)  # any iterable of DepthView, read once; the voxel follows from the pixels
    mesh = extract_surface(volume, up=up, height=platter)  # cut, cleaned and coloured; close_base=True for a solid
    on_object = near_surface(mesh, centres, 3 * volume.voxel)

Everything is in the cameras' world frame and its units.
"""

from splatworks.meshing.cleaning import near_surface
from splatworks.meshing.fusion import choose_voxel, fuse
from splatworks.meshing.surface import extract_surface
from splatworks.meshing.views import DepthView
from splatworks.meshing.volume import Volume

__all__ = ["DepthView", "Volume", "choose_voxel", "extract_surface", "fuse", "near_surface"]
