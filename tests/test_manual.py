"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import captures
import pytest
from camera_path.filming import film
from scan import test_scan
from stabilize import shaky

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    import stream_studio


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "my-photos", "turntable-photos", "rig-videos":
        Path(name).mkdir()
    captures.write_capture(tmp_path / "my-photos")
    test_scan.write_capture(tmp_path / "turntable-photos", [test_scan.shot(camera)[0] for camera in test_scan.CAMERAS])
    rig = stream_studio.cameras(9, 100, (96, 64))
    stream_studio.write_capture(tmp_path / "rig-videos", rig, [stream_studio.CIRCLING], 5)
    shaky.write(tmp_path / "shaky.mp4", film(shaky.HELD, 10))

    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL):
        exec(example, names)
    assert names["scores"].psnr == pytest.approx(names["run"].psnr)
    made = "object/mesh.glb", "steady.mp4", "tour.mp4", "doubled.glb", "moment.ply", "grey.ply"
    assert all(Path(name).stat().st_size for name in made)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_pages_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], name
