import re
from ast import literal_eval

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.naive_bayes import GaussianNB

from gpuboost import AdaBoostClassifier, AdaBoostRegressor
from gpuboost.explain import rules


def make_frame(seed, missing=0.15):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.integers(0, 9, 300), "size": rng.integers(0, 5, 300)}, dtype=float)
    frame["city"] = rng.choice(["Oslo", "Rome", "Lima", "Kyiv"], 300)
    y = np.sin(frame["age"]) + frame["size"] / 3 + (frame["city"] == "Rome") + rng.normal(size=300) / 2
    frame = frame.mask(rng.random(frame.shape) < missing)
    return frame, (y + frame["size"].isna()).to_numpy()


def meets(frame, condition):
    """Read a rule's text as a person would."""
    result = np.ones(len(frame), dtype=bool)
    for clause in [] if condition == "always" else condition.split(" and "):
        column = frame[re.search("age|size|city", clause)[0]]
        test = clause.removeprefix("(").removesuffix(" or missing)")
        if test.endswith("missing"):
            passes = column.isna() ^ ("not" in test)
        elif words := re.fullmatch(r"city is (not |none of )?(?:one of )?(.*)", test):
            passes = (column.isin(literal_eval(f"[{words[2]}]")) ^ bool(words[1])) & column.notna()
        else:
            passes = frame.eval(test)
        result &= (passes | (column.isna() & (test != clause))).to_numpy()
    return result


def outcomes(rule, frame):
    votes = np.where(meets(frame, rule.condition)[:, None], rule.votes, 0)
    if rule.otherwise is not None:
        votes[~meets(frame, rule.condition)] = rule.otherwise
    if rule.missing is not None:
        votes[frame[re.search("age|size|city", rule.condition)[0]].isna()] = rule.missing
    return votes


@pytest.mark.parametrize(("depth", "n_estimators"), [(1, 60), (4, 4)])
@pytest.mark.parametrize(("algorithm", "cuts"), [("SAMME", [1]), ("SAMME", [0.5, 1.5]), ("MH", [0.5, 1.5])])
def test_following_the_rules_gives_the_votes(algorithm, cuts, depth, n_estimators):
    frame, y = make_frame(0)
    model = AdaBoostClassifier(algorithm=algorithm, max_depth=depth, n_estimators=n_estimators)
    model.fit(frame, np.digitize(y, cuts))
    new = make_frame(1)[0].replace("Kyiv", "unseen")
    np.testing.assert_allclose(sum(outcomes(rule, new) for rule in rules(model)), model.votes(new), atol=1e-9)


@pytest.mark.parametrize("depth", [1, 2])
def test_following_a_regressors_rules_gives_its_mean(depth):
    frame, y = make_frame(0)
    model = AdaBoostRegressor(n_estimators=6, max_depth=depth, aggregate="mean", keep_best=False).fit(
        frame, y
    )
    total = sum(rule.weight * outcomes(rule, frame)[:, 0] for rule in rules(model))
    np.testing.assert_allclose(total / model.estimator_weights_.sum(), model.predict(frame))


def test_repeats_are_merged_except_in_a_median():
    frame, y = make_frame(0, missing=0)
    model = AdaBoostClassifier(n_estimators=100).fit(frame, y > 1)
    found = rules(model)
    assert len(found) == len({(s.feature_index_, str(s.threshold_), s.categories_) for s in model}) < 30
    assert sorted(index for rule in found for index in rule.rounds) == list(range(len(model)))
    assert "missing" in str(found)
    assert "missing" not in str(rules(model, frame))
    median = AdaBoostRegressor(n_estimators=8, max_depth=1, learning_rate=0.01, keep_best=False).fit(frame, y)
    assert len(rules(median)) == 8


@pytest.mark.parametrize(
    ("values", "condition"),
    [
        (pd.to_datetime(["2024-03-01", "2024-03-03"]), "c <= 2024-03-02"),
        (pd.to_timedelta(["1h", "2h"]), "c <= 1:30:00"),
        ([1_700_000_000, 1_700_000_001], "c <= 1700000000.5"),
        (["it's", "z"], 'c is "it\'s"'),
        ([1.0, np.nan], "c is not missing"),
    ],
)
def test_values_are_written_as_the_user_gave_them(values, condition):
    frame = pd.DataFrame({"c": values})
    found = rules(AdaBoostClassifier().fit(frame, ["no", "yes"]), frame)
    assert str(found) == f"if {condition}  then no +6.91  else yes +6.91"


def test_the_class_that_a_rule_favours_is_named_before_those_that_it_rules_out():
    y = np.repeat([*"abcdefg", *"abcd"], [1, 1, 1, 1, 9, 9, 9, 12, 6, 7, 8])
    X = (np.arange(len(y)) < 31)[:, None]
    (rule,) = rules(AdaBoostClassifier(n_estimators=1).fit(X, y), X)
    assert np.sum(rule.votes < np.median(rule.votes) - 2) == 3
    assert "then a +" in str(rule)


def test_close_thresholds_are_told_apart():
    X = 1 + np.arange(3)[:, None] * 1e-9
    conditions = [rule.condition for rule in rules(AdaBoostClassifier().fit(X, [0, 1, 0]), X)]
    assert len(set(conditions)) == len(conditions) == 3


def test_a_prompt_shows_the_first_rules_and_print_all():
    frame, y = make_frame(0)
    found = rules(AdaBoostClassifier(max_depth=3, n_estimators=15).fit(frame, y > 1))
    assert len(str(found).splitlines()) == len(found) > 31
    assert repr(found).splitlines()[30:] == [f"... and {len(found) - 30} more; print() shows all"]


def test_the_notebook_summary_follows_the_diagram_and_is_escaped():
    model = AdaBoostClassifier()
    assert "gpuboost-summary" not in model._repr_html_()
    model.fit(pd.DataFrame({"<b>size": [0, 1]}), ["<i>no", "a&b"])
    for html in model._repr_html_(), model._repr_mimebundle_()["text/html"]:
        diagram, summary = html.split("gpuboost-summary")
        assert "sk-top-container" in diagram
        assert "&lt;b&gt;size &lt;= 0.5" in summary
        assert "a&amp;b" in summary
        assert "<i>" not in summary
    with sklearn.config_context(display="text"):
        assert model._repr_mimebundle_() == {"text/plain": "AdaBoostClassifier()"}


def test_other_learners_have_a_summary_but_no_rules():
    model = AdaBoostClassifier(GaussianNB()).fit([[0], [1], [5], [6]], [0, 0, 1, 1])
    assert "perfect_fit" in model._repr_html_()
    with pytest.raises(ValueError, match="built-in trees"):
        rules(model)


@pytest.mark.parametrize(
    ("labels", "names"), [([0, 1], "class 0|class 1"), (["-2.5", "yes"], "class -2.5|yes")]
)
def test_a_label_that_is_a_number_is_called_a_class(labels, names):
    (rule,) = rules(AdaBoostClassifier().fit([[0], [1]], labels))
    assert "then {} +6.91  else {} +6.91".format(*names.split("|")) in str(rule)
