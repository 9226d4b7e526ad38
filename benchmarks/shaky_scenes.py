"""Three outdoor scenes made from a seed, for shaky_studio.py. Metres, with -y up and the ground at y = 0."""

import functools
from collections.abc import Sequence

import cv2
import numpy as np
import trimesh
from scipy import fft
from turntable_studio import block, collage, unit

SIDE = 2048  # of every texture: 16 m of ground before it comes round, and by then under other stains
PLASTER, BRICK, PAVING, LITTER, BARK, PRINT, STAINS = range(7)
WALLS = (1.0, 0.9, 0.72), (0.95, 0.66, 0.52), (0.78, 0.84, 0.88), (0.96, 0.94, 0.9), (0.82, 0.84, 0.66)
STONE, IRON, TIMBER, GLASS = (1.0, 0.95, 0.85), (0.36, 0.4, 0.42), (0.72, 0.58, 0.46), (0.4, 0.46, 0.54)

Vector = Sequence[float] | np.ndarray


# Textures are (SIDE, SIDE, 3) uint8 sRGB.


def pink_noise(rng: np.random.Generator, stretch: float = 1.0, slope: float = 1.0) -> np.ndarray:
    """(SIDE, SIDE) of unit variance, whose amplitude falls as 1 / f^slope. It is `stretch` times longer downwards."""
    frequency = np.hypot(stretch * fft.fftfreq(SIDE)[:, None], fft.rfftfreq(SIDE)).astype(np.float32)
    spectrum = rng.standard_normal((*frequency.shape, 2), np.float32).view(np.complex64)[..., 0]
    field = fft.irfft2(spectrum / (frequency + 2 / SIDE) ** slope)
    return (field - field.mean()) / field.std()


def dead_leaves(rng: np.random.Generator, count: int, contrast: float, stretch: float = 1.0) -> np.ndarray:
    """Overlapping polygons whose radii have the density 1 / r^3, which gives edges at every scale as in photos."""
    picture = np.full((SIDE, SIDE, 3), 170, np.uint8)
    radii = np.minimum(4 / np.sqrt(rng.random((count, 1, 1))), 90) * rng.uniform(0.6, 1.4, (count, 5, 1))
    angles = 2 * np.pi * (np.arange(5) + rng.random((count, 5))) / 5
    corners = rng.uniform(0, SIDE, (count, 1, 2)) + radii * np.stack([np.cos(angles), stretch * np.sin(angles)], -1)
    colours = 170 + contrast * (rng.normal(size=(count, 1)) + 0.22 * rng.normal(size=(count, 3)))
    for polygon, colour in zip(corners.astype(np.int32), colours.tolist(), strict=True):
        cv2.fillConvexPoly(picture, polygon, colour)
    return picture


