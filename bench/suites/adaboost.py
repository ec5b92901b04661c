"""Fit time against other AdaBoost libraries, which take seconds a round on the large inputs."""

from functools import partial

from bench import datasets
from bench.comparisons import Fit
from bench.libraries import ADABOOSTS, Shape

against_adaboosts = partial(Fit, kinds=ADABOOSTS)

CASES = {
    "small": against_adaboosts(datasets.small, Shape(50), target=None),
    "tall": against_adaboosts(datasets.tall, Shape(200), target=100, peer_rounds=2),
    "wide": against_adaboosts(datasets.wide, Shape(200), target=100, peer_rounds=1),
    "mnist01": against_adaboosts(datasets.mnist01, Shape(100), target=None, peer_rounds=3),
    "mnist10": against_adaboosts(datasets.mnist10, Shape(200), target=100, peer_rounds=2),
}
