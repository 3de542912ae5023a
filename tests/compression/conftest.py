import pytest
import threadpoolctl


@pytest.fixture(autouse=True)
def _use_one_blas_thread():
    """On tiny matrices, idle BLAS threads spin for longer than the tests compute."""
    with threadpoolctl.threadpool_limits(1, "blas"):
        yield
