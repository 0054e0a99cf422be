"""Tree ensembles beside ONNX Runtime, for one row and for many: `python -m benchmarks.trees`. It prints Markdown."""

import statistics
import time
import warnings
from collections.abc import Iterator

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble

import tensorweld.onnx
from benchmarks.report import table
from tensorweld.system.cores import default_thread_count

FEATURES, ROWS, ROUNDS = 30, 10_000, 5
RANDOM = np.random.default_rng(0)


def models() -> Iterator[tuple[str, bytes]]:
    x = RANDOM.normal(size=(ROWS, FEATURES)).astype(np.float32)
    score = np.sin(x @ RANDOM.normal(size=FEATURES) / 4) + x[:, 0] * x[:, 1] / 2 + RANDOM.normal(size=ROWS) / 4
    two, five = (score > 0).astype(int), np.digitize(score, [-0.9, -0.3, 0.3, 0.9])
    estimators = {
        "Random forest, 100 full trees, 5 classes": (ensemble.RandomForestClassifier(n_jobs=-1), five),
        "Random forest, 100 trees of depth 8": (ensemble.RandomForestRegressor(max_depth=8, max_features=5), score),
        "XGBoost, 100 trees of depth 6": (xgboost.XGBRegressor(), score),
        "XGBoost, 500 trees, 5 classes": (xgboost.XGBClassifier(), five),
        "LightGBM, 100 trees of 31 leaves, 2 classes": (lightgbm.LGBMClassifier(verbosity=-1), two),
        "LightGBM, 1,000 trees of 31 leaves": (lightgbm.LGBMRegressor(n_estimators=1000, verbosity=-1), score),
    }
    for name, (estimator, target) in estimators.items():
        estimator.fit(x, target)
        if (library := type(estimator).__module__.partition(".")[0]) == "sklearn":
            model = skl2onnx.to_onnx(estimator, x[:1], target_opset={"": 18, "ai.onnx.ml": 3})
        else:
            types = [("X", FloatTensorType([None, FEATURES]))]
            model = getattr(onnxmltools, f"convert_{library}")(estimator, initial_types=types)
        yield name, model.SerializeToString()


def seconds(session, feeds) -> float:
    """Each call has other rows, or a processor would learn their branches. The pause lets the other's threads rest."""
    time.sleep(0.1)
    start = time.perf_counter()
    for feed in feeds:
        session.run(None, feed)
    return (time.perf_counter() - start) / len(feeds)


def compared(name: str, model: bytes) -> list[str]:
    sessions, x = [], RANDOM.normal(size=(ROWS, FEATURES)).astype(np.float32)
    for module in (tensorweld.onnx, onnxruntime):
        options = module.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = default_thread_count(), 3
        sessions.append(module.InferenceSession(model, options))
    # Scores and not labels, since ONNX Runtime's rounding decides between classes that are tied.
    scores = (each.run(None, {"X": x})[-1] for each in sessions)
    np.testing.assert_allclose(
        *([[*row.values()] if type(row) is dict else row for row in it] for it in scores), atol=1e-4
    )
    cells = [name]
    for feeds in ([{"X": row[None]} for row in x[:2000]], [{"X": x}] * 5):
        rounds = [[seconds(each, feeds) for each in sessions] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds))
        cells += [f"{ours * 1e6:,.1f}", f"{theirs / ours:.2f}"]
    return cells


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    header = ["Model", "One row, µs", "Ratio", f"{ROWS:,} rows, µs", "Ratio"]
    print(table(header, [compared(*each) for each in list(models())]))
