import numpy as np
import pytest

from cl_jax.data import streams
from cl_jax.data.arrays import from_arrays
from cl_jax.errors import UserError

ROWS = np.arange(100)
DATA = from_arrays(ROWS, ROWS % 5, task_train=ROWS // 50)


@pytest.mark.parametrize(("scenario", "outputs"), [("class", [3, 4]), ("domain", [0, 1])])
def test_a_split_gives_spare_classes_to_earlier_tasks(scenario, outputs):
    stream = streams.split(DATA, 2, scenario)
    assert stream.names == ("0, 1, 2", "3, 4") and stream.sizes == (48, 32)
    last = stream.tasks(0)[1]
    assert set(DATA.y_train[last.train]) == set(DATA.y_test[last.test]) == {3, 4}
    assert last.label_map[[3, 4]].tolist() == outputs


def test_a_shuffled_split_depends_on_the_seed_alone_and_uses_each_row_once():
    stream = streams.split(DATA, 5, shuffle=True)
    first, again, other = ([t.train for t in stream.tasks(seed)] for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert sorted(np.concatenate(first)) == list(range(80))


def test_validation_scores_each_task_on_its_own_training_rows_and_does_not_train_on_them():
    stream = streams.given(DATA)
    held_out = streams.validation(stream)
    data = held_out.dataset
    for index, (whole, task) in enumerate(zip(stream.tasks(0), held_out.tasks(0), strict=True)):
        rows = [*data.x_train[task.train, 0], *data.x_test[task.test, 0]]
        assert sorted(rows) == DATA.x_train[whole.train, 0].tolist()
        assert data.task_test[task.test].tolist() == [index] * 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: streams.split(DATA, 6), "5 classes cannot be split into 6 tasks"),
        (lambda: streams.split(DATA, 2, "clas"), "Did you mean 'class'"),
        (lambda: streams.split(from_arrays(ROWS, ROWS / 3), 2), "no classes to split by"),
        (lambda: streams.given(from_arrays(ROWS, ROWS % 5)), "names no tasks"),
        (lambda: streams.permuted(DATA, 0), "from 1 to 1000"),
        (lambda: streams.rotated(DATA), "Only images"),
    ],
)
def test_a_stream_that_the_data_cannot_give_is_refused(make, message):
    with pytest.raises(UserError, match=message):
        make()
