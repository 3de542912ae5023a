"""`predict` with a checkpoint's masked language model and next-sentence heads."""

import numpy as np
import pytest
import transformers

from tests import tiny


def test_candidates_are_ranked_by_reference_log_probability(run, get_model_directory):
    directory = get_model_directory("fill_mask")

    def compute_log_probability(text, position, token):
        logits = tiny.run_reference(directory, transformers.BertForMaskedLM, [text])[1].logits
        return logits[0, position].log_softmax(-1)[tiny.VOCABULARY.index(token)].item()

    expected = {
        "fig": compute_log_probability("the [MASK] door", 2, "fig"),
        "filming": compute_log_probability("the [MASK] [MASK] door", 2, "film")
        + compute_log_probability("the film [MASK] door", 3, "##ing"),
    }
    [record] = run("predict", "the [MASK] door", model=directory, candidates="filming,fig")
    actual = {item["token"]: item["log_probability"] for item in record["masks"][0]}
    assert actual == pytest.approx(expected, abs=1e-3)
    assert list(actual) == sorted(expected, key=expected.get, reverse=True)


def test_next_sentence_logits_equal_reference(run, get_model_directory):
    directory, model_class = (
        get_model_directory("fill_mask"),
        transformers.BertForNextSentencePrediction,
    )
    _, outputs = tiny.run_reference(directory, model_class, ["blue door"], ["a film"])
    [record] = run("predict", "blue door ||| a film", model=directory, task="next_sentence")
    assert list(record["scores"]) == ["is_next", "not_next"]
    np.testing.assert_allclose(record["logits"], outputs.logits[0], atol=1e-4)
