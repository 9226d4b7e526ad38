"""The measures of the video stabilisation literature, from pixels alone. Pictures are (H, W, 3) uint8 RGB.

C, D and S are those of DIFRINT (Choi and Kweon, 2020). D* and PSNR* are StabiGS's: `anisotropy` and `psnr` between an
output and the true picture from its pose. Anisotropy is a ratio of singular values; many papers take eigenvalues, which
a rotation makes complex and equal in size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from splatworks.threads import in_threads

RATIO, FEWEST_MATCHES, RANSAC_PIXELS, LOWEST_FREQUENCIES = 0.7, 11, 5.0, 5


@dataclass(frozen=True, eq=False)
class Features:
    """SIFT's places (N, 2), with the first pixel's centre at 0, and descriptors (N, 128)."""

    xy: np.ndarray
    descriptors: np.ndarray

    @classmethod
    def of(cls, picture: np.ndarray) -> "Features":
        keys, descriptors = cv2.SIFT.create().detectAndCompute(cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY), None)
        return cls(np.array([key.pt for key in keys], np.float32), descriptors)


def homography(a: Features, b: Features) -> np.ndarray:
    """`b_from_a`, (3, 3), with 1 in its last place. NaN if too few features match, and so is every measure of it."""
    found = None
    if min(len(a.xy), len(b.xy)) >= FEWEST_MATCHES:
        # OpenCV's brute-force matcher finds the same pairs, several times slower.
        squared = (b.descriptors**2).sum(axis=1) - 2 * a.descriptors @ b.descriptors.T
        rows, nearest, lengths = np.arange(len(a.xy)), squared.argmin(axis=1), (a.descriptors**2).sum(axis=1)
        best, squared[rows, nearest] = squared[rows, nearest] + lengths, np.inf
        good = best < RATIO**2 * (squared.min(axis=1) + lengths)
        if good.sum() >= FEWEST_MATCHES:
            found, _ = cv2.findHomography(a.xy[good], b.xy[nearest[good]], cv2.RANSAC, RANSAC_PIXELS)
    return np.full((3, 3), np.nan) if found is None else found


def cropping(output_from_source: np.ndarray) -> float:
    """C, from each frame's homography (N, 3, 3): the mean share of the view's width that is kept, at most 1."""
    return float(np.minimum(np.mean(1 / np.linalg.norm(output_from_source[:, 0, :2], axis=1)), 1))


def anisotropy(homographies: np.ndarray) -> float:
    """The smaller over the larger singular value of the upper left 2 x 2 block, for the worst of (N, 3, 3)."""
    if not np.isfinite(homographies).all():
        return np.nan
    larger, smaller = np.linalg.svd(homographies[:, :2, :2], compute_uv=False).T
    return float(np.min(smaller / larger))


def low_share(signal: np.ndarray) -> float:
    """The lowest frequencies' share of the half spectrum's power, without the constant term. 1 for a constant."""
    power = abs(np.fft.rfft(signal - signal[0])[1:]) ** 2
    return float(power[:LOWEST_FREQUENCIES].sum() / power.sum()) if power.any() else 1.0


def stability(next_from_this: np.ndarray) -> tuple[float, float]:
    """S is the mean of these two shares, of translation and of rotation, from the homographies between frames.

    As in DIFRINT's script, each homography joins the chain on the right, and the product is not scaled again. The
    spectrum is that of a periodic signal, so a camera that ends away from its start loses: an even pan scores 0.89.
    """
    chain = np.array(next_from_this)
    for index in range(1, len(chain)):
        chain[index] = chain[index - 1] @ chain[index]
    return low_share(np.hypot(chain[:, 0, 2], chain[:, 1, 2])), low_share(np.arctan2(chain[:, 1, 0], chain[:, 0, 0]))


def psnr(pictures: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> float:
    """The mean of the frames' PSNR."""
    return float(np.mean([cv2.PSNR(a, b) for a, b in zip(pictures, references, strict=True)]))


def pooled_psnr(pictures: Sequence[np.ndarray], references: Sequence[np.ndarray], where: Sequence[np.ndarray]) -> float:
    """Of one mean error over the pixels of all frames where the masks (H, W) hold. NaN if there are none."""
    ours, true = (
        np.concatenate([a[mask] for a, mask in zip(each, where, strict=True)]) for each in (pictures, references)
    )
    return cv2.PSNR(ours, true) if len(ours) else np.nan


def between(first: Sequence[Features], second: Sequence[Features]) -> np.ndarray:
    """`second_from_first` for each frame, (N, 3, 3)."""
    return np.array(in_threads(lambda pair: homography(*pair), zip(first, second, strict=True)))


def without_reference(source: Sequence[Features], output: Sequence[np.ndarray]) -> dict[str, float]:
    """C, D, S with its two halves, and ITF, which is the PSNR between one frame and the next."""
    features = in_threads(Features.of, output)
    output_from_source = between(source, features)
    moving, turning = stability(between(features[:-1], features[1:]))
    return {
        "C": cropping(output_from_source),
        "D": anisotropy(output_from_source),
        "S": (moving + turning) / 2,
        "S move": moving,
        "S turn": turning,
        "ITF": psnr(output[:-1], output[1:]),
    }


def with_reference(output: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> dict[str, float]:
    """D*, of the worst frame as D is, and PSNR*."""
    true, ours = (in_threads(Features.of, each) for each in (references, output))
    return {"D*": anisotropy(between(true, ours)), "PSNR*": psnr(output, references)}
