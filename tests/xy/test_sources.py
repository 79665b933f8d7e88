"""What a model says of its task, where its scores end, and that its export is checked against it."""

import numpy as np
import pytest
from onnx_models import Chain, relative_error

from spinloom import InputError, xy
from spinloom.xy.importers.source import Source
from spinloom.xy.task import Task, TaskKind

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore::FutureWarning")
X = np.random.default_rng(0).normal(size=(200, 4))


def small_classifier():
    from sklearn.neural_network import MLPClassifier

    return MLPClassifier((6,), max_iter=30, learning_rate_init=0.02, random_state=0)


@pytest.mark.parametrize(
    ("outputs", "tail", "task"),
    [
        (3, lambda net, z: z, Task()),
        (3, lambda net, z: net("Sigmoid", z), Task()),
        (3, lambda net, z: net("LogSoftmax", z), Task(TaskKind.ONE_LABEL)),
        (3, lambda net, z: net("Gather", [7, 8, 9], net("ArgMax", z, axis=1)), Task(TaskKind.ONE_LABEL, (7, 8, 9))),
        (6, lambda net, z: net("Softmax", net("Reshape", z, [1, 2, 3])), Task()),
        (1, lambda net, z: net("Sigmoid", z), Task(TaskKind.THRESHOLD)),
        (1, lambda net, z: net("Greater", z, 0.25), Task(TaskKind.THRESHOLD, threshold=0.25)),
        (3, lambda net, z: net("Round", net("Sigmoid", z)), Task(TaskKind.SEVERAL_LABELS)),
    ],
)
def test_an_onnx_model_says_its_task_by_how_it_ends(outputs, tail, task):
    net = Chain([1, 4])
    model = net.model(tail(net, net.dense("x", 4, outputs, np.random.default_rng(0))))
    assert Source.of(model, X).task == task


def test_estimators_give_their_own_labels():
    from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rare = np.where(X[:, 0] + X[::-1, 1] > 1.5, "rare", "usual")
    fixed = FixedThresholdClassifier(small_classifier(), threshold=0.2, pos_label="rare")
    for estimator, y, kind in [
        (small_classifier(), rare, TaskKind.ONE_LABEL),
        (small_classifier(), X[:, :3] > 0, TaskKind.SEVERAL_LABELS),
        (TunedThresholdClassifierCV(small_classifier(), cv=2), rare, TaskKind.THRESHOLD),
        (make_pipeline(StandardScaler(), fixed), rare, TaskKind.THRESHOLD),
    ]:
        source = Source.of(estimator.fit(X, y), X)
        assert source.task.kind is kind
        assert np.array_equal(source.task.labels(source.outputs(X)), estimator.predict(X))


def test_a_regressor_says_so_also_in_its_file():
    from skl2onnx import to_onnx
    from sklearn.neural_network import MLPRegressor

    regressor = MLPRegressor(hidden_layer_sizes=(5,), max_iter=5, random_state=0).fit(X, X[:, 0])
    for model in (regressor, to_onnx(regressor, X[:1])):
        assert Source.of(model, X).task.kind is TaskKind.REGRESSION


def test_an_export_that_differs_only_beyond_the_samples_is_refused():
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MaxAbsScaler

    pytest.importorskip("sklearn", minversion="1.8")  # The first with this option.
    pipeline = make_pipeline(MaxAbsScaler(clip=True), small_classifier()).fit(X, X[:, 0] > 0)
    with pytest.raises(InputError, match=r"export to compute what the model does, but just beyond"):
        xy.compile(pipeline, X)


def test_an_export_that_ignores_an_option_is_refused():
    from torch import nn

    with pytest.raises(InputError, match=r"export to compute what the model does, but on a sample"):
        xy.compile(nn.AvgPool2d(2, divisor_override=1), X.reshape(-1, 1, 2, 2))


def test_pruned_and_weight_normed_modules_compile_and_zeros_cost_nothing():
    import torch
    from torch import nn
    from torch.nn.utils import prune

    torch.manual_seed(0)
    module = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 10)), nn.Linear(10, 4), nn.Tanh(), nn.Linear(4, 20))
    dense = xy.compile(module, X[:100])
    prune.l1_unstructured(module[3], "weight", 40)
    compiled = xy.compile(module, X[:100])
    wanted = module(torch.tensor(X[100:], dtype=torch.float32)).detach().numpy()
    assert relative_error(xy.run(compiled, X[100:]), wanted) < 1e-3
    assert compiled.graph.couplings <= dense.graph.couplings - 40
    assert prune.is_pruned(module)
