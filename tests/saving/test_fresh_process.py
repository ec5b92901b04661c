"""Models of images open in a process that has not imported `gpuboost.vision`."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from gpuboost.vision import HaarClassifier

SCRIPT = """
import pickle, sys
import gpuboost

pickled, path, images, expected = pickle.load(sys.stdin.buffer)
for model in gpuboost.load(path), pickle.loads(pickled):
    assert (model.predict(images) == expected).all()
optional = {"gpuboost." + name for name in ("vision", "explain", "plot", "export", "dask")}
gpuboost.AdaBoostClassifier().fit([[0], [1]], [0, 1])._repr_html_()
assert not optional & set(sys.modules)
"""


@pytest.mark.parametrize("max_depth", [1, 2])
def test_one_tree_of_a_haar_classifier_needs_only_the_core(tmp_path, max_depth):
    images = np.random.default_rng(0).random((40, 4, 4))
    tree = HaarClassifier(n_estimators=2, max_depth=max_depth).fit(images, images[:, 0, 0] > 0.5)[-1]
    tree.save(tmp_path / "tree")
    message = pickle.dumps(tree), str(tmp_path / "tree"), images, tree.predict(images)
    subprocess.run([sys.executable, "-c", SCRIPT], input=pickle.dumps(message), check=True)
