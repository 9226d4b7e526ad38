"""Atlases by their invariants, and baked textures against the paint of the solids."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from solids import BOUNDS, Box, Sphere, paint, views_of

from splatworks.errors import SplatworksError
from splatworks.geometry.mesh import Mesh
from splatworks.meshing import ViewStore, bake_texture, extract_surface, fuse
from splatworks.meshing.atlas import GUTTER, unwrap
from splatworks.meshing.decimation import decimate

SOLIDS = [Sphere((-0.3, 0, 0), 0.6), Box((0.7, 0.1, 0), (0.15, 0.4, 0.5))]  # each hides some of the other


@pytest.fixture(scope="module")
def views():
    return views_of(SOLIDS, steps=12)


@pytest.fixture(scope="module")
def mesh(views):
    return extract_surface(fuse(views, BOUNDS))


def errors(textured, offset=0.0):
    """(N,) at random points of all faces and at their corners, where a seam or a gutter would show."""
    shares = np.vstack([np.eye(3), np.random.default_rng(0).dirichlet([1, 1, 1], 3)])
    points = (shares @ textured.mesh.vertices[textured.mesh.faces]).reshape(-1, 3) - offset
    x, y = (shares @ textured.uv).reshape(-1, 2).T * len(textured.texture) - 0.5
    rgb = [ndimage.map_coordinates(plane / 255, [y, x], order=1) for plane in textured.texture.transpose(2, 0, 1)]
    return np.abs(np.transpose(rgb) - paint(points)).max(1)


def ramp():
    """Two turns of a shallow screw, which overlap from every direction that sees them flat."""
    angle, radius = np.meshgrid(np.linspace(0, 4 * np.pi, 61), [1, 2], indexing="ij")
    vertices = np.dstack([radius * np.cos(angle), radius * np.sin(angle), 0.03 * angle]).reshape(-1, 3)
    return Mesh(vertices, (2 * np.arange(60)[:, None, None] + [[0, 1, 3], [0, 3, 2]]).reshape(-1, 3))


def test_decimation_stays_well_within_a_voxel(mesh):
    coarse = decimate(mesh, 3000)
    assert 2900 < len(coarse.faces) <= 3000 < len(mesh.faces) / 6
    middles = coarse.vertices[coarse.faces].mean(1)
    error = np.abs(np.minimum(*(solid.distance(middles) for solid in SOLIDS)))
    assert np.average(error, weights=coarse.areas) < 0.1 * 2.5 / 96
    assert np.abs(coarse.rgb / 255 - paint(coarse.vertices)).mean() < 0.02


@pytest.mark.parametrize("shape", ["solids", "ramp"])
def test_charts_are_few_unmirrored_apart_and_never_overlap(mesh, shape):
    mesh = ramp() if shape == "ramp" else decimate(mesh, 3000)
    atlas = unwrap(mesh, 256, 256)
    assert 1 < atlas.chart.max() + 1 < len(mesh.faces) / 25
    assert GUTTER / 2 - 1e-6 <= atlas.corners.min() < atlas.corners.max() <= 256 - GUTTER / 2 + 1e-6
    areas = -np.linalg.det(atlas.corners[:, 1:] - atlas.corners[:, :1]) / 2  # anticlockwise, with y down
    assert (areas / mesh.areas).min() > 0.24 * (areas / mesh.areas).max()
    assert len(np.unique(atlas.texel)) == len(atlas.texel) == pytest.approx(areas.sum(), rel=0.02)
    assert len(atlas.texel) > 0.2 * 256**2
    charts = np.zeros((256, 256), int)
    charts.flat[atlas.texel] = atlas.chart[atlas.face] + 1
    assert (ndimage.maximum_filter(charts, 2 * GUTTER - 1) == charts)[charts > 0].all()


def test_the_texture_shows_the_paint_and_neither_background_nor_what_hides_it(mesh, views):
    far = np.array([4e6, 0, -2e6])
    moved = (replace(view, camera=view.camera.recentred(-far)) for view in views)
    error = errors(bake_texture(Mesh(mesh.vertices + far, mesh.faces), ViewStore(moved), max_faces=3000), far)
    assert error.mean() < 0.012
    assert np.percentile(error, 99.5) < 0.06


def test_the_number_of_threads_changes_nothing(views, monkeypatch):
    def meshed(threads):
        monkeypatch.setattr("splatworks.threads.usable_cores", lambda: threads)
        volume = fuse(views[::3], BOUNDS)
        mesh = extract_surface(volume)
        return mesh.vertices, mesh.rgb, bake_texture(mesh, volume.views, max_faces=2000).texture

    for module in "fusion", "coarse", "colours", "cubes":
        monkeypatch.setattr(f"splatworks.meshing.{module}._BATCH", 1000)
    for one, three in zip(meshed(1), meshed(3), strict=True):
        np.testing.assert_array_equal(one, three)


def test_highlights_leave_no_ghosts():
    ball = Sphere((0, 0, 0), 0.8)
    views = views_of([ball], (-60, -30, 0, 30, 60), 12)
    for view in views:  # a lamp beside the lens shines back from just where the view is best
        view.rgb[42:53, 50:61] = 255
    assert errors(bake_texture(extract_surface(fuse(views, BOUNDS)), ViewStore(views), max_faces=6000)).max() < 0.1


@pytest.mark.parametrize("coloured", [True, False])
def test_what_no_photo_shows_comes_from_the_vertices_or_the_neighbours(mesh, views, coloured):
    grey = [replace(view, rgb=np.full_like(view.rgb, 90)) for view in views[:1]]
    mesh = replace(mesh, rgb=np.full_like(mesh.rgb, 200) if coloured else None)
    texture = bake_texture(mesh, ViewStore(grey), max_faces=3000).texture
    assert (texture.min(), texture.max()) == (90, 200 if coloured else 90)


def test_bad_input_is_explained(mesh, views):
    with pytest.raises(SplatworksError, match="shows the mesh"):
        bake_texture(replace(mesh, vertices=mesh.vertices + 50), ViewStore(views[:1]))
    with pytest.raises(SplatworksError, match="do not fit"):
        unwrap(decimate(mesh, 3000), 16, 16)


def test_the_background_does_not_creep_in_where_the_last_view_grazes():
    views = [
        replace(view, rgb=np.where(np.isnan(view.depth)[..., None], 255, 0 * view.rgb))
        for view in views_of([Sphere((0, 0, 0), 0.8)], (35,), 18)
    ]
    mesh = extract_surface(fuse(views, BOUNDS), close_base=True)
    assert mesh.rgb.max() < 8
    assert bake_texture(mesh, ViewStore(views), max_faces=3000).texture.max() < 8
