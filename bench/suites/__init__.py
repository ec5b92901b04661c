"""Every case by name. A suite is a module with a table, `CASES`."""

from bench.results import Case
from bench.suites import (
    accuracy,
    adaboost,
    calls,
    cold,
    dask,
    deep,
    detector,
    fit,
    gpu,
    haar,
    memory,
    options,
    own,
    predict,
    scaling,
    time_to_accuracy,
    zhu,
)

SUITES = {
    module.__name__.rpartition(".")[2]: module.CASES
    for module in (
        time_to_accuracy,
        fit,
        own,
        adaboost,
        zhu,
        deep,
        accuracy,
        predict,
        cold,
        memory,
        scaling,
        haar,
        detector,
        calls,
        options,
        dask,
        gpu,
    )
}
CASES: dict[str, Case] = {
    f"{suite}/{name}": case for suite, cases in SUITES.items() for name, case in cases.items()
}
