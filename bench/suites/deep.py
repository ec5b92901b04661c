"""Deep regression trees against scikit-learn's AdaBoost, which searches every threshold."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from sklearn import ensemble, tree

from bench import datasets
from bench.comparisons import describe
from bench.libraries import Ours, ScikitAdaBoost, Shape
from bench.results import Row, speedup
from bench.settings import Settings
from bench.timing import Contender, race

SHAPE = Shape(30, depth=14)


def against_scikit_learn(settings: Settings, target: float, **parameters: Any) -> Iterator[Row]:
    data = datasets.stored(settings, "california")
    models = {Ours.name: Ours(settings).estimator(data, SHAPE).set_params(random_state=0, **parameters)}
    if not settings.only_ours:
        learner = tree.DecisionTreeRegressor(
            max_depth=SHAPE.depth, max_features=parameters.get("max_features")
        )
        models[ScikitAdaBoost.name] = ensemble.AdaBoostRegressor(
            learner, n_estimators=SHAPE.trees, random_state=0
        )
    contenders = [
        Contender(
            name,
            partial(model.fit, data.X, data.y),
            score=lambda fitted: data.score(fitted.predict(data.X_test)),
            peer=name != Ours.name,
        )
        for name, model in models.items()
    ]
    yield speedup(race(contenders, settings), target, note=describe(data, SHAPE))


CASES = {
    "binned": partial(against_scikit_learn, target=3),
    "max_features": partial(against_scikit_learn, target=3, max_features=0.4),
    "exact": partial(against_scikit_learn, target=1.5, max_bins=None),
}
