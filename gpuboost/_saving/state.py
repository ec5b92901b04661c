"""A `Model` <-> its versioned state, of plain values and arrays, which files and pickles both hold."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from gpuboost._boosting.regression import R2
from gpuboost._ensemble.foreign import Estimators, ForeignReader, OnePerClass
from gpuboost._ensemble.forest import Forest
from gpuboost._ensemble.model import Model, StopReason
from gpuboost._images.table import HaarReader
from gpuboost._images.window import Window
from gpuboost._inputs.read import Reader
from gpuboost._inputs.schema import Schema
from gpuboost._saving.checks import TREE_DTYPES, check_model, check_settings
from gpuboost.rules import rule_for

FORMAT_VERSION = 1

# Listed here, not read from the classes, so that a change to those cannot change the format unseen.
_SETTINGS = ("classes", "rounds", "calibration", "device", "seed")
_SCHEMA = ("n_features", "names", "categories", "kinds", "labels")


def check_version(version: int) -> None:
    if version != FORMAT_VERSION:
        raise ValueError(
            f"The model is in format version {version}, and this gpuboost reads version {FORMAT_VERSION}. "
            "Open it with the newer gpuboost that wrote it."
        )


def state_of(model: Model) -> dict[str, Any]:
    state = {"loss": "linear"} | model.rule.identity | _attributes(model, _SETTINGS)
    state["aggregate"] = getattr(model.rule, "aggregate", "median")
    state |= {
        "stop_reason": model.stop_reason.value,
        "schema": _attributes(model.schema, (*_SCHEMA, "empty")),
    }
    state["schema"]["window"] = asdict(model.reader.window) if isinstance(model.reader, HaarReader) else None
    if isinstance(model.learners, Forest):
        return state | {"trees": _attributes(model.learners, TREE_DTYPES)}
    return state | {
        "estimators": [x.estimators_ if isinstance(x, OnePerClass) else x for x in model.learners]
    }


def model_from(state: dict[str, Any], n_jobs: int | None) -> Model:
    """Return the model, checked so that it is safe to score with."""
    schema = Schema(
        **{name: state["schema"][name] for name in _SCHEMA}, empty=state["schema"].get("empty", ())
    )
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
    classes = state["classes"]
    model = Model(
        rule=R2(state["loss"], state["aggregate"])
        if classes is None
        else rule_for(state["algorithm"], len(classes)),
        reader=reader,
        learners=learners,
        stop_reason=StopReason(state["stop_reason"]),
        n_jobs=n_jobs,
        **{name: state[name] for name in _SETTINGS},
    )
    check_model(model)
    return model


def _attributes(owner: Any, names: Any) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names}
