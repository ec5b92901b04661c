"""gpuboost and its peers, side by side. Run `python -m bench --help`."""

import os

import joblib

# Before any library loads OpenMP; scikit-learn would otherwise use the physical cores only.
os.environ["OMP_NUM_THREADS"] = str(joblib.cpu_count())
