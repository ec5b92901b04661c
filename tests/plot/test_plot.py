import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.text import Text
from sklearn.datasets import load_diabetes, load_digits

from gpuboost import AdaBoostClassifier, AdaBoostRegressor, explain, plot
from gpuboost.vision import HaarClassifier

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def close_figures():
    plt.close("all")  # doctests leave theirs open
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def fitted():
    X, y = load_digits(return_X_y=True)
    X, y = X[np.isin(y, [3, 8])], y[np.isin(y, [3, 8])]
    return AdaBoostClassifier(n_estimators=6).fit(X, y), X, y


def drawn_texts(ax):
    """Drawing fails if a label such as "$^$" is read as a formula."""
    figure = np.ravel(ax)[0].figure
    figure.draw_without_rendering()
    return {text.get_text() for text in figure.findobj(Text)}


@pytest.mark.parametrize("name", sorted(set(plot.__all__) - {"haar_features", "tree"}))
def test_each_picture_goes_in_the_given_axes(fitted, name):
    ax = plt.subplots()[1]
    arguments = fitted[:1] if name in ("importances", "shape_functions") else fitted
    if name == "detections":
        arguments = np.eye(20), [[2, 3, 8, 8]], [1.0]
    assert getattr(plot, name)(*arguments, ax=ax) is ax
    assert ax.has_data() or all(panel.has_data() for panel in ax.child_axes or [ax])
    assert len(plt.get_fignums()) == 1


def test_the_learning_curve_has_both_errors_and_the_bound(fitted):
    model, X, y = fitted
    training, test, bound = (line.get_ydata() for line in plot.learning_curve(*fitted, X[:50], y[:50]).lines)
    np.testing.assert_allclose(training, [np.mean(labels != y) for labels in model.staged_predict(X)])
    np.testing.assert_allclose(test, [np.mean(labels != y[:50]) for labels in model.staged_predict(X[:50])])
    np.testing.assert_allclose(bound, model.history_["error_bound"])


def test_a_regressors_learning_curve_is_its_squared_error():
    X, y = load_diabetes(return_X_y=True)
    model = AdaBoostRegressor(n_estimators=4).fit(X, y)
    (line,) = plot.learning_curve(model, X, y).lines
    np.testing.assert_allclose(line.get_ydata(), [np.mean((p - y) ** 2) for p in model.staged_predict(X)])


def test_the_heaviest_rows_are_marked(fitted):
    model, X, y = fitted
    weights = np.array(list(model.staged_sample_weights(X, y)))
    ax, row = plot.sample_weights(*fitted, n_marked=2), weights[-1].argmax()
    assert ax.get_legend().get_texts()[0].get_text() == f"row {row}"
    np.testing.assert_allclose(ax.lines[0].get_ydata(), weights[:, row] * len(y))


def test_the_margin_curve_crosses_zero_at_the_error(fitted):
    model, X, y = fitted
    values, shares = plot.margins(*fitted, rounds=[3]).lines[0].get_data()
    assert shares[values < 0].max() == pytest.approx(1 - model.truncate(3).score(X, y))


@pytest.mark.parametrize("convert", [np.asarray, scipy.sparse.coo_array, pd.DataFrame, np.ndarray.tolist])
def test_the_misclassified_images_are_the_wrong_ones(fitted, convert):
    model, X, y = fitted
    wrong = np.flatnonzero(model.predict(X) != y)
    ax = plot.misclassified(model, convert(X), y, n_images=100)
    rows = [int(text.get_text().split()[1]) for text in ax.texts]
    assert sorted(rows) == wrong.tolist()
    np.testing.assert_allclose(ax.images[0].get_array() * 16, X[rows[0]].reshape(8, 8))


@pytest.mark.parametrize("prefix", ["pixel ", None])
def test_an_image_has_its_pixels_in_the_fitted_order(fitted, prefix):
    frame, y = pd.DataFrame(fitted[1]), fitted[2]
    frame = frame.add_prefix(prefix) if prefix else frame
    model = AdaBoostClassifier(n_estimators=2).fit(frame, y)
    images = [plot.misclassified(model, X, y).images[0].get_array() for X in (frame, frame.iloc[:, ::-1])]
    np.testing.assert_array_equal(*images)


def test_with_no_mistake_the_least_sure_are_shown(fitted):
    model, X, _ = fitted
    ax = plot.misclassified(model, X, model.predict(X), n_images=3)
    assert "least sure" in ax.get_title()
    assert ax.texts[0].get_text().startswith(f"row {np.abs(model.decision_function(X)).argmin()}\ntrue ")


def test_importances_as_bars_and_as_pixels(fitted):
    shares = fitted[0].feature_importances_
    bars = plot.importances(fitted[0], n_features=3).patches
    np.testing.assert_allclose([bar.get_width() for bar in bars], np.sort(shares)[:-4:-1])
    pixels = plot.importances(fitted[0], image_shape=(4, 16)).images[0].get_array()
    np.testing.assert_allclose(pixels, shares.reshape(4, 16))


