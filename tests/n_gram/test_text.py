import numpy as np
import pytest

from n_gram import NGramError, Task, Window, read_text
from n_gram.presets import PRESETS, read_book
from n_gram.text import ALPHABETS

TEXT = "Première ligne\nвторая\n"


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), "utf-8"),
        (TEXT.replace("\n", "\r").encode(), "utf-8"),
        (TEXT.encode("utf-16"), "utf-16"),
    ],
)
def test_line_ends_and_marks_change_nothing(tmp_path, content, encoding):
    (tmp_path / "a.txt").write_bytes(content)
    assert read_text(tmp_path / "a.txt", encoding) == TEXT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("café au lait".encode("cp1252"), "not utf-8"),
        ("plain".encode("utf-16-le"), "NUL"),
        (b"\xef\xbb\xbf\r\n", "empty"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    (tmp_path / "bad.txt").write_bytes(content)
    with pytest.raises(NGramError, match=f"bad.txt.*{message}"):
        read_text(tmp_path / "bad.txt")


def test_letters_keep_one_space_for_each_run_of_other_characters():
    letters = ALPHABETS["letters"]
    assert letters.spell(letters.encode("It's 1859,\n\nOK?")) == b"it s ok "


@pytest.mark.parametrize("seed", [0, 1, 9, 10])
def test_a_whole_text_is_parted_without_loss_or_overlap(seed):
    task = Task("all", "".join(map(chr, range(1, 124))))
    train, test = task.split("bytes", seed, validation=False)
    assert (sorted([*train, *test]), len(test)) == (list(range(1, 124)), 12)
    np.testing.assert_equal(np.concatenate(task.split("bytes", seed, validation=True)), train)


def test_windows_move_with_the_seed():
    task = Task("all", "".join(map(chr, range(100))), Window(train=15, test=5, start=10))
    train, test = task.split("bytes", 2, validation=False)
    assert (list(train), list(test)) == (list(range(50, 65)), list(range(65, 70)))


def test_a_window_must_leave_something_to_learn_and_to_score():
    with pytest.raises(NGramError, match="1 or more"):
        Window(test=0)
    with pytest.raises(NGramError, match="train must exceed"):
        Task("all", TEXT, Window(train=5, test=5)).split("bytes", 0, validation=True)


def test_a_short_text_is_named():
    with pytest.raises(NGramError, match="notes.txt is too short"):
        Task("notes.txt", "Only this.").split("bytes", 0, validation=False)


def test_a_downloaded_book_loses_its_wrapper(tmp_path):
    marker = "*** {} OF THE PROJECT GUTENBERG EBOOK X ***"
    book = f"Header\n{marker.format('START')}\nBody\n{marker.format('END')}\nLicence"
    (tmp_path / "book.txt").write_text(book)
    assert read_book(tmp_path / "book.txt") == "\nBody\n"


def test_a_returning_book_brings_text_that_is_new(tmp_path):
    (tmp_path / "book.txt").write_text("text")
    tasks = PRESETS["return"].tasks(lambda _: tmp_path / "book.txt")
    assert [task.window.shift for task in tasks] == [0, 0, 0, 1]
    assert tasks[-1].name == "Darwin, part 2"
