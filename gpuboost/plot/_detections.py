"""Boxes over a picture."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from gpuboost._arrays import to_host
from gpuboost._images.pictures import read_picture
from gpuboost._inputs.tensors import as_array
from gpuboost.plot._canvas import axes_or_new

_INCHES = 6.4  # the longer side of a new figure


def detections(image: Any, boxes: Any, scores: Any = None, ax: Axes | None = None) -> Axes:
    """Draw a picture with the (x, y, width, height) boxes that `detect` found, and perhaps their scores.

    Examples
    --------
    >>> len(detections(np.zeros((40, 60)), [[10, 5, 24, 24]]).patches)
    1
    """
    pixels, boxes = to_host(read_picture(image, "image")), to_host(as_array(boxes))
    if len(boxes) and boxes.shape[1:] != (4,):
        raise ValueError(f"boxes must have shape (n, 4), for x, y, width and height; got {boxes.shape}.")
    if scores is not None and len(scores) != len(boxes):
        raise ValueError(f"scores has {len(scores)} entries for {len(boxes)} boxes; pass one for each.")
    height, width = pixels.shape[:2]
    ax = axes_or_new(ax, *np.maximum(_INCHES * np.array([width, height]) / max(width, height), 1))
    ax.imshow(pixels, cmap="gray", vmin=0, vmax=255, extent=(0, width, height, 0))
    for index, (x, y, across, down) in enumerate(boxes.tolist()):
        ax.add_patch(Rectangle((x, y), across, down, fill=False, edgecolor="lime", linewidth=1.5))
        if scores is not None:
            label = {"facecolor": "lime", "linewidth": 0, "pad": 1}
            ax.text(x, y, f"{scores[index]:.1f}", size=8, va="bottom", bbox=label)
    ax.set_axis_off()
    return ax
