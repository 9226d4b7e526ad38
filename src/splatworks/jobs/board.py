"""The sheet with the standard ChArUco board, which gives a scan its true scale."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from splatworks.capture.turntable.charuco import STANDARD_BOARD
from splatworks.errors import SplatworksError, file_errors
from splatworks.files import atomic

_PIXELS = 24  # to the millimetre
_PAGE = 210, 279  # millimetres: as wide as A4 and as high as Letter, so that neither shrinks it
_RULER = 150


@dataclass(frozen=True)
class Sheet:
    """A written sheet, and the millimetres that its squares and its ruler measure when it is printed at true size."""

    path: Path
    square_mm: float
    ruler_mm: float


@file_errors()
def board(output: str | Path, *, overwrite: bool = False) -> Sheet:
    """Write the board that `scan` recognises by itself, as a PDF or PNG file to print at true size on A4 or Letter."""
    path = Path(output)
    if path.suffix.lower() not in (".pdf", ".png"):
        raise SplatworksError(f"{path} is neither a PDF nor a PNG file. Give a name such as board.pdf.")
    if path.exists() and not overwrite:
        raise SplatworksError(f"{path} exists already. Choose another output, or add --overwrite.")
    sheet = Sheet(path, 1000 * STANDARD_BOARD.square, _RULER)
    with atomic(path) as partial:
        _page(sheet).save(partial, dpi=(25.4 * _PIXELS,) * 2)
    return sheet


def _page(sheet: Sheet) -> Image.Image:
    page = Image.new("1", (_PAGE[0] * _PIXELS, _PAGE[1] * _PIXELS), 1)
    squares = Image.fromarray(STANDARD_BOARD.picture(round(sheet.square_mm * _PIXELS)) > 127)
    margin = (page.width - squares.width) // 2
    page.paste(squares, (margin, margin))

    draw, font = ImageDraw.Draw(page), ImageFont.load_default(3.6 * _PIXELS)
    top, line = page.width + 8 * _PIXELS, _PIXELS // 5
    draw.line([(margin, top), (margin + _RULER * _PIXELS, top)], 0, line)
    for millimetre in range(0, _RULER + 1, 5):
        x, is_labelled = margin + millimetre * _PIXELS, millimetre % 10 == 0
        draw.line([(x, top), (x, top + (4 if is_labelled else 2) * _PIXELS)], 0, line)
        if is_labelled:
            draw.text((x, top + 5 * _PIXELS), str(millimetre), 0, font, anchor="mt")
    advice = (
        "Splatworks board. Print it at 100%, and lay it flat on the platter under the object.\n"
        f"The ruler must measure {_RULER} mm and a square {sheet.square_mm:g} mm.\n"
        "If they do not, measure a square and scan with, for example, --board standard:25.2"
    )
    draw.multiline_text((margin, top + 16 * _PIXELS), advice, 0, font, spacing=2 * _PIXELS)
    return page
