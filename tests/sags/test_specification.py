"""docs/sags-format.md says enough, and says it rightly, for a reader that knows nothing else."""

from pathlib import Path

import numpy as np
import sags_spec_reader
from sags_reference import patterned_scene

from splatworks.formats.sags import write_sags

STORED = Path(__file__).with_name("version-1.sags")


def assert_holds(path, scene):
    found = sags_spec_reader.read(path.read_bytes())
    assert found.header == {
        "anchors": len(scene.positions),
        "rows": scene.grid.shape[1],
        "neighbours": scene.neighbours,
        "midpoints": scene.midpoints,
        "antialiased": scene.antialiased,
        "origin": tuple(scene.origin),
        "center": tuple(scene.frame.center),
        "spacing": scene.frame.spacing,
        "radius": scene.frame.radius,
        "distance": scene.frame.distance,
        "steps": tuple(scene.steps),
    }
    for name in ("positions", "octaves", "codes", "grid", "weights"):
        np.testing.assert_array_equal(getattr(found, name), getattr(scene, name), err_msg=name)


def test_the_page_reads_the_stored_file():
    assert_holds(STORED, patterned_scene(300, midpoints=2))


def test_the_page_reads_a_new_file_with_escapes(tmp_path):
    scene = patterned_scene(40, spread=9000)
    write_sags(tmp_path / "scene.sags", scene)
    assert_holds(tmp_path / "scene.sags", scene)
