"""AdaBoost on rows that are spread over the workers of a Dask cluster."""

try:
    import dask.array  # noqa: F401
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError('gpuboost.dask needs Dask: pip install "dask[array,dataframe,distributed]"') from error

from gpuboost.dask._cluster import ShardLostError
from gpuboost.dask._estimators import AdaBoostClassifier, AdaBoostRegressor

__all__ = ["AdaBoostClassifier", "AdaBoostRegressor", "ShardLostError"]

AdaBoostClassifier.__module__ = AdaBoostRegressor.__module__ = __name__  # pickles name no private module
