import pytest

from keras_bert import InputError
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version


@pytest.mark.parametrize("format_name", FORMAT_VERSIONS)
def test_check_format_version_asks_for_upgrade(format_name):
    with pytest.raises(InputError, match=r"artifact has format version .* upgrade keras_bert"):
        check_format_version(format_name, FORMAT_VERSIONS[format_name] + 1, "artifact")


def test_check_format_version_reports_missing_version():
    with pytest.raises(InputError, match="artifact is damaged"):
        check_format_version("index", None, "artifact")
