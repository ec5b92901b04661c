"""Pictures as people have them -> the 256 grey levels that cascades are made for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuboost._arrays import Array, namespace_of, on_device_of, to_host
from gpuboost._inputs.tensors import as_array
from gpuboost._layout.scan import LEAST_DEVIATION

MOST_PIXELS = 1 << 28
MOST_SIDE = 1 << 16
_LUMA = 9798, 19235, 3735  # of red, green and blue, out of 2^15, as OpenCV weighs them
_OVERSHOOT = 0.1  # what resampling and filters add to the range of floats


def is_list_of_pictures(given: Any) -> bool:
    """Return whether `given` lists arrays, rather than the rows of one picture."""
    return isinstance(given, list | tuple) and all(
        not isinstance(item, list | tuple) and np.ndim(item) >= 2 for item in given[:1]
    )


def read_windows(given: Any, name: str) -> np.ndarray:
    """Return grey windows of one size. Listed ones share their white only with those of their dtype."""
    if not isinstance(given, list | tuple | Iterator):
        return to_host(read_grey(given, name, n_axes=3))
    parts, alike = [to_host(_as_pixels(each)) for each in given], defaultdict(list)
    if len(sizes := {part.shape[:2] for part in parts}) != 1:
        raise ValueError(f"{name} must be windows, and not of different shapes; got {sorted(sizes)[:3]}.")
    for index, part in enumerate(parts):
        alike[part.dtype, part.shape].append(index)
    windows = np.empty((len(parts), *sizes.pop()), np.uint8)
    for indices in alike.values():
        windows[indices] = read_grey(np.stack([parts[index] for index in indices]), name, n_axes=3)
    return windows


def read_grey(given: Any, name: str, n_axes: int = 2) -> Array:
    pixels = read_picture(given, name, n_axes)
    xp = namespace_of(pixels)
    with on_device_of(pixels):
        if pixels.ndim > n_axes:
            luma = sum(xp.astype(pixels[..., index], xp.int32) * share for index, share in enumerate(_LUMA))
            pixels = xp.astype((luma + (1 << 14)) >> 15, xp.uint8)
        return pixels if pixels.flags.c_contiguous else pixels.copy()


def read_picture(given: Any, name: str, n_axes: int = 2) -> Array:
    """Return uint8 pixels on the device where they are: grey, or with a further axis for RGB."""
    if isinstance(given, list | tuple) and len(shapes := {np.shape(item) for item in given}) > 1:
        raise ValueError(f"{name} has parts of different shapes, {sorted(shapes)[:3]}; resize them to one.")
    pixels = _as_pixels(given)
    if pixels.dtype.kind not in "biuf" or isinstance(pixels, np.ma.MaskedArray):
        raise ValueError(f"{name} must be an array of real, unmasked pixels; got {given!r:.60}.")
    if pixels.ndim != n_axes and (pixels.ndim != n_axes + 1 or not 1 <= pixels.shape[-1] <= 4):
        axes = "height, width" if n_axes == 2 else "n, height, width"
        remedy = " Pass several pictures as a list." if n_axes == 2 and pixels.ndim > 2 else ""
        raise ValueError(
            f"{name} must have shape ({axes}), or up to 4 channels after those; got {pixels.shape}.{remedy}"
        )
    height, width = pixels.shape[n_axes - 2 : n_axes]
    if height * width > MOST_PIXELS or max(height, width) > MOST_SIDE:
        raise ValueError(
            f"{name} is {height:,} x {width:,}, and the limits are {MOST_PIXELS:,} pixels and "
            f"{MOST_SIDE:,} a side; shrink it or cut it up."
        )
    with on_device_of(pixels):
        if pixels.ndim > n_axes:  # without alpha
            pixels = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
        return pixels if pixels.dtype == np.uint8 else _to_bytes(pixels, name)


def _as_pixels(given: Any) -> Array:
    is_coded = getattr(given, "mode", None) in ("P", "PA", "CMYK", "YCbCr", "HSV", "LAB")  # Pillow's
    return as_array(given.convert("RGB") if is_coded else given)


def _to_bytes(pixels: Array, name: str) -> Array:
    """Take white to be the first of its usual values that no pixel exceeds."""
    xp, kind = namespace_of(pixels), pixels.dtype.kind
    low, high = (float(pixels.min()), float(pixels.max())) if pixels.size else (0.0, 0.0)
    if not np.isfinite([low, high]).all():
        raise ValueError(f"{name} has NaN or infinite pixels; fill them in.")
    whites, slack = {"b": ([1], 0), "f": ([1, 255], _OVERSHOOT)}.get(kind, ([255, 65535], 0))
    white = next((white for white in whites if -slack * white <= low and high <= (1 + slack) * white), None)
    # So dark a picture may have another scale, as 14 bits in 16 have, unless it holds whole grey levels.
    is_dark = white != whites[0] and low < high <= (2 * LEAST_DEVIATION if kind == "f" else 1 << 14)
    if white is None or (is_dark and (pixels % (white // 255)).any()):
        raise ValueError(
            f"{name} has {pixels.dtype} pixels from {low:g} to {high:g}, so it is unclear what is white. "
            "Scale them to uint8, or to floats from 0 to 1."
        )
    levels = xp.astype(pixels, xp.float32)
    levels *= 255 / white
    return xp.astype(xp.rint(levels.clip(0, 255, out=levels), out=levels), xp.uint8)
