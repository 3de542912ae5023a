import shutil

import pytest

from tests.training import toy


@pytest.fixture(scope="session")
def single_device_run(tmp_path_factory):
    """The output directory of an uninterrupted run. Tests must not change it."""
    directory = tmp_path_factory.mktemp("single_device_run")
    toy.train_model(toy.create_config(directory))
    assert all(line["gradient_norm"] > 100 * toy.CLIP_NORM for line in toy.read_metrics(directory))
    return directory


@pytest.fixture
def finished_run(single_device_run, tmp_path):
    """A copy of `single_device_run`."""
    return shutil.copytree(single_device_run, tmp_path / "finished_run")
