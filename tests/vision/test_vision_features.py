import math

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage.feature import haar_like_feature, haar_like_feature_coord
from skimage.transform import integral_image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from gpuboost._arrays import to_host
from gpuboost._images import table as _table
from gpuboost._images.table import HaarTable
from gpuboost._images.window import Window
from gpuboost.backends.cpu import CpuBackend
from gpuboost.backends.portable import Backend
from gpuboost.vision import FEATURE_TYPES, HaarFeatures


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def scikit_image_values(images, types=None):
    height, width = images.shape[1:]
    wide = images.astype(np.float64 if images.dtype.kind == "f" else np.int64)
    return np.stack([haar_like_feature(integral_image(image), 0, 0, width, height, types) for image in wide])


def standardised(images):
    return (images - images.mean(axis=(1, 2), keepdims=True)) / images.std(axis=(1, 2), keepdims=True)


def test_a_24_by_24_window_has_scikit_images_features_in_its_order():
    images = noise(1, 24, 24)
    values = HaarFeatures().fit_transform(images)
    assert values.shape == (1, 162_336)
    assert_array_equal(values, scikit_image_values(images))


@pytest.mark.parametrize("shape", [(1, 2), (3, 1), (2, 2), (4, 9), (7, 5)])
@pytest.mark.parametrize("types", [None, ["type-4", "type-2-y", "type-2-x"]])
def test_other_shapes_and_types_equal_scikit_image(shape, types):
    images = noise(3, *shape)
    values = HaarFeatures(feature_types=types).fit_transform(images)
    assert_array_equal(values, scikit_image_values(images, types))


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", ">i2", "u4", "i8", "f2", "f4", ">f8"])
def test_every_pixel_type_is_summed_without_loss(dtype):
    images = noise(4, 6, 7) > 60
    if (kind := np.dtype(dtype).kind) in "iu":
        limits = np.iinfo(dtype)
        images = np.where(images, min(limits.max, 2**40), np.int64(max(limits.min, -(2**40))))
    elif kind == "f":
        images = 2000 * images + noise(4, 6, 7) / 1024
    images = images.astype(dtype)
    assert_array_equal(HaarFeatures().fit_transform(images), scikit_image_values(images))


