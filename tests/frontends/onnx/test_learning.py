"""What skl2onnx, XGBoost and LightGBM export, against ONNX Runtime."""

import warnings

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import pandas as pd
import pytest
import skl2onnx
import xgboost
from frontends.onnx.single_nodes import load
from onnx import helper
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx.common import data_types
from sklearn import compose, ensemble, impute, linear_model, naive_bayes, neighbors, pipeline, preprocessing, svm, tree
from sklearn.feature_extraction import DictVectorizer

import tensorweld as tw
from tensorweld.onnx import InferenceSession

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 6)).astype(np.float32).round(1)
SCORE = X[:, 0] * X[:, 1] + X[:, 2]
TARGETS = {
    "number": SCORE,
    "pair": X[:, :2] * SCORE[:, None],
    "binary": np.where(SCORE > 0, 7, 3),
    "class": np.digitize(SCORE, [-0.7, 0, 0.7]),
    "word": np.array(["low", "mid", "high"])[np.digitize(SCORE, [-0.5, 0.5])],
    "flag": (SCORE > 0).astype(int),
}


def assert_same(ours, theirs, tolerance):
    assert type(ours) is type(theirs)
    if isinstance(theirs, list):
        assert [list(each) for each in ours] == [list(each) for each in theirs]
        ours, theirs = (np.array([list(each.values()) for each in rows]) for rows in (ours, theirs))
    if theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_like_the_runtime(model, *feeds, tolerance=2e-5, devices=("reference",)):
    theirs, ours = (kind(model.SerializeToString()) for kind in (onnxruntime.InferenceSession, InferenceSession))
    for described in ("get_inputs", "get_outputs"):
        first, second = ([(each.name, each.type) for each in getattr(it, described)()] for it in (ours, theirs))
        assert first == second
    for run in (lambda feed: ours.run(None, feed), *(load(model, device).run for device in devices)):
        for feed in feeds:
            for pair in zip(run(feed), theirs.run(None, feed), strict=True):
                assert_same(*pair, tolerance)


def exported(estimator, target, rows=X):
    with warnings.catch_warnings(action="ignore"):
        estimator.fit(rows, TARGETS[target])
        if (library := type(estimator).__module__.partition(".")[0]) == "sklearn":
            return skl2onnx.to_onnx(estimator, rows[:1], target_opset={"": 18, "ai.onnx.ml": 3})
        return getattr(onnxmltools, f"convert_{library}")(estimator, initial_types=[("X", FloatTensorType([None, 6]))])


ESTIMATORS = [
    (tree.DecisionTreeClassifier(), "word"),
    (ensemble.RandomForestClassifier(11), "binary"),
    (ensemble.RandomForestClassifier(9), "class"),
    (ensemble.ExtraTreesRegressor(9), "pair"),
    (ensemble.GradientBoostingClassifier(n_estimators=9), "binary"),
    (ensemble.GradientBoostingClassifier(n_estimators=9), "word"),
    (ensemble.GradientBoostingRegressor(n_estimators=20), "number"),
    (linear_model.LogisticRegression(), "binary"),
    (linear_model.LogisticRegression(), "word"),
    (linear_model.Ridge(), "pair"),
    (svm.LinearSVC(), "class"),
    (svm.SVC(), "binary"),
    (svm.SVC(kernel="poly"), "word"),
    (svm.SVC(probability=True), "binary"),
    (svm.SVC(kernel="sigmoid", probability=True), "class"),
    (svm.SVR(), "number"),
    (svm.OneClassSVM(), "number"),
    (naive_bayes.GaussianNB(), "word"),
    (neighbors.KNeighborsRegressor(300), "number"),
    (
        pipeline.make_pipeline(
            preprocessing.MinMaxScaler(), preprocessing.Normalizer(), preprocessing.Binarizer(threshold=0.3)
        ),
        "number",
    ),
]


@pytest.mark.parametrize(
    ("estimator", "target"), ESTIMATORS, ids=lambda it: it if isinstance(it, str) else type(it).__name__
)
def test_scikit_learn(estimator, target):
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=0)
    rows = X + np.float32(0.013) * isinstance(estimator, svm.OneClassSVM)  # Its support vectors lie on the boundary.
    assert_like_the_runtime(exported(estimator, target), {"X": rows}, {"X": rows[:1]}, tolerance=1e-4)


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        (xgboost.XGBRegressor, "number"),
        (xgboost.XGBClassifier, "flag"),
        (xgboost.XGBClassifier, "class"),
        (lightgbm.LGBMRegressor, "number"),
        (lightgbm.LGBMClassifier, "binary"),
        (lightgbm.LGBMClassifier, "word"),
    ],
)
def test_boosted_trees_with_missing_values(kind, target):
    rows = np.where(RANDOM.random(X.shape) < 0.1, np.nan, X)
    model = exported(kind(n_estimators=10, n_jobs=1, verbosity=0), target, rows)
    extremes = np.array([[np.inf] * 6, [-np.inf] * 6, [-0.0] * 6, [np.nan] * 6], np.float32)
    assert_like_the_runtime(model, {"X": rows}, {"X": extremes}, devices=("reference", "cuda-sim"))