def test_shape_functions_take_a_class_without_weight():
    X, y = np.arange(30.0)[:, None], np.arange(30) // 10
    model = AdaBoostClassifier(class_weight={0: 0}).fit(X, y)
    (panel,) = plot.shape_functions(model, X)
    ends = [line.get_ydata()[-1] for line in panel.lines[:3]]
    np.testing.assert_allclose(ends, explain.shap_values(model, X)[0][-1, 0])


def test_shape_functions_are_the_shap_values():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "kind": rng.choice(list("abc"), 300), "flat": 1})
    y = frame["x"] ** 2 + (frame["kind"] == "b") + rng.normal(size=300) / 3 > 1
    frame.loc[:20, "x"] = np.nan
    model = AdaBoostClassifier(n_estimators=20).fit(frame, y)
    values = explain.shap_values(model, frame)[0]
    steps, bars, flat = plot.shape_functions(model, frame, features=["x", 1, "flat"])
    edges, levels = steps.lines[0].get_data()
    np.testing.assert_allclose(levels[np.searchsorted(edges[1:-1], frame["x"][21:])], values[21:, 0])
    np.testing.assert_allclose(steps.lines[1].get_ydata(), values[0, 0])
    heights = dict(zip("abc", (bar.get_height() for bar in bars.patches), strict=True))
    np.testing.assert_allclose(frame["kind"].map(heights), values[:, 1])
    assert not flat.lines[0].get_ydata().any()


def test_names_with_dollars_and_underscores_stay_text():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"$^$": rng.choice(["$_$", "_k"], 90), "_x": rng.normal(size=90)})
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(90), "D")
    frame["wait"] = pd.to_timedelta(rng.integers(0, 600, 90), "min")
    y = np.array(["_a", "$b^$", "c"])[(frame["$^$"] == "_k") * 1 + (frame["_x"] > 0)]
    model = AdaBoostClassifier(n_estimators=8).fit(frame, y)
    assert {"$^$", "_x"} <= drawn_texts(plot.importances(model))
    panels = plot.shape_functions(model, frame, features=frame.columns)
    assert {"$^$", "$_$", "_k", "_a", "$b^$", "Feb", "5:00:00"} <= drawn_texts(panels)
    images = AdaBoostClassifier().fit(np.eye(4)[:2], ["$^$", "_b"])
    assert "row 0\ntrue $^$" in drawn_texts(plot.misclassified(images, np.eye(4)[:2], images.classes_))


def test_haar_features_lie_where_the_model_says(fitted):
    images, y = fitted[1].reshape(-1, 8, 8), fitted[2]
    model = HaarClassifier(n_estimators=3).fit(images, y)
    best, ax = int(model.feature_importances_.argmax()), plt.subplots()[1]
    assert plot.haar_features(model, images[0], n_features=1, ax=ax) is ax
    drawn = [(r.get_y(), r.get_x(), r.get_height(), r.get_width()) for r in ax.patches]
    assert drawn == [rectangle[:4] for rectangle in model.rectangles(best)]
    assert model.describe_feature(best) in drawn_texts(plot.importances(model))
    assert model.describe_feature(best) in str(explain.rules(model))
    assert plot.importances(model, image_shape=(8, 8)).images[0].get_array().sum() == pytest.approx(1)
    assert len(plot.learning_curve(model, images, y).lines) == 2
    with pytest.raises(ValueError, match="window is"):
        plot.haar_features(model, np.zeros((3, 3)))


def test_bad_input_names_the_cause(fitted):
    model, X, y = fitted
    with pytest.raises(ValueError, match="together"):
        plot.learning_curve(model, X, y, X)
    with pytest.raises(ValueError, match="do not make an image"):
        plot.misclassified(model, X, y, image_shape=(5, 5))
    with pytest.raises(ValueError, match="n_features must be a positive"):
        plot.importances(model, n_features=0)
    with pytest.raises(ValueError, match="not column names"):
        plot.shape_functions(model, features=["nope"])
    with pytest.raises(ValueError, match="needs stumps"):
        plot.shape_functions(AdaBoostClassifier(max_depth=2, n_estimators=1).fit(X, y))
    with pytest.raises(TypeError, match="HaarClassifier"):
        plot.haar_features(model)
    assert not plt.get_fignums()


