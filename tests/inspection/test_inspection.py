"""`attention` and `features`, compared with transformers."""

import json
import shutil

import numpy as np
import pytest
import transformers

from keras_bert import InputError, inspection
from tests import tiny

MARKUP_TEXT = "the </script><script>alert(1)</script> door"


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """A page without network access. A script error, a dialog or a request fails the test."""
    page, events = browser.new_page(offline=True), []
    for event_name in ("pageerror", "dialog", "requestfailed"):
        page.on(event_name, lambda event: events.append(event))
    yield page
    assert not events


def test_attention_weights_equal_reference(get_task, get_model_directory):
    actual = inspection.attention(get_task("embed"), *tiny.TEXTS[:2])
    inputs, outputs = tiny.run_reference(
        get_model_directory("embed"),
        transformers.AutoModel,
        *tiny.TEXTS[:2],
        output_attentions=True,
    )
    assert actual.tokens == inputs.tokens()
    np.testing.assert_allclose(actual.weights, np.concatenate(outputs.attentions), atol=1e-4)


def test_attention_refuses_truncated_text(get_task):
    with pytest.raises(InputError, match="more than 64 tokens"):
        inspection.attention(get_task("embed"), "a " * 100)


def test_attention_page_shows_selected_head(page, run, get_model_directory, get_task, tmp_path):
    path = tmp_path / "page.html"
    run("attention", MARKUP_TEXT, model=get_model_directory("embed"), output_file=path)
    expected = inspection.attention(get_task("embed"), MARKUP_TEXT)
    page.goto(path.as_uri())
    assert page.locator("#from .token").all_inner_texts() == expected.tokens
    page.locator("#overview canvas").nth(6).click()
    assert (page.input_value("#layer"), page.input_value("#head")) == ("2", "3")
    page.locator("#from .token").nth(1).hover()
    percentages = [int(t.rstrip("%") or 0) for t in page.locator("#to small").all_inner_texts()]
    np.testing.assert_allclose(percentages, 100 * expected.weights[1, 2, 1], atol=0.51)


def test_notebook_view_shows_markup_as_text(page):
    # Tokenizers other than WordPiece can keep markup in one token.
    page.set_content(inspection.Attention(["</script><b>"], np.ones((1, 1, 1, 1)))._repr_html_())
    assert page.frame_locator("iframe").locator("#from .token").inner_text() == "</script><b>"


def test_features_have_googles_format(run, get_model_directory, tmp_path):
    directory = get_model_directory("embed")
    paths = {"input_file": tmp_path / "in.txt", "output_file": tmp_path / "out.jsonl"}
    paths["input_file"].write_text("the river bank\nwho ||| ada lived\n")
    run("features", model=directory, layers="-1,0", **paths)
    records = list(map(json.loads, paths["output_file"].read_text().splitlines()))
    assert [record["linex_index"] for record in records] == [0, 1]
    for record, texts in zip(records, [["the river bank"], ["who", "ada lived"]], strict=True):
        inputs, outputs = tiny.run_reference(
            directory, transformers.AutoModel, *texts, output_hidden_states=True
        )
        assert [item["token"] for item in record["features"]] == inputs.tokens()
        for position, (layer_index, reference_index) in enumerate([(-1, 2), (0, 1)]):
            layers = [item["layers"][position] for item in record["features"]]
            assert {layer["index"] for layer in layers} == {layer_index}
            expected = outputs.hidden_states[reference_index][0]
            np.testing.assert_allclose(tiny.get_column(layers, "values"), expected, atol=1e-4)


@pytest.mark.parametrize("command", ["attention", "features"])
def test_command_replaces_users_file_only_with_overwrite(
    run, get_model_directory, tmp_path, command
):
    path = tmp_path / "notes.txt"
    path.write_text("notes")
    flags = {"model": get_model_directory("embed"), "output_file": path}
    with pytest.raises(InputError, match="--overwrite"):
        run(command, "door", **flags)
    assert path.read_text() == "notes"
    run(command, "door", overwrite=True, **flags)
    assert "door" in path.read_text()
