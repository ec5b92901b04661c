"""Find wrong labels with a boosted model, drop those rows, and fit again."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from gpuboost import AdaBoostClassifier, explain


def main(n_estimators=100, noise=0.05):
    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    rng = np.random.default_rng(0)
    flipped = rng.choice(len(y), round(noise * len(y)), replace=False)
    y[flipped] = (y[flipped] + rng.integers(1, 10, len(flipped))) % 10

    model = AdaBoostClassifier(n_estimators=n_estimators).fit(X, y)
    print(f"Test accuracy with {len(flipped)} wrong labels: {model.score(X_test, y_test):.1%}")

    # With real data the number is unknown: look through the ranking until the labels are mostly right.
    suspects, kept = np.split(explain.suspect_labels(model, X, y), [len(flipped)])
    print(f"Wrong labels among the top {len(suspects)} suspects: {np.isin(suspects, flipped).mean():.1%}")

    model.fit(X[kept], y[kept])
    print(f"Test accuracy without the suspects: {model.score(X_test, y_test):.1%}")


if __name__ == "__main__":
    main()
