"""Meshes from depth maps: fusion, cleaning and textures.

    volume = fuse(views, bounds)  # any iterable of DepthView, read once; the voxel follows from the pixels
    mesh = extract_surface(volume, up=up, height=platter)  # cut, cleaned and coloured; close_base=True for a solid
    on_object = near_surface(mesh, centres, 3 * volume.voxel)
    write_mesh_ply("mesh.ply", mesh)  # from splatworks.formats.mesh_ply
    write_glb("mesh.glb", bake_texture(mesh, photos), up)  # from splatworks.formats.glb; photos are DepthViews too

Everything is in the cameras' world frame and its units.
"""

from splatworks.meshing.cleaning import near_surface
from splatworks.meshing.decimation import decimate
from splatworks.meshing.fusion import choose_voxel, fuse
from splatworks.meshing.surface import extract_surface
from splatworks.meshing.texture import bake_texture
from splatworks.meshing.views import DepthView
from splatworks.meshing.volume import Volume

__all__ = ["DepthView", "Volume", "bake_texture", "choose_voxel", "decimate", "extract_surface", "fuse", "near_surface"]
