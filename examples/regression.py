"""AdaBoost.R2 on Friedman's first synthetic problem: its three losses against a single tree."""

from sklearn.datasets import make_friedman1
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeRegressor

from gpuboost import AdaBoostRegressor

DEPTH = 6


def main(n_estimators=200, n_rows=10_000):
    X, y = make_friedman1(n_rows, noise=1.0, random_state=0)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

    tree = DecisionTreeRegressor(max_depth=DEPTH, random_state=0).fit(X_train, y_train)
    r2 = {"one tree": tree.score(X_test, y_test)}
    print(f"one tree     test R2 {r2['one tree']:.3f}")
    for loss in ("linear", "square", "exponential"):
        model = AdaBoostRegressor(n_estimators=n_estimators, max_depth=DEPTH, loss=loss).fit(X_train, y_train)
        r2[loss] = model.score(X_test, y_test)
        print(f"{loss:12} test R2 {r2[loss]:.3f} with {len(model)} rounds kept")
    return r2


if __name__ == "__main__":
    main()
