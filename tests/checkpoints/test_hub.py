"""Loading by name, with a mock instead of Hugging Face."""

import fnmatch
import json
import shutil
from unittest import mock

import httpx2
import huggingface_hub
import keras
import numpy as np
import pytest
from huggingface_hub import errors

import keras_bert
from keras_bert import export
from keras_bert.checkpoints import hub
from keras_bert.workflows import model_loading
from keras_bert.workflows.model_config import InferenceConfig
from tests import tiny

OLD_COMMIT, NEW_COMMIT = "a" * 40, "b" * 40
COMMITS = {None: NEW_COMMIT, "v1": OLD_COMMIT, OLD_COMMIT: OLD_COMMIT, NEW_COMMIT: NEW_COMMIT}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """The directory of a repository's two commits. Downloads go to its sibling `cache`."""
    tiny.write_model(tmp_path / "repository" / OLD_COMMIT, "embed", num_hidden_layers=1)
    tiny.write_model(tmp_path / "repository" / NEW_COMMIT, "embed")

    def download_snapshot(name, revision, allow_patterns):
        target = tmp_path / "cache" / COMMITS[revision]
        target.mkdir(parents=True, exist_ok=True)
        for path in (tmp_path / "repository" / COMMITS[revision]).iterdir():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in allow_patterns):
                shutil.copy(path, target)
        return str(target)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    return tmp_path / "repository"


@pytest.mark.parametrize("revision", ["v1", OLD_COMMIT])
def test_load_uses_weights_of_revision(repository, revision):
    actual = keras_bert.load("team/model", revision=revision).get_weights()
    for pair in zip(actual, keras_bert.load(repository / OLD_COMMIT).get_weights(), strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize(("revision", "commit"), [(None, NEW_COMMIT), ("v1", OLD_COMMIT)])
def test_commit_survives_keras_file_and_model_directory(repository, tmp_path, revision, commit):
    keras_bert.load("team/model", revision=revision).save(tmp_path / "model.keras")
    keras.saving.load_model(tmp_path / "model.keras").save_pretrained(tmp_path / "saved")
    config = keras_bert.load(tmp_path / "saved").encoder.config
    assert (config.base_model_name, config.base_model_revision) == ("team/model", commit)


@pytest.mark.parametrize(
    ("file_name", "key", "value"),
    [
        ("config.json", "is_decoder", True),
        ("tokenizer_config.json", "tokenizer_class", "BertJapaneseTokenizer"),
    ],
)
def test_load_refuses_setting_before_downloading_weights(
    repository, tmp_path, file_name, key, value
):
    path = repository / NEW_COMMIT / file_name
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    with pytest.raises(keras_bert.InputError, match=f"{key}|{value}"):
        keras_bert.load("team/model")
    assert not list(tmp_path.glob("cache/*/*.safetensors"))


@pytest.mark.integration
def test_export_records_commit(repository, tmp_path):
    task = keras_bert.load("team/model", revision="v1")
    settings = export.describe(
        export.save(task, tmp_path / "export", runtime="tensorflow")
    ).settings
    assert (settings["base_model"], settings["base_model_revision"]) == ("team/model", OLD_COMMIT)


@pytest.mark.integration
def test_model_card_records_commit(repository, tmp_path):
    (tmp_path / "train.csv").write_text("text,label\nblue door,plum\nred film,fig\n")
    paths = {"train_file": str(tmp_path / "train.csv"), "output_dir": str(tmp_path / "output")}
    keras_bert.finetune(
        model="team/model", revision="v1", task="classify", num_train_steps=1, xla=False, **paths
    )
    assert OLD_COMMIT in (tmp_path / "output/README.md").read_text()


def test_cached_export_follows_moved_revision(repository, monkeypatch):
    monkeypatch.setattr("keras_bert.export.cache.ensure_export", lambda *args: None)
    config = InferenceConfig(model="team/model", revision="v1")
    directories = [model_loading.ensure_export(config) for _ in range(2)]
    monkeypatch.setitem(COMMITS, "v1", NEW_COMMIT)
    assert directories[0] == directories[1] != model_loading.ensure_export(config)


@pytest.mark.parametrize("name", ["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"])
@pytest.mark.parametrize(("preset", "expected"), [(1_500_000_000, 3600), (45, 45)])
def test_download_bounds_preset_timeout(monkeypatch, tmp_path, name, preset, expected):
    timeouts = []

    def download_snapshot(*args, **kwargs):
        timeouts.append(getattr(huggingface_hub.constants, name))
        return str(tmp_path)

    monkeypatch.setattr(huggingface_hub.constants, name, preset)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download_snapshot)
    hub.download("team/model")
    assert timeouts == [expected]


def create_http_error(error_class, status):
    response = httpx2.Response(status, request=httpx2.Request("GET", "https://huggingface.co"))
    return error_class(f"{status} Client Error.\n\nDetails.", response=response)


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (create_http_error(errors.GatedRepoError, 403), "is gated.*HF_TOKEN"),
        (create_http_error(errors.RepositoryNotFoundError, 401), "neither a directory nor"),
        (create_http_error(errors.RevisionNotFoundError, 404), "has no `revision` v1"),
        (create_http_error(errors.HfHubHTTPError, 503), "download of .* failed: 503"),
        (httpx2.RemoteProtocolError("peer closed connection"), "failed: peer closed connection"),
        (httpx2.ReadTimeout(""), "failed: ReadTimeout"),
        (errors.XetDownloadError("CAS service error"), "failed: CAS service error"),
        (OSError(28, "No space left on device"), "download of .* failed: .*No space left"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_download_error_names_cause(monkeypatch, error, message):
    monkeypatch.setattr("huggingface_hub.snapshot_download", mock.Mock(side_effect=error))
    with pytest.raises(keras_bert.InputError, match=message) as raised:
        keras_bert.load("team/model", revision="v1")
    assert "\n" not in str(raised.value)
