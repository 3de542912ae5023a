from tests.models.conftest import get_family_directory

__all__ = ["get_family_directory"]
