"""Kinds of value, with their limits, that many settings share."""

from typing import Annotated

from msgspec import Meta

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Layers = Annotated[tuple[Annotated[int, Meta(ge=1, le=8192)], ...], Meta(min_length=1, max_length=16)]
Whole = Annotated[int, Meta(ge=0)]
Discount = Annotated[float, Meta(ge=0, lt=1)]
