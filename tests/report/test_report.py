"""The two reports, read back with a JSON and an HTML parser."""

import base64
import io
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from splatworks.errors import SplatworksError
from splatworks.report import Figure, Plot, write_report
from splatworks.report.plots import ticks


class Page(HTMLParser):
    def __init__(self, folder, report=None, title="Run", **parts):
        super().__init__()
        self.tags, self.texts = [], []
        write_report(folder, report or {}, title=title, **parts)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts += [data] if data.strip() else []

    def marks(self):
        """The pen commands and (N, 2) positions of every series."""
        paths = [attributes["d"] for _, attributes in self.tags if "marks" in attributes.get("class", "")]
        steps = [np.array(re.findall(r"([ML])([\d.]+) ([\d.]+)", path)) for path in paths]
        return [("".join(step[:, 0]), step[:, 1:].astype(float)) for step in steps]


def test_json_is_strict(tmp_path):
    @dataclass
    class Settings:
        steps: int

    report = {"a": np.float32("nan"), "b": (np.inf, np.int64(3), np.True_), 7: np.eye(2), "p": Path("é\udcff.jpg")}
    write_report(tmp_path, report | {"settings": Settings(5)}, title="Run")
    data = json.loads((tmp_path / "report.json").read_bytes(), parse_constant=pytest.fail)
    assert data == {
        "a": None,
        "b": [None, 3, True],
        "7": [[1, 0], [0, 1]],
        "p": r"é\udcff.jpg",
        "settings": {"steps": 5},
    }


def test_values_get_labels_units_and_tables(tmp_path):
    report = {
        "summary": {"psnr": 31.456, "splats": 50000, "seconds": 125.2},
        "peak_memory_bytes": 999_700_000,
        "sizes": {"scene.ply": 12_400_000},
        "capture": {"left_out": {"my_photo": "blurred"}},
        "held_out": {"views": [{"name": "a", "ssim": 0.91234}, {"name": "b", "extra": True}]},
    }
    text = "|".join(Page(tmp_path, report).texts)
    assert "PSNR|31.46 dB|Splats|50,000|Time|2 min 5 s" in text
    assert "Peak memory|1 GB|Sizes|scene.ply|12.4 MB|Capture|Left out|my_photo|blurred" in text
    assert "Views|Name|SSIM|Extra|a|0.9123|\N{EN DASH}|b|\N{EN DASH}|yes" in text


@pytest.mark.parametrize(("rows", "collapsed"), [(3, False), (40, True)])
def test_long_tables_start_collapsed(tmp_path, rows, collapsed):
    page = Page(tmp_path, {"views": [{"name": f"v{i}"} for i in range(rows)]})
    assert (("details", {}) in page.tags) == collapsed
    assert f"v{rows - 1}" in page.texts


def test_names_stay_text_everywhere(tmp_path):
    name = '"><blink>&amp;\udcff'
    page = Page(
        tmp_path,
        {"summary": {name: name}, name: {name: [{name: {name: [name]}}]}},
        title=name,
        figures=[Figure(name, {name: np.zeros((2, 2, 3), np.uint8)})],
        plots=[Plot(name, name, name, {name: ([1], [1]), "other": ([], [])})],
    )
    assert not {"blink", "script", "link"} & {tag for tag, _ in page.tags}
    assert "".join(page.texts).count(r'"><blink>&amp;\udcff') == 15


def test_pictures_are_embedded_at_a_bounded_size(tmp_path):
    page = Page(tmp_path, figures=[Figure("View", {"Photo": np.full((1000, 2000, 3), (200, 90, 30), np.uint8)})])
    (source,) = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    picture = Image.open(io.BytesIO(base64.b64decode(source.removeprefix("data:image/jpeg;base64,"))))
    assert picture.size == (800, 400)
    assert picture.getpixel((5, 5)) == pytest.approx((200, 90, 30), abs=3)


def test_ticks_are_round():
    assert list(ticks(-0.13, 0.42, 6).values()) == ["-0.1", "0.0", "0.1", "0.2", "0.3", "0.4"]
    assert list(ticks(-40, 7300, 6).values()) == ["0", "2,000", "4,000", "6,000"]
    assert list(ticks(4e6 + 0.1, 4e6 + 1.2, 3).values()) == ["4,000,000.5", "4,000,001.0"]


def test_equal_axes_keep_a_square_square(tmp_path):
    plot = Plot("Cameras", "x", "z", {"a": ([0, 2], [5, 7])}, kind="scatter", equal_axes=True)
    ((pen, xy),) = Page(tmp_path, plots=[plot]).marks()
    right, down = xy[1] - xy[0]
    assert pen == "MM" and right > 200 and down == pytest.approx(-right, abs=0.2)


def test_a_long_line_is_thinned_but_keeps_its_spike_and_gap(tmp_path):
    ys = np.zeros(100_000)
    ys[12_345], ys[70_000] = 1, np.nan
    ((pen, xy),) = Page(tmp_path, plots=[Plot("Loss", "x", "y", {"a": (np.arange(len(ys)), ys)})]).marks()
    assert len(xy) <= 2002 and pen.count("M") == 2 and np.ptp(xy[:, 1]) > 200


def test_flat_and_empty_plots(tmp_path):
    series = [{}, {"a": ([1], [np.nan])}, {"a": ([0, 1], [3, 3])}]
    page = Page(tmp_path, plots=[Plot("Plot", "x", "y", one) for one in series])
    assert page.texts.count("No data") == 2
    assert page.marks()[0][1][:, 1].tolist() == [132, 132]


def test_an_unwritable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SplatworksError, match=r"report\.json"):
        write_report(tmp_path / "file", {}, title="Run")


def test_import_is_light():
    code = "import sys, splatworks.report; sys.exit(bool({'torch', 'matplotlib', 'scipy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
