"""The layout of meta.json, in versions 1 to 3."""

from typing import Annotated

from msgspec import Meta as Rule
from msgspec import Struct, field

PALETTE_ROW = 64  # entries
Count = Annotated[int, Rule(ge=0)]
Vector = tuple[float, float, float]


class Attribute(Struct, omit_defaults=True):
    """Bytes stand for the entries of `codebook`; or for even steps from `mins` to `maxs`, by channel or for all."""

    files: list[str]
    codebook: list[float | None] | None = None  # JavaScript writes null for an infinity
    mins: list[float] | float | None = None
    maxs: list[float] | float | None = None
    shape: list[Count] | None = None
    count: Count | None = None
    bands: Count | None = None


class Own(Struct):
    """What SOG has no place for. Other readers skip it."""

    origin: Vector = (0, 0, 0)
    antialiased: bool = False


class Version(Struct):
    version: int = 1
    lods: object = field(name="lodLevels", default=None)


class Meta(Struct, kw_only=True, omit_defaults=True):
    version: int = 1
    asset: object = None
    count: Count | None = None
    model: str | None = None
    antialias: bool = False  # the mark of early writers
    means: Attribute
    scales: Attribute
    quats: Attribute
    sh0: Attribute
    higher: Attribute | None = field(name="shN", default=None)
    splatworks: Own | None = None
