import threading
from pathlib import Path

import numpy as np
import pytest

from keras_bert.export.runner import SavedModelRunner

RELEASED_EXPORT = Path(__file__).parents[1] / "compatibility/format_v1/export_float32/1"
INPUTS = {"text": np.array([b"the blue door"] * 900, object)}


@pytest.fixture(scope="module")
def runner():
    return SavedModelRunner(str(RELEASED_EXPORT))


def test_before_micro_batch_gets_every_token_on_the_calling_thread(runner):
    calls = []
    runner.run(
        "serving_default",
        INPUTS,
        before_micro_batch=lambda count: calls.append((threading.get_ident(), count)),
    )
    thread_ids, token_counts = zip(*calls, strict=True)
    assert set(thread_ids) == {threading.get_ident()}
    assert len(token_counts) > 1
    assert sum(token_counts) == runner.run("tokenize", INPUTS)["count"].sum()


def test_before_micro_batch_exception_aborts_the_call(runner):
    token_counts = []

    def cancel(token_count):
        token_counts.append(token_count)
        raise TimeoutError("cancelled")

    with pytest.raises(TimeoutError, match="cancelled"):
        runner.run("serving_default", INPUTS, before_micro_batch=cancel)
    assert len(token_counts) == 1
    assert len(runner.run("serving_default", INPUTS)["scores"]) == 900