def test_a_table_with_strings_and_gaps():
    table = pd.DataFrame(
        {"town": RANDOM.choice(["Łódź", "Ghent", ""], 300), "size": X[:, 0], "grade": TARGETS["class"]}
    )
    table.loc[::7, "size"] = np.nan
    steps = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["town"]),
        (preprocessing.OrdinalEncoder(), ["grade"]),
        (pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), ["size"]),
    )
    model = exported(pipeline.make_pipeline(steps, linear_model.LogisticRegression()), "word", table)
    feed = {name: table[[name]].to_numpy() for name in table}
    assert_like_the_runtime(model, feed, feed | {"town": np.full((300, 1), "Oslo")})
    with pytest.raises(tw.DTypeError, match="expected town to hold strings"):
        load(model).run(feed | {"town": np.zeros((300, 1))})


def test_a_dict_as_input():
    rows = [{"a": 1.0, "b": 2.0}, {"c": -1.0}]
    types = [("X", data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType([1])))]
    model = skl2onnx.convert_sklearn(DictVectorizer().fit(rows), initial_types=types, target_opset=18)
    assert_like_the_runtime(model, *({"X": each} for each in (*rows, {"z": 3.0, "b": 5.0})))


def stumps(modes, thresholds, passes, **others):
    """One tree for each test, which gives its own target a 1 if it holds."""
    count = len(modes)
    attributes = {
        "nodes_treeids": np.repeat(range(count), 3).tolist(),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_featureids": [0] * 3 * count,
        "nodes_modes": [it for mode in modes for it in (f"BRANCH_{mode}", "LEAF", "LEAF")],
        "nodes_values": np.repeat(thresholds, 3).tolist(),
        "nodes_missing_value_tracks_true": np.repeat(passes, 3).tolist(),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        "target_treeids": np.repeat(range(count), 2).tolist(),
        "target_nodeids": [1, 2] * count,
        "target_ids": np.repeat(range(count), 2).tolist(),
        "target_weights": [1.0, -2.0] * count,
        "n_targets": count,
    }
    node = helper.make_node("TreeEnsembleRegressor", ["X"], ["y"], domain="ai.onnx.ml", **attributes | others)
    x, y = (helper.make_tensor_value_info(name, 1, [None, None]) for name in "Xy")
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(helper.make_graph([node], "stumps", [x], [y]), opset_imports=imports, ir_version=10)


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_every_comparison_at_every_special_value(aggregate):
    numbers = [0.0, -0.0, 1.5, -1.5, 1e-45, np.inf, -np.inf, np.nan]
    cases = [(mode, it, passes) for mode in "LEQ LT GTE GT EQ NEQ".split() for it in numbers for passes in (0, 1)]
    model = stumps(*zip(*cases), aggregate_function=aggregate)
    assert_like_the_runtime(model, {"X": np.array(numbers, np.float32)[:, None]}, tolerance=1e-7)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "levels in a decision tree"),
        ({"nodes_truenodeids": [9, 0, 0]}, "a node that it does not have"),
        ({"nodes_featureids": [-1, 0, 0]}, "features"),
        ({"target_ids": [0, 1]}, "targets"),
        ({"nodes_values": [0.0]}, "equally long"),
    ],
)
def test_a_damaged_tree_is_refused(damage, message):
    with pytest.raises(tw.TensorweldError, match=message):
        load(stumps(["LEQ"], [0.0], [0], **damage))


def test_trees_can_be_saved_unless_they_give_dicts(tmp_path):
    model = load(exported(ensemble.RandomForestRegressor(3, random_state=0), "number"))
    model.save(tmp_path / "trees.twm")
    np.testing.assert_array_equal(tw.load(tmp_path / "trees.twm")(X=X)[0], model(X=X)[0])
    with pytest.raises(tw.UnsupportedError, match="output_probability"):
        load(exported(tree.DecisionTreeClassifier(random_state=0), "class")).save(tmp_path / "other.twm")


def test_classes_with_equally_many_votes_stay_tied():
    """The forest is large enough to be split among threads, and its labels are noise."""
    forest = ensemble.RandomForestClassifier(500, random_state=0).fit(X[:60], np.arange(60) % 6)
    session = InferenceSession(
        skl2onnx.to_onnx(forest, X[:1], target_opset={"": 18, "ai.onnx.ml": 3}).SerializeToString()
    )
    rows = np.random.default_rng(1).normal(size=(3000, 6)).astype(np.float32)
    votes = np.rint(forest.predict_proba(rows) * 500)
    assert (np.diff(np.sort(votes)[:, -2:]) == 0).sum() > 10
    np.testing.assert_array_equal(session.run(None, {"X": rows})[0], votes.argmax(1))
