"""The rule for what a command may write over."""

import pytest

from posert.errors import InputError
from posert.files import check_output, replacing_path


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "day1").mkdir()
    (tmp_path / "day1/a.jpg").write_bytes(b"photograph")
    return tmp_path / "day1/a.jpg"


def test_an_input_is_never_written_over_under_any_name(photo, tmp_path):
    (tmp_path / "soft.jpg").symlink_to(photo)
    (tmp_path / "hard.jpg").hardlink_to(photo)
    (tmp_path / "alias").symlink_to(photo.parent)
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.jpg").symlink_to(photo)
    for name in ("day1/a.jpg", "day1/../day1/a.jpg", "soft.jpg", "hard.jpg", "alias/a.jpg", "alias", "links", "."):
        for given in (photo, photo.parent):
            with pytest.raises(InputError, match="the input"):
                check_output(tmp_path / name, [given], is_same_job=lambda _: False, force=True)
        with pytest.raises(InputError, match="the input"):
            check_output(tmp_path / name, [photo], is_same_job=lambda _: True)


def test_only_the_same_job_is_replaced_unasked(photo, tmp_path):
    for path in (photo, photo.parent):
        with pytest.raises(InputError, match="--force"):
            check_output(path, [None, tmp_path / "absent"], is_same_job=lambda _: False)
        check_output(path, [], is_same_job=lambda _: False, force=True)
        check_output(path, [], is_same_job=lambda _: True)
    check_output(photo.with_name("new.csv"), [photo.parent], is_same_job=lambda _: False)


def test_the_old_file_survives_until_the_new_one_is_whole(photo):
    with pytest.raises(KeyboardInterrupt), replacing_path(photo) as partial:
        partial.write_bytes(b"half")
        raise KeyboardInterrupt
    assert [path.read_bytes() for path in photo.parent.iterdir()] == [b"photograph"]
