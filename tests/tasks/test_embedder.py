"""`Embedder` against sentence-transformers, with one setting changed at a time."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import keras_bert
from keras_bert import InputError, export
from keras_bert.checkpoints.sentence_transformers_keys import SIMILARITY_FUNCTIONS
from keras_bert.inference import embedding_options
from tests import tiny
from tests.tokenizers import tiny_tokenizers
from tests.tokenizers.tiny_tokenizers import update_json

MODEL, TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"
POOLING, DENSE = "1_Pooling/config.json", "2_Dense/config.json"
TEXTS = [*tiny.TEXTS, "", "The RED kettle " * 30]
PROMPTS = {"query": "where is : ", "passage": "the ", "document": ""}
DEFAULT_PROMPT = {MODEL: {"prompts": PROMPTS, "default_prompt_name": "query"}}
POOLER_OUTPUT = {
    "modality_config.text.method_output_name": "pooler_output",
    "module_output_name": "sentence_embedding",
}
MODES = ["mean", "cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
SUPPORTED = [
    {POOLING: {"pooling_mode": MODES}},
    {POOLING: {"pooling_mode": ..., "pooling_mode_mean_tokens": 1, "pooling_mode_max_tokens": 1}},
    {MODEL: {"truncate_dim": 8}},
    DEFAULT_PROMPT,
    DEFAULT_PROMPT | {POOLING: {"pooling_mode": MODES, "include_prompt": False}},
    {TRANSFORMER: {"max_seq_length": 12}},
    {TRANSFORMER: {"max_seq_length": 12, "processing_kwargs": {"text": {"max_length": 20}}}},
    {TRANSFORMER: {"tokenizer_args": {"do_lower_case": False, "model_max_length": 10}}},
    {TRANSFORMER: {"do_lower_case": True}, "tokenizer_config.json": {"do_lower_case": False}},
    {TRANSFORMER: ..., "sentence_roberta_config.json": {"max_seq_length": 12}},
]
REFUSED = [
    ({MODEL: {"model_type": "SparseEncoder"}}, "SparseEncoder"),
    ({POOLING: {"pooling_mode": "median"}}, "median"),
    ({TRANSFORMER: {"config_args": {"num_hidden_layers": 1}}}, "config_args"),
    ({TRANSFORMER: {"query_length": 16}}, "query_length"),
    ({TRANSFORMER: {"transformer_task": "fill-mask"}}, "transformer_task"),
    ({TRANSFORMER: {"modality_config.text.method_output_name": ["hidden_states", 1]}}, "modality"),
    ({TRANSFORMER: {"processing_kwargs": {"text": {"add_special_tokens": False}}}}, "add_special"),
    ({DENSE: {"activation_function": "torch.nn.modules.activation.ELU"}}, "ELU"),
    ({DENSE: {"module_input_name": "token_embeddings"}}, "module_input_name"),
]


def save_reference(source, directory, *extra_modules):
    pipeline = [modules.Transformer(str(source)), modules.Pooling(32), *extra_modules]
    SentenceTransformer(modules=pipeline).save(str(directory), create_model_card=False)
    return directory


@pytest.fixture(scope="module")
def plain_directory(get_model_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    return save_reference(get_model_directory("embed"), directory, modules.Normalize())


@pytest.fixture(scope="module")
def dense_directory(get_model_directory, tmp_path_factory):
    torch.manual_seed(0)
    directory = save_reference(
        get_model_directory("embed"),
        tmp_path_factory.mktemp("dense"),
        modules.Dense(32, 24, use_residual=True),
        modules.Dense(24, 24, False, torch.nn.GELU(), use_residual=True),
        modules.Dense(24, 16, activation_function=None),
        modules.Normalize(),
    )
    update_json(directory / MODEL, {"prompts": PROMPTS, "similarity_fn_name": "manhattan"})
    update_json(directory / POOLING, {"include_prompt": False})
    return directory


@pytest.fixture(scope="module")
def dense_embedder(dense_directory):
    return keras_bert.load(dense_directory)


@pytest.fixture(scope="module")
def dense_export(dense_embedder, tmp_path_factory):
    return export.save(dense_embedder, tmp_path_factory.mktemp("export"), runtime="tensorflow")


def write_variant(source, directory, changes):
    shutil.copytree(source, directory)
    for name, file_changes in changes.items():
        if file_changes is ...:
            (directory / name).unlink()
        else:
            update_json(directory / name, file_changes)
    return directory


def embed(model, texts=TEXTS, **options):
    return tiny.get_column(model.infer(texts, **options), "embedding")


def assert_matches_reference(actual, directory, texts=TEXTS, **options):
    expected = SentenceTransformer(str(directory)).encode(texts, **options)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def assert_round_trip(source, copy):
    embedder = keras_bert.load(source)
    vectors = embed(embedder)
    assert_matches_reference(vectors, source)
    embedder.save_pretrained(copy)
    assert_matches_reference(vectors, copy)
    reloaded = keras_bert.load(copy)
    assert reloaded.metadata == embedder.metadata
    return reloaded, vectors


@pytest.mark.parametrize("changes", SUPPORTED, ids=str)
def test_setting_survives_load_and_save(plain_directory, tmp_path, changes):
    assert_round_trip(
        write_variant(plain_directory, tmp_path / "source", changes), tmp_path / "copy"
    )


def test_pooler_output_survives_load_and_save(plain_directory, tmp_path):
    source = write_variant(plain_directory, tmp_path / "source", {TRANSFORMER: POOLER_OUTPUT})
    transformer, _, normalize = json.loads((source / "modules.json").read_text())
    (source / "modules.json").write_text(json.dumps([transformer, normalize]))
    assert_round_trip(source, tmp_path / "copy")


def test_roberta_lower_case_survives_load_and_save(tmp_path):
    source = tiny_tokenizers.write_tokenizer(tmp_path / "roberta", "roberta")
    config = transformers.RobertaConfig(**tiny.SHAPE | {"vocab_size": 512})
    transformers.RobertaModel(config).save_pretrained(source)
    source = save_reference(source, tmp_path / "source")
    update_json(source / TRANSFORMER, {"do_lower_case": True, "max_seq_length": 40})
    reloaded, vectors = assert_round_trip(source, tmp_path / "copy")
    np.testing.assert_allclose(embed(reloaded), vectors, atol=1e-6)


def test_added_tokens_survive_load_and_save(get_model_directory, tmp_path):
    source = shutil.copytree(get_model_directory("embed"), tmp_path / "source")
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.add_special_tokens({"extra_special_tokens": ["RED"]})
    tokenizer.add_tokens(["a fine"])
    tokenizer.save_pretrained(source)
    model = transformers.AutoModel.from_pretrained(source)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.save_pretrained(source)
    reloaded, vectors = assert_round_trip(source, tmp_path / "copy")
    np.testing.assert_allclose(embed(reloaded), vectors, atol=1e-6)


def test_dense_modules_survive_load_and_save(dense_directory, tmp_path):
    reloaded, vectors = assert_round_trip(dense_directory, tmp_path / "copy")
    reloaded.save(tmp_path / "model.keras")
    np.testing.assert_allclose(embed(keras_bert.load(tmp_path / "model.keras")), vectors, atol=1e-6)


def test_dense_module_without_safetensors_is_refused(dense_directory, tmp_path):
    source = write_variant(dense_directory, tmp_path / "source", {"2_Dense/model.safetensors": ...})
    with pytest.raises(InputError, match=r"2_Dense/model\.safetensors lacks linear\.weight"):
        keras_bert.load(source)


@pytest.mark.parametrize(("changes", "message"), REFUSED, ids=str)
def test_unsupported_setting_is_refused_before_weights(dense_directory, tmp_path, changes, message):
    source = write_variant(
        dense_directory, tmp_path / "source", changes | {"model.safetensors": ...}
    )
    with pytest.raises(InputError, match=message):
        keras_bert.load(source)


def test_unsupported_module_is_refused(get_model_directory, tmp_path):
    save_reference(get_model_directory("embed"), tmp_path, modules.LayerNorm(32))
    with pytest.raises(InputError, match="LayerNorm"):
        keras_bert.Embedder.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    "options", [{"prompt_name": "query"}, {"prompt_name": "passage", "truncate_dim": 5}], ids=str
)
def test_infer_options_match_reference(dense_directory, dense_embedder, dense_export, options):
    for model in (dense_embedder, export.load(dense_export)):
        assert_matches_reference(embed(model, **options), dense_directory, **options)


@pytest.mark.parametrize("prompt_name", ["document", ""])
def test_empty_prompt_overrides_default_prompt(dense_directory, prompt_name):
    embedder = keras_bert.load(dense_directory, default_prompt_name="query")
    assert_matches_reference(embed(embedder, prompt_name=prompt_name), dense_directory)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"prompt_name": "title"}, "query, document, passage"), ({"truncate_dim": 17}, "1 to 16")],
)
def test_infer_refuses_invalid_option(dense_embedder, options, message):
    with pytest.raises(InputError, match=message):
        dense_embedder.infer(["a"], **options)


def test_infer_refuses_prompt_for_other_task(get_task):
    with pytest.raises(InputError, match="`prompt_name` does not apply"):
        get_task("classify").infer(["a"], prompt_name="query")


def test_saved_model_has_signature_for_each_prompt(dense_directory, dense_export):
    signatures = tf.saved_model.load(dense_export).signatures
    for name in ("query", "passage"):
        outputs = signatures[f"embed_with_prompt_{name}"](text=tf.constant(TEXTS))
        assert_matches_reference(outputs["embedding"], dense_directory, prompt_name=name)


def test_saved_model_embeds_token_ids(dense_directory, dense_export):
    signature = tf.saved_model.load(dense_export).signatures["embed_token_ids"]
    reference = transformers.AutoTokenizer.from_pretrained(dense_directory)
    rows = tf.ragged.constant(reference(TEXTS, add_special_tokens=False)["input_ids"], tf.int32)
    outputs = signature(token_ids=rows.to_tensor(), count=tf.cast(rows.row_lengths(), tf.int32))
    assert_matches_reference(outputs["embedding"], dense_directory)
    with pytest.raises(tf.errors.InvalidArgumentError, match="token_ids must be"):
        signature(token_ids=tf.constant([[len(reference)]]), count=tf.constant([1]))


@pytest.mark.parametrize("name", SIMILARITY_FUNCTIONS)
def test_similarity_matches_reference(plain_directory, tmp_path, name):
    source = write_variant(
        plain_directory, tmp_path / "source", {MODEL: {"similarity_fn_name": name}}
    )
    first, second = np.split(np.random.default_rng(0).normal(size=(5, 4)).astype("float32"), [2])
    actual = keras_bert.load(source).similarity([{"embedding": row} for row in first], second)
    np.testing.assert_allclose(
        actual, SentenceTransformer(str(source)).similarity(first, second), atol=1e-5
    )


@pytest.mark.parametrize(
    ("prompts", "expected"), [(PROMPTS, "passage"), ({"document": ""}, "document"), ({}, None)]
)
def test_retrieval_prompt_name_prefers_non_empty_prompt(prompts, expected):
    assert embedding_options.get_retrieval_prompt_name({"prompts": prompts}, "document") == expected


def test_windows_repeat_prompt(dense_directory):
    settings = {"long_text": "windows", "max_length": 10, "default_prompt_name": "passage"}
    actual = embed(keras_bert.load(dense_directory, **settings), ["b c d e f g h i j k l m n o"])
    reference = SentenceTransformer(str(dense_directory))
    expected = reference.encode(["b c d e f g h", "i j k l m n o"], prompt_name="passage").sum(0)
    np.testing.assert_allclose(actual[0], expected / np.linalg.norm(expected), atol=1e-4)


@pytest.mark.parametrize("labels", [(0, 1, 2), (-1, 0, 1, 2), (1, 2, 3)])
def test_finetune_refuses_class_indices_as_scores(plain_directory, tmp_path, labels):
    rows = "".join(f"a door,the river,{label}\n" for label in labels)
    (tmp_path / "nli.csv").write_text(f"premise,hypothesis,label\n{rows}")
    with pytest.raises(InputError, match="are these similarity scores"):
        keras_bert.finetune(
            model=plain_directory,
            task="embed",
            train_file=tmp_path / "nli.csv",
            output_dir=tmp_path / "output",
        )


def test_finetune_trains_dense_modules_on_confirmed_scores(
    dense_directory, dense_embedder, tmp_path
):
    rows = "a door,the river,0\na door,a red door,1\nblue door,a blue door,2\n"
    (tmp_path / "scores.csv").write_text(f"sentence1,sentence2,label\n{rows * 4}")
    keras_bert.finetune(
        model=dense_directory,
        train_file=tmp_path / "scores.csv",
        output_dir=tmp_path / "output",
        problem_type="regression",
        prompt_name="query",
        num_train_epochs=1,
        xla=False,
    )
    trained = keras_bert.load(tmp_path / "output")
    assert not np.array_equal(trained.dense_layers[0].kernel, dense_embedder.dense_layers[0].kernel)
    assert_matches_reference(embed(trained), tmp_path / "output", prompt_name="query")
