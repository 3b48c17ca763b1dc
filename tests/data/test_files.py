import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cl_jax.data import arrays, files
from cl_jax.errors import UserError

IMAGES = np.random.default_rng(0).integers(0, 256, (36, 4, 6), np.uint8)
LABELS = np.array([40, 2, 7] * 12)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def save_classes(folder, images=IMAGES, labels=LABELS):
    for at, (image, label) in enumerate(zip(images, labels, strict=True)):
        save(folder / str(label) / f"{at}.png", image)


def test_every_format_splits_the_same(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=IMAGES, y_train=LABELS)
    pd.DataFrame(IMAGES.reshape(36, -1)).assign(label=LABELS).to_csv(tmp_path / "a.csv")
    save_classes(tmp_path / "a")

    def held_out(data):
        assert data.labels == (2, 7, 40) and len(data.x_train) == 30
        return sorted(zip(data.x_test.reshape(6, -1).tolist(), data.y_test, strict=True))

    expected = held_out(arrays.from_arrays(IMAGES, LABELS, seed=3))
    for name in ("a.npz", "a.csv", "a"):
        assert held_out(files.read(tmp_path / name, seed=3)) == expected


def test_an_npz_with_a_test_part_and_tasks(tmp_path):
    tasks = np.array([b"May", b"June"] * 18)
    np.savez_compressed(
        tmp_path / "a.npz",
        **{"X_train": IMAGES, "y_train": LABELS, "task_train": tasks, "notes": np.array([{}])},
        **{"X_test": IMAGES[:2], "y_test": LABELS[:2], "task_test": tasks[:2]},
    )
    data = files.read(tmp_path / "a.npz")
    np.testing.assert_array_equal(data.x_train, IMAGES[..., None], strict=True)
    assert data.y_test.tolist() == [2, 0] and data.task_test.tolist() == [0, 1]
    assert data.task_names == ("May", "June")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"images": IMAGES, "y_train": LABELS}, "needs the array x_train, but has: images"),
        ({"x_train": IMAGES, "y_train": LABELS.astype(object)}, "y_train holds Python objects"),
        ({"x_train": [[0, 1], [np.nan, 2]], "y_train": [0, 1]}, r"x_train\[1, 0\] is nan"),
    ],
)
def test_a_bad_npz_is_refused_by_name(tmp_path, content, message):
    np.savez(tmp_path / "a.npz", **content)
    with pytest.raises(UserError, match=f"a.npz: .*{message}"):
        files.read(tmp_path / "a.npz")


def test_an_npz_that_zipfile_cannot_unpack_is_refused(tmp_path):
    np.savez(path := tmp_path / "a.npz", x_train=IMAGES, y_train=LABELS)
    content = bytearray(path.read_bytes())
    content[content.rindex(b"PK\1\2") + 10] = 9  # The method is Deflate64, as from Windows.
    path.write_bytes(content)
    with pytest.raises(UserError, match="not saved by NumPy.*compression method"):
        files.read(path)


def test_size_is_checked_before_anything_is_allocated(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name in ("x_train.npy", "y_train.npy"):
            with archive.open(name, "w") as file:
                header = {"descr": "<f4", "fortran_order": False, "shape": (2**28, 2**10)}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(UserError, match="1,024.0 GiB.*limit is 32 GiB"):
        files.read(tmp_path / "a.npz")
    save_classes(tmp_path / "a")
    with pytest.raises(UserError, match="limit is 32 GiB"):
        files.read(tmp_path / "a", image_size=100_000)


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.npz", "damaged"), ("a.xlsx", "saved as .csv"), ("absent.csv", "No such file")],
)
def test_other_files_are_refused(tmp_path, name, message):
    for present in ("a.npz", "a.xlsx"):
        (tmp_path / present).write_bytes(b"PK\3\4 cut short")
    with pytest.raises(UserError, match=f"{name}: .*{message}"):
        files.read(tmp_path / name)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"image_size": 2}, "Only the images of a folder"),
        ({"label_column": "y"}, "Only a table"),
        ({"encoding": "base64"}, "Unknown encoding"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(tmp_path, option, message):
    np.savez(tmp_path / "a.npz", x_train=IMAGES, y_train=LABELS)
    with pytest.raises(UserError, match=message):
        files.read(tmp_path / "a.npz", **option)


def test_image_folders_under_train_and_test(tmp_path):
    save_classes(tmp_path / "Train", IMAGES[:3], ["cat", "dog", "dog"])
    save_classes(tmp_path / "test", IMAGES[3:4], ["dog"])
    for clutter in (".DS_Store", "dog/._1.png", "dog/Thumbs.db", "dog/notes.txt"):
        (tmp_path / "Train" / clutter).write_text("clutter")
    data = files.read(tmp_path)
    np.testing.assert_array_equal(data.x_train, IMAGES[:3, ..., None], strict=True)
    np.testing.assert_array_equal(data.x_test, IMAGES[3:4, ..., None])
    assert data.labels == ("cat", "dog") and data.y_test.tolist() == [1]


def test_train_may_be_a_class(tmp_path):
    save_classes(tmp_path, IMAGES[:4], ["bus", "train"] * 2)
    assert files.read(tmp_path).labels == ("bus", "train")


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train", "test"], "train.0.png has no class"),
        (["photos/cat", "photos/dog"], "holds only the folder photos"),
    ],
)
def test_folders_that_are_not_classes_are_not_learned_as_classes(tmp_path, folders, message):
    save_classes(tmp_path, IMAGES[:2], folders)
    with pytest.raises(UserError, match=message):
        files.read(tmp_path, test_fraction=0)


