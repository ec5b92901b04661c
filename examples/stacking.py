"""AdaBoost as the meta-learner of a StackingClassifier, on the Wisconsin breast cancer data."""

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gpuboost import AdaBoostClassifier


def main(n_estimators=50):
    X, y = load_breast_cancer(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    learners = [
        ("logistic", make_pipeline(StandardScaler(), LogisticRegression())),
        ("neighbours", make_pipeline(StandardScaler(), KNeighborsClassifier())),
        ("naive Bayes", GaussianNB()),
    ]

    # The meta-learner sees one column per learner: its out-of-fold probability.
    meta_learner = AdaBoostClassifier(n_estimators=n_estimators, learning_rate=0.1)
    stack = StackingClassifier(learners, final_estimator=meta_learner).fit(X_train, y_train)

    print("             accuracy  importance")
    importances = stack.final_estimator_.feature_importances_
    for (name, learner), importance in zip(stack.named_estimators_.items(), importances, strict=True):
        print(f"{name:12} {learner.score(X_test, y_test):8.1%} {importance:11.1%}")
    accuracy = stack.score(X_test, y_test)
    print(f"{'stack':12} {accuracy:8.1%}")
    return accuracy


if __name__ == "__main__":
    main()
