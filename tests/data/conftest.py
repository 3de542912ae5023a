import gzip

import pytest


@pytest.fixture
def write_file(tmp_path):
    """Returns a function that writes text or bytes to a named temporary file."""

    def write(name, content):
        data = content if isinstance(content, bytes) else content.encode()
        path = tmp_path / name
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return str(path)

    return write