def test_a_tree_shows_its_conditions_and_leaves_as_text():
    X = pd.DataFrame({"$^$": [0, 0, 1, 1, 1], "city": ["$_$", "b", "$_$", "b", "b"]})
    model = AdaBoostRegressor(n_estimators=1, max_depth=2).fit(X, [1, 1, 20, 30, 30])
    ax = plt.subplots()[1]
    assert plot.tree(model[0], ax=ax) is ax
    drawn_texts(ax)
    boxes = {text.get_text(): text.get_position() for text in ax.texts if "rows" in text.get_text()}
    root, one, twenty, thirty = (
        boxes.pop(f"{text}% of rows") for text in ("$^$ <= 0.5\n100", "1\n40", "20\n20", "30\n40")
    )
    ((condition, split),) = boxes.items()
    assert condition.startswith("city is ")
    assert one[0] < root[0] < split[0]
    assert (twenty[0] < thirty[0]) == ("$_$" in condition)
    assert [root[1], one[1], split[1], twenty[1], thirty[1]] == [0, 1, 1, 2, 2]


@pytest.mark.parametrize("own_axes", [False, True])
def test_a_deep_tree_is_cut_and_its_boxes_stay_apart(own_axes):
    model = AdaBoostClassifier(n_estimators=2, max_depth=6).fit(*load_digits(return_X_y=True))
    ax = plot.tree(model[0], max_depth=3, ax=plt.subplots()[1] if own_axes else None)
    drawn_texts(ax)
    boxes = [text.get_window_extent() for text in ax.texts if "rows" in text.get_text()]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 15
    with pytest.raises(ValueError, match="one tree"):
        plot.tree(model)


def test_another_weighting_has_no_bound_on_the_training_error():
    X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    model = AdaBoostClassifier(weighting="logistic", n_estimators=3).fit(X, y)
    assert "error_bound" not in model.history_
    assert [line.get_label() for line in plot.learning_curve(model, X, y).lines] == ["training error"]


def test_a_loose_bound_leaves_the_errors_their_scale():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    y = X[:, 0] + rng.normal(size=2000) > 0
    ax = plot.learning_curve(AdaBoostClassifier().fit(X, y), X, y)
    errors, bound = (line.get_ydata() for line in ax.lines)
    assert errors.max() < ax.get_ylim()[1] < 1.1 * errors.max() < bound.min()
    assert f"above; ends at {bound[-1]:.0%}" in ax.get_legend().get_texts()[-1].get_text()


def test_shape_functions_stay_within_the_data_and_name_ten_classes():
    X = np.random.default_rng(0).random((600, 1))
    y = (X[:, 0] * 26).astype(int)
    (panel,) = plot.shape_functions(AdaBoostClassifier().fit(X, y), X)
    assert {(min(line.get_xdata()), max(line.get_xdata())) for line in panel.lines[:26]} == {
        (X.min(), X.max())
    }
    assert [text.get_text() for text in panel.get_legend().get_texts()][10:] == ["(others)"]


@pytest.mark.parametrize("high", [27_000, 270_000, -2700])
def test_long_numbers_under_a_shape_function_stay_apart(high):
    X = np.linspace(0, high, 200)[:, None]
    model = AdaBoostClassifier().fit(X, np.arange(200) > 50)
    panel = plot.shape_functions(model, X, features=[0, 0, 0])[0]
    drawn_texts(panel)
    boxes = [label.get_window_extent() for label in panel.get_xticklabels()]
    assert {box.count_overlaps(boxes) for box in boxes} == {1}
    assert panel.get_ylabel() == "towards True"


def test_without_rows_a_shape_function_invents_no_negative_values():
    X = np.arange(256)[:, None]
    (panel,) = plot.shape_functions(AdaBoostClassifier().fit(X, (X[:, 0] > 1) * (X[:, 0] < 200) * 8))
    assert (min(panel.lines[0].get_xdata()), panel.get_ylabel()) == (0, "towards class 8")


def test_a_shape_function_says_when_it_leaves_out_categories():
    X = np.arange(1200)[:, None] % 30
    model = AdaBoostRegressor(max_depth=1, aggregate="mean", keep_best=False, categorical_features=[0])
    (panel,) = plot.shape_functions(model.fit(X, X[:, 0]), X)
    assert (panel.get_xlabel(), len(panel.patches)) == ("x[0] (10 of 30)", 10)


def test_a_leaf_has_a_line_for_each_vote():
    model = AdaBoostClassifier(n_estimators=1).fit(*load_digits(return_X_y=True))
    (rule,) = explain.rules(model)
    *votes, _ = next(t.get_text() for t in plot.tree(model[0]).texts if "class" in t.get_text()).splitlines()
    assert len(votes) == 4
    assert f"then {', '.join(votes)}" in str(rule)


def test_a_class_without_weight_keeps_its_name_in_a_caption():
    X, y = np.eye(4)[:3], ["a", "b", "c"]
    ax = plot.misclassified(AdaBoostClassifier().fit(X, y, [0, 1, 1]), X, y)
    assert ax.texts[0].get_text().startswith("row 0\ntrue a\npredicted ")
