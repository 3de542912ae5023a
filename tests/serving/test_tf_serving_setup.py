"""The manual's TF Serving set-up, against the rule by which that server joins requests."""

import re

import pytest

from keras_bert.serving import tensors
from tests.project import ROOT

PAGE = (ROOT / "docs/tf-serving.md").read_text()


@pytest.fixture(scope="module")
def variable_width_inputs(endpoint):
    """The inputs that TF Serving cannot batch: two requests can differ beyond dimension 0."""
    return {
        name
        for model in endpoint.server._registry.models.values()
        for signature in model.servables[1].signatures.values()
        for name, spec in signature.inputs.items()
        if -1 in tensors.get_shape(spec)[1:]
    }


def test_documented_service_accepts_rows_of_different_widths(variable_width_inputs):
    [compose_file] = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    assert not ("--enable_batching" in compose_file and variable_width_inputs)


def test_batching_section_names_each_input_that_it_excludes(variable_width_inputs):
    section = PAGE.partition("## Batching")[2]
    assert {"token_ids", "word_starts", "input_mask"} <= variable_width_inputs
    assert [name for name in variable_width_inputs if f"`{name}`" not in section] == []
