import functools

import pytest

from tests.models import references


@pytest.fixture(scope="session")
def get_family_directory(tmp_path_factory):
    """Maps a model type and an optional head name to the directory of a tiny model."""

    @functools.cache
    def write_model(model_type, head_name=None):
        return references.write_model(tmp_path_factory.mktemp(model_type), model_type, head_name)

    return write_model