def masonry(rng: np.random.Generator, course: int, joint: int) -> np.ndarray:
    """Rows `course` texels high, of stones that differ in length and colour."""
    picture = np.full((SIDE, SIDE, 3), joint, np.uint8)
    for top in range(0, SIDE, course):
        ends = np.cumsum(course * rng.uniform(1.0, 3.0, SIDE // course + 3)).astype(int) - 3 * course
        for left, right in np.c_[ends[:-1], ends[1:]].clip(0, SIDE):
            picture[top + 2 : top + course, left + 2 : right] = (rng.normal(165, 17) + rng.normal(0, 3, 3)).clip(0, 255)
    return picture


def textures(rng: np.random.Generator) -> list[np.ndarray]:
    """In the order of PLASTER to STAINS."""
    grain, flecks = pink_noise(rng), dead_leaves(rng, 40_000, 12).astype(np.float32) / 170
    printed = np.vstack([np.hstack([collage(rng), collage(rng)]) for _ in range(2)]).astype(np.float32)
    pictures = [
        (np.full(3, 178, np.float32), 0.06 * grain),
        (masonry(rng, 16, 200), 0.06 * grain),
        (masonry(rng, 32, 105), 0.07 * grain),
        (dead_leaves(rng, 60_000, 26), 0.1 * grain),
        (dead_leaves(rng, 15_000, 22, stretch=4), 0.14 * pink_noise(rng, stretch=4)),
        (0.55 * printed + 0.45 * printed.mean(axis=2, keepdims=True), 0.04 * grain),
    ]
    worn = [picture * flecks * (1 + wear[..., None]) for picture, wear in pictures]
    stains = cv2.cvtColor(128 + 32 * pink_noise(rng, slope=1.5), cv2.COLOR_GRAY2RGB)
    return [picture.clip(0, 255).astype(np.uint8) for picture in (*worn, stains)]


@functools.cache
def _unit_shape(sides: int) -> np.ndarray:
    """(F, 3, 3) triangles of a prism that stands on the origin, or with no sides of a ball."""
    shape = block((1, 1, 1), (0, 0, 0), sides=sides) if sides else trimesh.creation.icosphere(1, 0.5)
    return np.array(shape.triangles)


class Site:
    """Triangles with their finish. Things are placed in a frame that `stand_at` sets."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.triangles: list[np.ndarray] = []  # (F, 3, 3) each
        self.finishes: list[np.ndarray] = []  # (F, 7) each: texture, metres a texel, two offsets in texels, sRGB tint
        self.stand_at(0, 0)

    def stand_at(self, x: float, z: float, degrees: float = 0.0) -> None:
        self.origin, self.turn = np.array([x, 0, z]), cv2.Rodrigues(np.radians([0.0, degrees, 0.0]))[0]

    def add(self, triangles: np.ndarray, texture: int, texel: float, tint: Vector) -> None:
        finish = [texture, texel, *self.rng.uniform(0, SIDE, 2), *(np.array(tint) * self.rng.uniform(0.9, 1.05))]
        self.triangles.append(triangles @ self.turn.T + self.origin)
        self.finishes.append(np.tile(finish, (len(triangles), 1)))

    def solid(
        self, size: Vector, base: Vector, texture: int, tint: Vector, texel: float = 0.01, sides: int = 4
    ) -> None:
        self.add(_unit_shape(sides) * size + base, texture, texel, tint)

    def building(self, width: float, floors: int, depth: float = 8.0) -> None:
        """Its front runs from the origin along +x and faces -z."""
        rng, storey = self.rng, self.rng.uniform(2.8, 3.3)
        texture, tint = rng.choice([PLASTER, BRICK]), WALLS[rng.integers(len(WALLS))]
        self.solid((width, floors * storey, depth), (width / 2, 0, depth / 2), texture, tint)
        self.solid((width + 0.2, 0.3, depth + 0.6), (width / 2, -floors * storey, depth / 2), PLASTER, STONE)
        self.solid((0.7, 1.2, 0.7), (rng.uniform(1, width - 1), -floors * storey, 1.2), BRICK, WALLS[1])
        self.solid((width, rng.uniform(0.4, 0.7), 0.12), (width / 2, 0, 0), PAVING, STONE)
        self.solid((0.1, floors * storey, 0.1), (0.2, 0, -0.1), PLASTER, IRON, sides=8)
        bays, paint = int(width / rng.uniform(1.8, 2.4)), rng.uniform(0.45, 0.7, 3)
        wide, high = rng.uniform(0.8, 1.15), rng.uniform(1.3, 1.7)
        for floor, bay in np.ndindex(floors, bays):
            x, y = (bay + 0.5) * width / bays, -floor * storey - 0.95
            if floor == 0 and rng.random() < 0.4:  # a door under a sign
                self.solid((1.1, 2.2, 0.2), (x, 0, 0), BARK, paint, 0.006)
                self.solid((1.7, 0.45, rng.uniform(0.2, 1.4)), (x, -2.3, 0), PRINT, STONE, 0.008)
                continue
            self.solid((wide + 0.2, high + 0.1, 0.08), (x, y, 0), PLASTER, WALLS[3])
            self.solid((wide, high, 0.1), (x, y, 0), PRINT, np.array(GLASS) * rng.uniform(0.6, 1.5), 0.012)
            self.solid((0.06, high, 0.14), (x, y, 0), PLASTER, WALLS[3])
            self.solid((wide + 0.35, 0.09, 0.36), (x, y + 0.09, 0), PLASTER, STONE)
            if rng.random() < 0.35:
                self.solid((0.4, high, 0.16), (x + rng.choice([-1, 1]) * (wide / 2 + 0.3), y, 0), BARK, paint)

    def foliage(self, centre: Vector, radius: float, leaf: float) -> None:
        """Clumps with loose leaves around them."""
        rng = self.rng
        for place in centre + radius * rng.uniform(-0.6, 0.6, (7, 3)) * (1, 0.7, 1):
            tint = np.array([0.5, 0.66, 0.34]) + rng.uniform(-0.07, 0.07, 3)
            self.solid(radius * rng.uniform(0.7, 1.1, 3), place, LITTER, tint, leaf / 10, sides=0)
            stalks = place + 0.5 * radius * unit(rng.normal(size=(45, 1, 3)))
            self.add(stalks + leaf * rng.uniform(-1, 1, (45, 3, 3)), LITTER, leaf / 10, 1.1 * tint)

    def tree(self, girth: float, height: float, texel: float = 0.008) -> None:
        trunk = _unit_shape(12) * (girth, height, girth)
        trunk[..., ::2] += trunk[..., 1:2] * (trunk[..., ::2] * 0.35 / height + self.rng.uniform(-0.06, 0.06, 2))
        self.add(trunk, BARK, texel, TIMBER)
        self.foliage((0, -height, 0), 0.4 * height, 0.22)

    def lamp(self) -> None:
        self.solid((0.2, 0.9, 0.2), (0, 0, 0), LITTER, IRON, 0.004, sides=12)
        self.solid((0.11, 3.6, 0.11), (0, 0, 0), LITTER, IRON, 0.004, sides=12)
        self.solid((0.35, 0.4, 0.35), (0, -3.6, 0), PLASTER, STONE, sides=6)
        self.solid((0.5, 0.6, 0.13), (0.2, -self.rng.uniform(1.7, 2.3), 0), PRINT, STONE, 0.004)

    def crates(self) -> None:
        y = 0.0
        for size in sorted(self.rng.uniform(0.45, 0.95, self.rng.integers(1, 4)), reverse=True):
            self.solid((size, 0.7 * size, size), (self.rng.uniform(-0.1, 0.1), y, 0), PRINT, WALLS[0], 0.004)
            y -= 0.7 * size

    def van(self) -> None:
        paint = self.rng.uniform(0.75, 1.0, 3)
        self.solid((1.7, 1.6, 2.8), (0, -0.3, 0), PRINT, paint, 0.007)
        self.solid((1.6, 0.9, 1.2), (0, -0.3, 2.0), PLASTER, paint)
        for x, z in (-0.75, -0.9), (0.75, -0.9), (-0.75, 1.9), (0.75, 1.9):
            self.solid((0.3, 0.65, 0.65), (x, -0.3, z), PLASTER, (0.2, 0.2, 0.2), sides=0)

    def column(self, height: float) -> None:
        self.solid((0.75, 0.35, 0.75), (0, 0, 0), LITTER, STONE, 0.006)
        self.solid((0.5, height, 0.5), (0, 0, 0), PLASTER, STONE, 0.006, sides=16)
        self.solid((0.75, 0.25, 0.75), (0, -height, 0), LITTER, STONE, 0.006)

    def terrace(self, start: Vector, degrees: float, length: float, floors: tuple[int, int]) -> None:
        """Buildings side by side from `start` (x, z), along +x turned by `degrees`."""
        along, done = np.array([np.cos(np.radians(degrees)), -np.sin(np.radians(degrees))]), 0.0
        while done < length:
            width, set_back = self.rng.uniform(5, 9), self.rng.uniform(0, 0.7)
            x, z = start + done * along + set_back * along[::-1] * (-1, 1)
            self.stand_at(x, z, degrees)
            self.building(width, int(self.rng.integers(floors[0], floors[1] + 1)))
            done += width


def street() -> Site:
    """For a walk from the origin along +z."""
    site = Site(1)
    site.solid((300, 1, 300), (0, 1, 0), PAVING, (0.88, 0.86, 0.84), 0.007)
    for x in -4.6, 5.6:
        site.solid((3.4, 0.13, 70), (x, 0, 25), BRICK, (0.95, 0.85, 0.76))
    site.terrace((-5.0, -3), -90, 36, (2, 3))
    site.terrace((6.0, 36), 90, 38, (2, 3))
    site.terrace((-16, 48), 0, 34, (2, 4))
    for x, z in (-1.3, 4.8), (2.0, 7.2), (-1.4, 9.8), (4.1, 16), (-3.1, 21), (4.1, 28):
        site.stand_at(x, z, site.rng.uniform(-30, 30))
        site.lamp()
    for x, z in (2.1, 5.4), (-1.9, 7.9), (-3.8, 7.0), (4.6, 10), (1.9, 10.6), (-3.6, 14), (-1.2, 24):
        site.stand_at(x, z, site.rng.uniform(0, 90))
        site.crates()
    for x, z in (2.9, 13.5), (-2.0, 17.5), (2.8, 25):
        site.stand_at(x, z, site.rng.uniform(-4, 4))
        site.van()
    for x, z in (4.3, 20), (-3.3, 29), (3, 41):
        site.stand_at(x, z)
        site.tree(0.3, 4.5, 0.015)
    return site


def garden() -> Site:
    """For a walk from the origin along +x, looking along +z."""
    site = Site(2)
    rng = site.rng
    site.solid((300, 1, 300), (0, 1, 0), LITTER, (0.68, 0.72, 0.46), 0.008)
    site.solid((1.4, 0.03, 14), (3.6, 0, 6), PAVING, STONE, 0.008)
    site.stand_at(0.5, 13, -12)
    site.building(9, 2)
    site.stand_at(-15, 27, 20)
    site.building(8, 1)
    near = (0.9, 2.6, 0.24), (5.2, 3.0, 0.3), (-1.7, 4.8, 0.36), (3.2, 4.2, 0.26), (7.4, 6.2, 0.42), (-1.6, 9, 0.4)
    for x, z, girth in near:
        site.stand_at(x, z)
        site.tree(girth, rng.uniform(4.6, 6), 0.0015 * z)
    for x in np.arange(-32, 44, 2.5):
        site.stand_at(x + rng.uniform(-1.5, 1.5), rng.uniform(26, 48))
        site.tree(0.5, rng.uniform(4, 7), 0.04)
    for x, z in (-0.5, 7), (1.4, 10.5), (5.6, 8.4), (9.5, 10), (-5, 12), (12.5, 14), (-2.5, 16):
        site.stand_at(x, z)
        site.foliage((0, -0.45, 0), rng.uniform(0.6, 1.0), 0.1)
    site.stand_at(4.7, 7.2, 8)
    for x in np.arange(0, 8, 0.4):
        site.solid((0.13, rng.uniform(0.85, 1.0), 0.04), (x, 0, 0), BARK, STONE, 0.006)
    site.solid((8, 0.09, 0.04), (4, -0.6, 0.04), BARK, STONE, 0.006)
    for x, z in (1.7, 6.6), (6.0, 5.2):
        site.stand_at(x, z, rng.uniform(0, 90))
        site.crates()
    return site


def square() -> Site:
    """For turning near the origin, from left of +z to right of it."""
    site = Site(3)
    rng = site.rng
    site.solid((300, 1, 300), (0, 1, 0), PAVING, STONE, 0.008)
    site.terrace((-18, 19), 0, 36, (2, 3))
    site.terrace((-15, -12), -90, 30, (2, 3))
    site.terrace((17, 18), 90, 30, (1, 3))
    for start, degrees, count in ((-7.5, 1.5), -58, 5), ((3.5, 9.5), 50, 5):
        for index in range(count):
            site.stand_at(*start, degrees)
            x, _, z = site.origin + 2.2 * index * site.turn[:, 0]
            site.stand_at(x, z, degrees)
            site.column(3.8)
        site.stand_at(*start, degrees)
        site.solid((2.2 * count - 1.2, 0.65, 0.8), (1.1 * (count - 1), -4.05, 0), BRICK, STONE)
    site.stand_at(0.6, 7.5, 20)
    for step in range(3):
        site.solid((2.6 - 0.6 * step, 0.2, 2.6 - 0.6 * step), (0, -0.2 * step, 0), LITTER, STONE, 0.008)
    site.solid((0.8, 2.4, 0.8), (0, -0.6, 0), PRINT, STONE, 0.006)
    site.solid((0.9, 0.9, 0.9), (0, -3.4, 0), LITTER, IRON, sides=0)
    for x, z in (-1.9, 3.0), (4.2, 2.2):
        site.stand_at(x, z, 30)
        site.column(3.2)
    for x, z in (2.6, 4.2), (-4.2, 2.2), (6.0, 0.6), (-2.6, 11), (9, 8):
        site.stand_at(x, z, rng.uniform(0, 90))
        site.crates()
    for x, z in (-10, 9), (5, 15), (12, 2):
        site.stand_at(x, z)
        site.tree(0.35, 4.6, 0.015)
        site.stand_at(0.7 * x + 1, 0.7 * z - 2, rng.uniform(0, 90))
        site.lamp()
    return site
