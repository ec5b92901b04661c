"""Draw test error against the seconds of a fit, for the settings of the time-to-accuracy suite."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

import gpuboost
from bench.datasets import Dataset
from bench.settings import Settings
from bench.suites.time_to_accuracy import OURS, SOURCES, Setting, fit, peers
from bench.timing import clock

SECONDS = 8  # after a fit that takes so long, a setting gets no more rounds
ROUNDS = [4 << doublings for doublings in range(8)]
TITLES = {"tall": "1M x 28, generated", "covertype": "covertype", "mnist": "MNIST"}
STYLES = {
    "gpuboost, Gentle, depth 6": "C3o-",
    "gpuboost, Gentle, depth 6, 8 bins": "C3o:",
    "gpuboost, SAMME, depth 16": "C1o-",
    "LightGBM, defaults": "C7.-",
    "LightGBM, quick": "C0.-",
    "LightGBM, quick with GOSS": "C9.-",
    "LightGBM, 8 bins with GOSS": "C9.:",
    "XGBoost, 32 bins": "C2.-",
}


def curve(setting: Setting, data: Dataset, settings: Settings) -> Iterator[tuple[float, float]]:
    """Yield the seconds and the test error in percent of fresh fits with ever more rounds."""
    fit(setting, 2, data, settings)
    for n_rounds in ROUNDS:
        seconds, model = clock(partial(fit, setting, n_rounds, data, settings), settings)
        yield seconds, 100 * (1 - data.score(model.predict(data.X_test)))
        if seconds > SECONDS:
            return


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", required=True, help="the folder of data sets")
    parser.add_argument("--output", type=Path, default=Path("docs/error-against-time.svg"))
    options = parser.parse_args()
    gpuboost.use_compiled_kernels()
    settings, figure = Settings(data=options.data), Figure(figsize=(10, 3.6), layout="constrained")
    for ax, (name, title) in zip(figure.subplots(1, len(TITLES)), TITLES.items(), strict=True):
        data, least = SOURCES[name](settings), 100.0
        for setting in (each for each in [*OURS, *peers()] if each.name in STYLES):
            seconds, errors = zip(*curve(setting, data, settings), strict=True)
            ax.plot(seconds, errors, STYLES[setting.name], label=setting.name, markersize=4)
            least = min(least, *errors)
        ax.set(title=title, xscale="log", xlabel=f"seconds to fit on {settings.threads} cores")
        ax.set(ylim=(0.85 * least, 3.5 * least), ylabel="test error, %")
        ax.xaxis.set(major_locator=LogLocator(subs=[1, 3]), minor_formatter=NullFormatter())
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(alpha=0.25)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(options.output, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