def test_images_are_read_as_a_viewer_shows_them(tmp_path):
    grey = IMAGES[0]
    turned = Image.Exif()
    turned[0x0112] = 6  # Shown a quarter turn clockwise.
    save(tmp_path / "a/1.PNG", grey)
    save(tmp_path / "a/2.png", grey.astype(np.uint16) * 257)
    save(tmp_path / "a/3.png", np.rot90(grey), exif=turned)
    save(tmp_path / "a/4.bmp", np.dstack([grey] * 3))
    save(tmp_path / "a/5.png", np.dstack([0 * grey] * 3 + [255 - grey]))
    save(tmp_path / "a/6.pgm", grey.astype(np.int32) * 257)
    x = files.read(tmp_path, test_fraction=0).x_train
    np.testing.assert_array_equal(x, np.broadcast_to(grey[..., None], (6, 4, 6, 3)))


def test_images_of_several_sizes_need_an_image_size(tmp_path):
    save_classes(tmp_path)
    save(tmp_path / "7/wide.jpg", np.full((40, 90), 100, np.uint8))
    with pytest.raises(UserError, match="wide.jpg has 90x40 pixels.*6x4.*image_size"):
        files.read(tmp_path)
    assert files.read(tmp_path, image_size=5).x_train.shape[1:] == (5, 5, 1)
    assert files.read(tmp_path, shape=(4, 6, 3)).x_train.shape[1:] == (4, 6, 3)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("7/broken.png", "Cannot read the image .*broken.png"),
        ("loose.png", "loose.png has no class"),
        ("9/notes.txt", "9 holds no images"),
    ],
)
def test_a_bad_image_folder_is_refused(tmp_path, name, message):
    save_classes(tmp_path)
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("no picture")
    with pytest.raises(UserError, match=message):
        files.read(tmp_path)


def test_inputs_from_arrays_take_the_training_shape_and_dtype(tmp_path):
    np.savez(tmp_path / "a.npz", anything=IMAGES.astype(int))
    np.save(tmp_path / "one.npy", IMAGES[0])
    np.save(tmp_path / "scaled.npy", IMAGES / 255)
    x, names = files.read_inputs(tmp_path / "a.npz", shape=(4, 6, 1), dtype=np.uint8)
    np.testing.assert_array_equal(x, IMAGES[..., None], strict=True)
    assert names[:2] == ["0", "1"]
    x, _ = files.read_inputs(tmp_path / "one.npy", shape=(4, 6), dtype="float32")
    np.testing.assert_array_equal(x, IMAGES[:1].astype(np.float32), strict=True)
    x, _ = files.read_inputs(tmp_path / "one.npy", shape=(4, 6, 1))
    np.testing.assert_array_equal(x, IMAGES[:1, ..., None], strict=True)
    with pytest.raises(UserError, match=r"shape \(4, 6\), not \(6, 4\)"):
        files.read_inputs(tmp_path / "a.npz", shape=(6, 4))
    with pytest.raises(UserError, match="whole numbers from 0 to 255"):
        files.read_inputs(tmp_path / "scaled.npy", shape=(4, 6, 1), dtype=np.uint8)


def test_inputs_from_images_are_named_by_their_files(tmp_path):
    save(tmp_path / "10.png", IMAGES[0])
    save(tmp_path / "9.png", np.dstack([IMAGES[1]] * 3))
    save(tmp_path / "more/large.png", np.full((40, 40), 7, np.uint8))
    x, names = files.read_inputs(tmp_path, shape=(4, 6, 1))
    assert names == ["9.png", "10.png", "more/large.png"]
    np.testing.assert_array_equal(x[..., 0], [IMAGES[1], IMAGES[0], np.full((4, 6), 7)])
    assert files.read_inputs(tmp_path / "9.png", shape=(4, 6, 3)).names == ["9.png"]
