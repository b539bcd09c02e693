from concurrent.futures import ThreadPoolExecutor

import pytest

from discovery.runtime.file_locks import holding


def test_a_lock_has_one_holder_although_each_removes_the_file(tmp_path):
    count = tmp_path / "count"
    count.write_text("0")

    def add(_):
        with holding(tmp_path / "lock", timeout=60):
            count.write_text(str(int(count.read_text()) + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add, range(1000)))
    assert (count.read_text(), list(tmp_path.iterdir())) == ("1000", [count])


def test_a_lock_that_is_held_is_refused_and_stays(tmp_path):
    with holding(path := tmp_path / "lock", 0):
        with pytest.raises(TimeoutError), holding(path, 0):
            pass
        assert path.exists()


def test_a_shared_lock_excludes_others_and_keeps_its_file(tmp_path):
    with holding(path := tmp_path / "lock", 0, shared=True):
        assert path.exists()
        with pytest.raises(TimeoutError), holding(path, 0, shared=True):
            pass
    (usual := tmp_path / "usual").touch()
    assert path.stat().st_mode == usual.stat().st_mode
