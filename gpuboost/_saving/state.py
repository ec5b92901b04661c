"""A `Model` <-> its versioned state, of plain values and arrays, which files and pickles both hold."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from gpuboost._boosting.regression import R2
from gpuboost._ensemble.foreign import Estimators, ForeignReader, OnePerClass
from gpuboost._ensemble.forest import Forest
from gpuboost._ensemble.model import Model, StopReason
from gpuboost._ensemble.rough_probabilities import with_rough_probabilities
from gpuboost._images.table import HaarReader
from gpuboost._images.window import Window
from gpuboost._inputs.read import Reader
from gpuboost._inputs.schema import Schema
from gpuboost._saving.absent import RULE_FACTS, AbsentCode
from gpuboost._saving.checks import TREE_DTYPES, check_model, check_settings
from gpuboost._saving.migration import upgraded
from gpuboost.rules import BUILT_IN, rule_for

FORMAT_VERSION = 2

# Listed here, not read from the classes, so that a change to those cannot change the format unseen.
_SETTINGS = ("classes", "all_classes", "rounds", "prior", "held_out", "device", "seed", "resamples")
_SCHEMA = ("n_features", "names", "categories", "kinds", "labels", "empty")


def check_version(version: int) -> None:
    if not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"The model is in format version {version}, and this gpuboost reads 1 to {FORMAT_VERSION}. "
            "Open it with the newer gpuboost that wrote it."
        )


def state_of(model: Model) -> dict[str, Any]:
    state = {"loss": "linear"} | model.rule.identity | _attributes(model, _SETTINGS)
    state["aggregate"], state["own_rule"] = getattr(model.rule, "aggregate", "median"), None
    if model.classes is not None:
        state["own_weighting"] = callable(model.rule.weighting)
        if type(model.rule) is not BUILT_IN.get(model.rule.name) and (
            len(model.classes) > 1 or model.rule.name not in BUILT_IN
        ):
            state["own_rule"] = {name: bool(getattr(model.rule, name)) for name in RULE_FACTS}
    state |= {"stop_reason": model.stop_reason.value, "schema": _attributes(model.schema, _SCHEMA)}
    state["schema"]["window"] = asdict(model.reader.window) if isinstance(model.reader, HaarReader) else None
    if isinstance(model.learners, Forest):
        return state | {"trees": _attributes(model.learners, TREE_DTYPES)}
    return state | {
        "estimators": [x.estimators_ if isinstance(x, OnePerClass) else x for x in model.learners]
    }


def code_of(model: Model) -> tuple[Any, Any]:
    """Return the user's own rule and weighting, if any, which only a pickle can hold."""
    if model.classes is None:
        return None, None
    rule, weighting = model.rule, model.rule.weighting
    is_plain = rule.is_built_in and vars(rule).keys() == vars(rule_for("SAMME", 1)).keys()
    return None if is_plain else rule, weighting if callable(weighting) else None


def model_from(state: dict[str, Any], n_jobs: int | None, code: tuple[Any, Any] = (None, None)) -> Model:
    """Return the model, checked so that it is safe to score with."""
    state = upgraded(state)
    schema = Schema(**{name: state["schema"][name] for name in _SCHEMA})
    learners: Forest | Estimators
    if "estimators" in state:
        reader: Reader = ForeignReader(schema)
        learners = Estimators(
            OnePerClass(x, state["classes"]) if type(x) is list else x for x in state["estimators"]
        )
    else:
        window = state["schema"]["window"]
        reader = Reader(schema) if window is None else HaarReader(schema, Window(**window))
        learners = Forest(**{name: state["trees"][name] for name in TREE_DTYPES})
    check_settings(state)
    model = Model(
        rule=_rule_from(state, *code),
        reader=reader,
        learners=learners,
        stop_reason=StopReason(state["stop_reason"]),
        n_jobs=n_jobs,
        **{name: state[name] for name in _SETTINGS},
    )
    check_model(model)
    return with_rough_probabilities(model, state["calibration"])


def _rule_from(state: dict[str, Any], own_rule: Any, own_weighting: Any) -> Any:
    if state["classes"] is None:
        return R2(state["loss"], state["aggregate"])
    name, facts, weighting = state["algorithm"], state["own_rule"], state["weighting"]
    algorithm = own_rule or (name if facts is None else AbsentCode(name, **facts))
    weighting = own_weighting or (AbsentCode(weighting) if state["own_weighting"] else weighting)
    return rule_for(algorithm, len(state["classes"]), weighting=weighting)


def _attributes(owner: Any, names: Any) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}
