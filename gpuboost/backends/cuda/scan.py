"""Running a cascade's stages on a GPU: a thread takes a window, and leaves when a stage rejects it."""

from __future__ import annotations

from typing import Any

import cupy

from gpuboost._arrays import Array
from gpuboost._layout.scan import LBP_TREES, REJECTED, TOO_FLAT, Stages, next_margin, window_formulas
from gpuboost.backends.cuda.device import Gpu
from gpuboost.backends.cuda.jit import device_rawkernel, first_item, item_stride, launch, rawkernel, xp


class CudaScanning(Gpu):
    def stage_margins(self, sums: Array, places: Array, offsets: Array, stages: Stages, count: int) -> Array:
        margins = xp.empty(places.shape, dtype=xp.float64)
        tables = map(xp.asarray, (stages.reals, stages.links, stages.starts, stages.bars[:count]))
        launch(_run_stages, len(places), sums, places, offsets, *tables, stages.kind, stages.area, margins)
        return margins


@device_rawkernel
def _load(sums: Array, place: int, offset: int) -> int:
    return sums[place + offset]


@device_rawkernel
def _where(condition: bool, chosen: Any, other: Any) -> Any:
    return chosen if condition else other


_next_margin = device_rawkernel(next_margin)
_, _scale_at, _has_contrast, _stage_sum = window_formulas(
    device_rawkernel, _load, _where, cupy.sqrt, cupy.int32, cupy.float32, cupy.float64
)


@rawkernel
def _run_stages(
    sums: Array,
    places: Array,
    offsets: Array,
    reals: Array,
    links: Array,
    starts: Array,
    bars: Array,
    kind: int,
    area: float,
    margins: Array,
) -> None:
    for window in range(first_item(), len(places), item_stride()):
        place = places[window]
        scale = _scale_at(sums, place, offsets, len(reals), area)
        margin, stage = 0.0 if kind == LBP_TREES or _has_contrast(scale, area) else TOO_FLAT, 0
        while stage < len(bars) and margin >= 0:
            total = _stage_sum(
                sums, place, scale, offsets, reals, links, kind, starts[stage], starts[stage + 1]
            )
            margin = _next_margin(margin, total - bars[stage]) if total >= bars[stage] else REJECTED
            stage += 1
        margins[window] = margin
