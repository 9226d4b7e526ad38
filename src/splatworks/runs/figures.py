"""Photos beside a scene, for a report."""

from dataclasses import replace

import numpy as np

from splatworks.capture.lens_models import resize_lens
from splatworks.capture.lenses import through_lens, views_of
from splatworks.capture.pictures import load_photo
from splatworks.capture.types import Photo, Picture
from splatworks.rendering.scene import Scene
from splatworks.runs.scenes import WHITE

_FIGURE_SIDE = 800  # pixels, as many as the page keeps


def photo_and_render(scene: Scene, photo: Photo) -> tuple[Picture, np.ndarray]:
    """The photo and the scene's colours (H, W, 3), decoded and drawn little larger than they are shown."""
    width, height = photo.lens.width, photo.lens.height
    downscale = max(1, max(width, height) // _FIGURE_SIDE)
    small = replace(photo, lens=resize_lens(photo.lens, max(1, width // downscale), max(1, height // downscale)))
    rendered = through_lens(small, [scene.draw(view.camera, WHITE, downscale) for view in views_of(small)])
    return load_photo(small), rendered
