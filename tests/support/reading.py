"""Reading training rows as a local fit does."""

import numpy as np

from gpuboost._inputs.shards import Part, Shard
from gpuboost._inputs.survey import read_training_tables


def read_training_table(X, categorical_features="from_dtype"):
    part = Part(X)
    schema = read_training_tables(Shard(part), categorical_features)
    return part.table, schema


def dense(table):
    values, columns = table.read(slice(None), np.arange(table.shape[1]))
    return values[:, columns]
