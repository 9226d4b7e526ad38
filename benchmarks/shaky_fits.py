"""Fits between a stabiliser's cameras, the true ones and warps of the picture."""

from dataclasses import replace

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from splatworks.geometry.camera import Camera

GRID = np.s_[4::8, 4::8]  # the pixels that warps are fitted to


def true_scale(found: np.ndarray, true: np.ndarray) -> float:
    """The scale of the similarity that best lays positions (N, 3) on the true ones. 0 if they never move."""
    if np.ptp(found, axis=0).max() <= 1e-9 * abs(found).max():
        return 0.0
    found, true = found - found.mean(axis=0), true - true.mean(axis=0)
    u, strengths, vt = np.linalg.svd(true.T @ found)
    return float(strengths @ (1, 1, np.sign(np.linalg.det(u @ vt))) / np.sum(found**2))


def corrected(true: np.ndarray, source: np.ndarray, steady: np.ndarray) -> np.ndarray:
    """The true poses, each moved as `steady` is from `source`. All are world_from_cam (N, 4, 4), in any units."""
    correction = np.linalg.inv(source) @ steady
    correction[:, :3, 3] *= true_scale(source[:, :3, 3], true[:, :3, 3])
    return true @ correction


def centres(camera: Camera) -> np.ndarray:
    """(H, W, 2) as OpenCV counts them, from 0."""
    return np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height))).astype(float)


def inside(xy: np.ndarray, camera: Camera) -> np.ndarray:
    within = (xy >= -0.5) & (xy <= (camera.width - 0.5, camera.height - 0.5))
    return within[..., 0] & within[..., 1]


def mapped(homography: np.ndarray, xy: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(xy.reshape(1, -1, 2), homography).reshape(xy.shape)


def robust_homography(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`b_from_a` for points (N, 2). The loss levels off beyond a pixel, as the error of a misplaced picture does."""

    def errors(entries: np.ndarray) -> np.ndarray:
        return (mapped(np.append(entries, 1).reshape(3, 3), a) - b).ravel()

    start = cv2.findHomography(a, b, cv2.RANSAC, 1.0)[0].ravel()[:8]
    return np.append(least_squares(errors, start, loss="cauchy", x_scale="jac", ftol=1e-4).x, 1).reshape(3, 3)


def turned_and_zoomed(camera: Camera, output_from_source: np.ndarray) -> Camera:
    """The camera at the same place whose picture comes closest to this warp of its own."""
    xy = centres(camera)[GRID].reshape(-1, 2)
    rays = np.c_[(xy + 0.5 - (camera.cx, camera.cy)) / (camera.fx, camera.fy), np.ones(len(xy))]
    points, wanted = camera.center + rays @ camera.cam_from_world[:3, :3], mapped(output_from_source, xy) + 0.5

    def changed(change: np.ndarray) -> Camera:
        pose, zoom = camera.cam_from_world.copy(), np.exp(change[3])
        pose[:3] = Rotation.from_rotvec(change[:3]).as_matrix() @ pose[:3]
        return replace(camera, fx=zoom * camera.fx, fy=zoom * camera.fy, cam_from_world=pose)

    return changed(least_squares(lambda change: (changed(change).project(points)[0] - wanted).ravel(), np.zeros(4)).x)
