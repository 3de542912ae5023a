import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import transformers

import keras_bert
from keras_bert import InputError, checkpoints
from tests import tiny


def copy_with_weights(source, target, transform):
    shutil.copytree(source, target)
    path = target / "model.safetensors"
    safetensors.numpy.save_file(transform(safetensors.numpy.load_file(path)), path)
    return target


def write_shards(source, target):
    transformers.BertModel.from_pretrained(source).save_pretrained(target, max_shard_size="20KB")
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(target)
    assert len(list(target.glob("*.safetensors"))) > 2
    return target


def assert_same_encoder(directory, reference_directory):
    inputs = keras_bert.Tokenizer.from_pretrained(directory)(tiny.TEXTS)
    actual = keras_bert.Encoder.from_pretrained(directory)(inputs)["pooled_output"]
    _, expected = tiny.run_reference(reference_directory, transformers.BertModel, tiny.TEXTS)
    np.testing.assert_allclose(actual, expected.pooler_output, atol=2e-5)


def use_legacy_norm_key(key):
    return key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")


@pytest.mark.parametrize("prefix", ["", "bert."])
@pytest.mark.parametrize("rename", [str, use_legacy_norm_key])
def test_read_accepts_every_key_spelling(get_model_directory, tmp_path, prefix, rename):
    def rename_keys(weights):
        return {prefix + rename(key): value for key, value in weights.items()}

    source = get_model_directory("embed")
    assert_same_encoder(copy_with_weights(source, tmp_path / "m", rename_keys), source)


def test_read_joins_shards(get_model_directory, tmp_path):
    source = get_model_directory("embed")
    assert_same_encoder(write_shards(source, tmp_path), source)


def test_read_prefers_single_file_to_shards(get_model_directory, tmp_path):
    directory = write_shards(get_model_directory("embed"), tmp_path)
    weights = safetensors.numpy.load_file(get_model_directory("embed") / "model.safetensors")
    halved = {key: value / 2 for key, value in weights.items()}
    safetensors.numpy.save_file(halved, directory / "model.safetensors", {"format": "pt"})
    assert_same_encoder(directory, directory)


@pytest.mark.parametrize("replacement", [{}, {"encoder.layer.1.output.dense.bias": np.zeros(3)}])
def test_load_names_missing_or_misshapen_weight(get_model_directory, tmp_path, replacement):
    key = "encoder.layer.1.output.dense.bias"

    def corrupt(weights):
        del weights[key]
        return weights | replacement

    with pytest.raises(InputError, match=key):
        keras_bert.load(copy_with_weights(get_model_directory("embed"), tmp_path / "m", corrupt))


def test_load_accepts_padded_embedding_table(tmp_path):
    task = keras_bert.load(tiny.write_model(tmp_path, vocab_size=len(tiny.VOCABULARY) + 3))
    [candidates] = task.infer(["a [MASK]"])[0]["masks"]
    assert len(candidates) == task.top_k


def test_load_refuses_short_embedding_table(tmp_path):
    with pytest.raises(InputError, match=f"{len(tiny.VOCABULARY)} tokens.*100"):
        keras_bert.load(tiny.write_model(tmp_path, vocab_size=100))


def test_write_refuses_existing_model(get_task, tmp_path):
    get_task("embed").save_pretrained(tmp_path)
    with pytest.raises(InputError, match="already holds a model"):
        get_task("embed").save_pretrained(tmp_path)


@pytest.mark.parametrize("name", ["vocab.txt", "special_tokens_map.json"])
def test_write_refuses_to_replace_or_remove_user_file(get_task, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        get_task("classify").save_pretrained(tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_overwrite_removes_only_stale_model_files(get_task, get_model_directory, tmp_path):
    def list_files(directory):
        return {str(p.relative_to(directory)) for p in directory.rglob("*") if p.is_file()}

    used, fresh = tmp_path / "used", tmp_path / "fresh"
    get_task("embed").save_pretrained(used)
    write_shards(get_model_directory("embed"), used)
    for name in ("special_tokens_map.json", "merges.txt", "adapter_config.json", "notes.txt"):
        (used / name).write_text("{}")
    for directory in (used, fresh):
        get_task("classify").save_pretrained(directory, overwrite=True)
    assert list_files(used) == list_files(fresh) | {"notes.txt"}


@pytest.mark.integration
def test_keras_file_opens_in_new_process(get_task, tmp_path):
    get_task("classify").save(tmp_path / "model.keras")
    program = (
        "import json, sys, keras_bert, keras\n"
        "print(json.dumps(keras.saving.load_model(sys.argv[1]).infer(sys.argv[2:])))"
    )
    command = [sys.executable, "-c", program, tmp_path / "model.keras", *tiny.TEXTS]
    actual = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    tiny.assert_same(actual, get_task("classify").infer(tiny.TEXTS))


def test_read_refuses_revision_of_local_directory(get_model_directory):
    with pytest.raises(InputError, match="`revision` applies only to a Hugging Face name"):
        checkpoints.read(get_model_directory("embed"), revision="main")
