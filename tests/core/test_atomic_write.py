import pytest

from fedgauge.files import atomic_write, private_folder


def test_a_file_is_replaced_only_by_a_complete_one_that_is_private(tmp_path):
    path = private_folder(tmp_path / "a" / "b") / "file"
    path.write_bytes(b"old")

    def write(content):
        with atomic_write(path) as file:
            file.write(b"new ")
            file.flush()
            assert path.read_bytes() == b"old"
            file.write(content)

    with pytest.raises(TypeError):
        write(None)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"old", [path])
    write(b"bytes")
    assert (path.read_bytes(), list(path.parent.iterdir())) == (b"new bytes", [path])
    assert [one.stat().st_mode & 0o777 for one in (path, *path.parents[:2])] == [0o600, 0o700, 0o700]