@pytest.mark.parametrize("side", [1000, 4200])
def test_large_bright_windows_do_not_overflow(side):
    image = np.zeros((1, side, side), np.uint8)
    image[:, :, side // 2 :] = 255
    whole_window = side * (side // 2) - 1
    haar = HaarFeatures(features=[whole_window])
    assert haar.fit_transform(image).item() == 255 * side * side // 2
    assert haar.describe_feature(0) == f"type-2-x rows 0:{side} columns 0:{side}"


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_float_values_are_close_to_exact_sums_at_any_scale(scale):
    images = np.random.default_rng(0).normal(size=(2, 6, 5)) * scale
    haar = HaarFeatures().fit(images)
    exact = [
        [
            math.fsum(
                sign * pixel
                for top, left, height, width, sign in haar.rectangles(feature)
                for pixel in image[top : top + height, left : left + width].flat
            )
            for feature in range(0, haar.n_features_out_, 5)
        ]
        for image in images
    ]
    assert_allclose(haar.transform(images)[:, ::5], exact, rtol=0, atol=1e-12 * scale)
    normalising = HaarFeatures(normalize=True).fit(images)
    assert_allclose(normalising.transform(images), normalising.transform(images / scale), atol=1e-11)


def test_features_of_a_blank_region_are_exactly_zero():
    images = np.random.default_rng(0).random((5, 8, 8))
    images[:, 4:, 4:] = 0
    haar = HaarFeatures().fit(images)
    is_inside = [min(haar.rectangles(feature)[0][:2]) >= 4 for feature in range(haar.n_features_out_)]
    assert not haar.transform(images)[:, is_inside].any()


def test_normalising_equals_standardising_each_image():
    images = noise(5, 6, 7)
    expected = scikit_image_values(standardised(images))
    haar = HaarFeatures(normalize=True).fit(images)
    assert_allclose(haar.transform(images), expected, atol=1e-11)
    assert_allclose(haar.transform(images / 7 + 1000), expected, atol=1e-9)


@pytest.mark.parametrize("level", [0, np.uint8(255), 0.1, -1e200])
def test_flat_windows_normalise_to_zero(level):
    assert not HaarFeatures(normalize=True).fit_transform(np.full((2, 5, 7), level)).any()


def test_a_window_gets_the_same_bits_in_any_batch():
    images = np.random.default_rng(0).normal(size=(9, 12, 12)) * np.logspace(-4, 4, 9)[:, None, None]
    haar = HaarFeatures(normalize=True).fit(images)
    assert_array_equal(haar.transform(images), np.concatenate([haar.transform([one]) for one in images]))


def test_rectangles_and_names_match_scikit_image():
    haar = HaarFeatures().fit(noise(1, 4, 6))
    coordinates, types = haar_like_feature_coord(6, 4)
    names = haar.get_feature_names_out()
    assert haar.window_shape_ == (4, 6)
    assert len(set(names)) == len(coordinates)
    for feature, (boxes, kind) in enumerate(zip(coordinates, types, strict=True)):
        expected = [
            (top, left, bottom - top + 1, right - left + 1, 1 if place % 2 else -1)
            for place, ((top, left), (bottom, right)) in enumerate(boxes)
        ]
        assert haar.rectangles(feature) == sorted(expected)
        (top, left), (bottom, right) = np.min(boxes, axis=(0, 1)), np.max(boxes, axis=(0, 1)) + 1
        assert names[feature] == f"{kind} rows {top}:{bottom} columns {left}:{right}"


def test_a_subset_keeps_its_order_and_names_a_data_frame():
    images, chosen = noise(3, 6, 6), [600, 0, 301, 450, 0]
    whole = HaarFeatures().fit(images)
    haar = clone(HaarFeatures(features=chosen)).set_output(transform="pandas")
    frame = haar.fit_transform(images)
    assert_array_equal(frame, scikit_image_values(images)[:, chosen])
    assert list(frame.columns) == [whole.describe_feature(feature) for feature in chosen]
    assert haar.rectangles(2) == whole.rectangles(301)


@pytest.mark.parametrize("make", [Backend, lambda: Backend(array_api_strict), lambda: CpuBackend(2)])
@pytest.mark.parametrize(("divisor", "normalize"), [(None, False), (None, True), (255, True)])
def test_the_table_is_the_same_in_any_parts_and_array_library(make, divisor, normalize, monkeypatch):
    images = noise(23, 4, 5) if divisor is None else noise(23, 4, 5) / divisor
    expected = HaarFeatures(normalize=normalize).fit_transform(images)
    backend = make()
    backend.sort_cells = 200
    monkeypatch.setattr(_table, "_BLOCK_CELLS", 23 * 70)
    table = HaarTable(images, Window(4, 5, normalize, FEATURE_TYPES), backend)

    blocks = [to_host(block) for block in table.blocks()]
    assert len(blocks) == 3
    assert_array_equal(np.hstack(blocks), expected)
    rows, features = np.array([22, 3, 3, 9]), np.array([1, 90, 200])
    block, columns = table.take(rows).read(slice(1, 4), features)
    assert_array_equal(to_host(block)[:, columns], expected[np.ix_(rows[1:], features)])


def with_pixel(value):
    images = np.zeros((3, 4, 4))
    images[2, 1, 1] = value
    return images


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((4, 4)), r"X\[None\]"),
        (np.zeros((2, 4, 4, 3)), "colour"),
        (np.zeros((0, 4, 4)), "one or more images"),
        ([np.zeros((4, 4)), np.zeros((4, 5))], "different shapes"),
        (np.zeros((2, 1, 1)), "No feature"),
        (np.zeros((2, 4, 4), complex), "real"),
        (np.full((2, 4, 4), "7"), "real"),
        (np.ma.masked_equal(with_pixel(1), 1), "unmasked"),
        (with_pixel(np.nan), "NaN.* 1 images, first in image 2"),
        (with_pixel(-np.inf), "infinite.*first in image 2"),
        (with_pixel(1e308), "huge.*first in image 2"),
        (np.zeros((1, 1080, 1920), np.uint8), "1080 x 1920 images need .* GB"),
    ],
)
def test_bad_images_are_refused(X, message):
    with pytest.raises(ValueError, match=message):
        HaarFeatures().fit(X)


@pytest.mark.parametrize(
    ("name", "value"),
    [("feature_types", value) for value in ("type-5", [], ["type-4", "type-4"])]
    + [("features", value) for value in ([-1], [136], [], [0.5], [[1]], [True])],
)
def test_bad_parameters_are_refused(name, value):
    with pytest.raises(ValueError, match=f"{name} must"):
        HaarFeatures(**{name: value}).fit(noise(1, 4, 4))


def test_bad_calls_after_fitting_are_refused():
    with pytest.raises(NotFittedError):
        HaarFeatures().transform(noise(1, 24, 20))
    haar = HaarFeatures().fit(noise(1, 24, 20))
    with pytest.raises(ValueError, match="20 x 24 images, but the estimator was fitted on 24 x 20"):
        haar.transform(noise(1, 20, 24))
    with pytest.raises(MemoryError, match="subset"):
        haar.transform(np.broadcast_to(noise(24, 20), (10**9, 24, 20)))
    for feature in (-1, haar.n_features_out_, 1.0):
        with pytest.raises(ValueError, match="feature must be an integer from 0"):
            haar.rectangles(feature)


@pytest.mark.gpu
@pytest.mark.parametrize("normalize", [False, True])
def test_the_gpu_computes_the_same_values(normalize):
    import cupy

    for images in (noise(50, 9, 8), noise(50, 9, 8) / 255):
        expected = HaarFeatures(normalize=normalize).fit_transform(images)
        from_host = HaarFeatures(normalize=normalize, device="cuda").fit_transform(images)
        on_device = HaarFeatures(normalize=normalize).fit_transform(cupy.asarray(images))
        assert isinstance(from_host, np.ndarray)
        assert_allclose(from_host, expected, rtol=1e-14)
        assert_array_equal(on_device.get(), from_host)
