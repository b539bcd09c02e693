import pytest


@pytest.fixture
def log(tmp_path):
    (tmp_path / "t").mkdir()
    return tmp_path / "t" / "0.log"
