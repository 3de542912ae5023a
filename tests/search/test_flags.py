"""Every flag of `index` and `search` changes the hits, or is refused by name."""

import functools
import itertools
import json
import shutil

import pytest
from absl import flags

import keras_bert
from keras_bert import InputError, search
from keras_bert.commands import index as index_command
from keras_bert.commands import search as search_command
from keras_bert.workflows import model_loading
from tests import tiny
from tests.search import TEXTS

QUERY = "blue films " + "ada lived " * 40 + "by the river"  # It is longer than `max_length`.
# A value other than the default for each flag. `{name}` is a path of the fixture `paths`.
MODEL_FLAGS = {
    "model": "{other_model}",
    "revision": "v1",
    "bert_config_file": "{model}/config.json",
    "vocab_file": "{vocabulary}",
    "do_lower_case": False,
    "task": "classify",
    "max_seq_length": 48,
    "long_text": "head_tail",
    "pooling": "cls",
    "prompt_name": "topic",
    "truncate_dim": 8,
    "normalize": False,
}
OTHER_TASK_FLAGS = [
    *("exit_threshold", "doc_stride", "max_query_length", "max_answer_length"),
    "null_score_diff_threshold",
]
DATA_FLAGS = {
    "text_column": "note",
    "header": False,
    "quoted": False,
    "encoding": "utf-16",
    "input_format": "text",
    "sheet": "Sheet2",
    "ignore_columns": "id",
}
INDEX_FLAGS = {
    "query_prefix": "a ",
    "passage_prefix": "a ",
    "language": "none",
    "id_column": "note",
}
SEARCH_FLAGS = {"reranker": "{reranker}", "rerank_depth": 2, "reader": "{reader}", "top_k": 1}
# These select an export, whose hits must not differ: only their refusal is tested here.
EXPORT_FLAGS = {"precision": "int8", "runtime": "tensorflow"}
OTHER_FLAGS = {"init_checkpoint", "index_dir", "input_file", "mode", "skip_invalid", *EXPORT_FLAGS}


@pytest.fixture(scope="module", autouse=True)
def _share_models():
    """Traces each model once for all commands with the same model flags."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(model_loading, "open_model", functools.cache(model_loading.open_model))
        yield


@pytest.fixture(scope="module")
def paths(get_model_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("flags")
    prompts = {"query": "who ", "document": "the ", "topic": "fig "}
    embedder = keras_bert.load(get_model_directory("embed"), prompts=prompts)
    embedder.save_pretrained(directory / "model")
    rows = "".join(f'{n},"a {text}",plum {n}\n' for n, text in enumerate(TEXTS))
    (directory / "corpus.csv").write_text(f"id,text,note\n{rows}")
    (directory / "vocab.txt").write_text("\n".join(tiny.VOCABULARY[:5] + tiny.VOCABULARY[:4:-1]))
    search.add_documents(
        directory / "index",
        search.read_documents(directory / "corpus.csv"),
        embedder,
        str(directory / "model"),
    )
    return {
        "model": directory / "model",
        "corpus": directory / "corpus.csv",
        "index": directory / "index",
        "vocabulary": directory / "vocab.txt",
        "other_model": tiny.write_model(directory / "other", "embed", num_hidden_layers=1),
        "reranker": tiny.write_model(directory / "reranker", "classify", labels=["score"]),
        "reader": get_model_directory("answer"),
    }


@pytest.fixture(scope="module")
def baseline_hits():
    """The hits without any flag, by mode."""
    return {}


@pytest.fixture
def check_flag(run, paths, baseline_hits):
    """Asserts that `find_hits(flag)` differs from the baseline, or is refused by name."""

    def check(name, value, find_hits, mode="hybrid"):
        if mode not in baseline_hits:
            baseline_hits[mode] = run("search", QUERY, index_dir=paths["index"], mode=mode)
        try:
            outcome = find_hits({name: str(value).format(**paths)})
        except InputError as error:
            outcome = str(error)
        if isinstance(outcome, str):
            assert f"--{name}" in outcome
        else:
            with pytest.raises((AssertionError, ValueError)):
                tiny.assert_same(outcome, baseline_hits[mode], 1e-6)

    return check


@pytest.mark.parametrize(
    ("command", "tested_flags"), [(index_command, INDEX_FLAGS), (search_command, SEARCH_FLAGS)]
)
def test_every_flag_has_case(command, tested_flags):
    command.define_flags(flag_values := flags.FlagValues())
    assert set(flag_values) <= {*MODEL_FLAGS, *DATA_FLAGS, *OTHER_FLAGS, *tested_flags}


@pytest.mark.parametrize(("name", "value"), (MODEL_FLAGS | DATA_FLAGS | INDEX_FLAGS).items())
def test_flag_of_new_index(run, check_flag, paths, tmp_path, name, value):
    def find_hits(flag):
        arguments = {"model": paths["model"], "input_file": paths["corpus"]} | flag
        run("index", index_dir=tmp_path / "index", **arguments)
        return run("search", QUERY, index_dir=tmp_path / "index")

    check_flag(name, value, find_hits)


@pytest.mark.parametrize(("name", "value"), (MODEL_FLAGS | INDEX_FLAGS).items())
def test_flag_of_index_update(run, check_flag, paths, tmp_path, name, value):
    def find_hits(flag):
        index_dir = shutil.copytree(paths["index"], tmp_path / "index")
        run("index", index_dir=index_dir, input_file=paths["corpus"], **flag)
        return run("search", QUERY, index_dir=index_dir)

    check_flag(name, value, find_hits)


@pytest.mark.parametrize(
    ("mode", "name", "value"),
    [
        *(("bm25", *flag) for flag in EXPORT_FLAGS.items()),
        *(
            (mode, *flag)
            for mode in ("hybrid", "dense", "bm25")
            for flag in (MODEL_FLAGS | DATA_FLAGS | SEARCH_FLAGS | {"skip_invalid": True}).items()
        ),
    ],
)
def test_flag_of_search(run, check_flag, paths, mode, name, value):
    def find_hits(flag):
        return run("search", QUERY, index_dir=paths["index"], mode=mode, **flag)

    check_flag(name, value, find_hits, mode)


@pytest.mark.parametrize(
    ("command", "name"),
    [("index", "top_k"), *itertools.product(["index", "search"], OTHER_TASK_FLAGS)],
)
def test_flag_of_other_task_is_unknown(run, paths, command, name):
    with pytest.raises(InputError, match=f"Unknown.*{name}"):
        run(command, index_dir=paths["index"], **{name: 1})


def test_stored_flags_apply_in_python_and_with_explicit_model(run, paths, tmp_path):
    index_dir, model = tmp_path / "index", paths["model"]
    run("index", model=model, input_file=paths["corpus"], index_dir=index_dir, max_seq_length=48)
    expected = [hit["score"] for hit in run("search", QUERY, index_dir=index_dir)]
    for hits in (
        search.Index(index_dir).search([QUERY])[0],
        run("search", QUERY, index_dir=index_dir, model=model),
    ):
        assert [hit["score"] for hit in hits] == pytest.approx(expected, abs=1e-6)


def test_index_refuses_same_weights_with_other_prompts(get_task, paths):
    with pytest.raises(InputError, match="query prompt 'who '"):
        search.Index(paths["index"], get_task("embed"))


def test_search_reports_id_of_query(run, paths, tmp_path):
    (tmp_path / "queries.jsonl").write_text(json.dumps({"_id": "q7", "text": "door"}))
    [hit] = run(
        "search", index_dir=paths["index"], input_file=tmp_path / "queries.jsonl", mode="bm25"
    )
    assert hit["query_id"] == "q7"
