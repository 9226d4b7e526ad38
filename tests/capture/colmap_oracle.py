"""pycolmap's own answers, for tests to fetch through run_child."""

import numpy as np


def rewrite(source, binary, text):
    """Save a model again in both forms, and return what pycolmap read."""
    import pycolmap

    model = pycolmap.Reconstruction(source)
    model.write_binary(binary)
    model.write_text(text)
    return {
        "poses": {image.name: image.cam_from_world().matrix() for image in model.images.values()},
        "models": {image.name: image.camera.model_name for image in model.images.values()},
        "sightings": [
            [point_id - 1, seen.image_id - 1, *model.images[seen.image_id].points2D[seen.point2D_idx].xy]
            for point_id, point in model.points3D.items()
            for seen in point.track.elements
        ],
    }


def project(lenses, directions):
    """For each lens, the pixel positions of the same (M, 3) directions."""
    import pycolmap

    return [pycolmap.Camera(**lens).img_from_cam(np.array(directions)) for lens in lenses]
