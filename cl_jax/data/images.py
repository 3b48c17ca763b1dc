"""Folders of images."""

import os
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cl_jax.data.arrays import check_size
from cl_jax.data.naming import labels_from_text, natural_order
from cl_jax.errors import UserError

SUFFIXES = (
    *(".bmp", ".gif", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")
_CLUTTER = ("__MACOSX", "Thumbs.db", "desktop.ini")


def read_examples(folder: Path, shape: Sequence[int] | None) -> dict[str, np.ndarray]:
    """The arguments of `from_arrays`, from CLASS/IMAGE or from train/ and test/ laid out so."""
    train, test = _parts(folder)
    training = _by_class(train)
    examples = training + (_by_class(test) if test else [])
    x = _stack([path for path, _ in examples], shape)
    y = labels_from_text([label for _, label in examples])
    n = len(training)
    return {"x_train": x[:n], "y_train": y[:n]} | (
        {"x_test": x[n:], "y_test": y[n:]} if test else {}
    )


def read_inputs(path: Path, shape: Sequence[int]) -> tuple[np.ndarray, list[str]]:
    """One image or all below a folder, brought to `shape`, and their paths within it."""
    folder, paths = (path, _images_below(path)) if path.is_dir() else (path.parent, [path])
    return _stack(paths, shape), [image.relative_to(folder).as_posix() for image in paths]


def _parts(folder: Path) -> tuple[Path, Path | None]:
    """The folder that holds the training classes, and any that holds the test classes."""
    subfolders = _subfolders(folder)
    inner = {path.name.lower(): path for path in subfolders}
    train = inner.pop("train", None) or inner.pop("training", None)
    # A train/ of loose images is a class, if it stands beside such as bus/ and car/.
    if train and (_subfolders(train) or (inner and inner.keys() <= set(_TEST_FOLDERS))):
        test = next((inner.pop(name) for name in _TEST_FOLDERS if name in inner), None)
        if inner:
            warnings.warn(f"{folder}: left out the folders {', '.join(inner)}.", stacklevel=1)
        return train, test
    # Unpacking an archive often adds a level, which would make all of its classes one.
    if len(subfolders) == 1 and len(_subfolders(subfolders[0])) > 1:
        raise UserError(
            f"It holds only the folder {subfolders[0].name}. If the classes are inside that, "
            f"give {subfolders[0]}. If it is one class, put its images directly in it."
        )
    return folder, None


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _CLUTTER


def _subfolders(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if _is_visible(path.name) and path.is_dir())
    return sorted(paths, key=lambda path: natural_order(path.name))


def _by_class(folder: Path) -> list[tuple[Path, str]]:
    for path in folder.iterdir():
        if _is_visible(path.name) and path.suffix.lower() in SUFFIXES and path.is_file():
            raise UserError(f"{path} has no class. Put each image in a folder named for its class.")
    if not (classes := _subfolders(folder)):
        raise UserError(f"{folder} should hold one folder of images for each class.")
    return [
        (path, unicodedata.normalize("NFC", inner.name))  # macOS stores accents decomposed.
        for inner in classes
        for path in _images_below(inner)
    ]


def _images_below(folder: Path) -> list[Path]:
    images: list[Path] = []
    others: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = sorted(filter(_is_visible, folders), key=natural_order)
        for name in sorted(filter(_is_visible, names), key=natural_order):
            (images if name.lower().endswith(SUFFIXES) else others).append(Path(parent, name))
    if not images:
        raise UserError(f"{folder} holds no images ({', '.join(SUFFIXES)}).")
    if others:
        warnings.warn(
            f"Left out {len(others)} files of other types, such as {others[0]}.", stacklevel=1
        )
    return images


def _raise(error: OSError) -> None:
    raise error


def _stack(paths: Sequence[Path], shape: Sequence[int] | None) -> np.ndarray:
    """uint8 [n, height, width, channels]. Unless `shape` has channels, grey if all images are."""
    if shape and (len(shape) < 2 or min(shape) < 1 or tuple(shape[2:]) not in ((), (1,), (3,))):
        raise UserError(f"Images cannot be brought to the shape {tuple(shape)}.")
    check_size((len(paths), *(shape or ())), np.uint8, "The stack of images")
    stack = np.empty((0, 0, 0, 0), np.uint8)
    for at, path in enumerate(paths):
        pixels = _pixels(path, shape)
        if at and pixels.shape[:2] != stack.shape[1:3]:
            raise UserError(
                f"{path} has {pixels.shape[1]}x{pixels.shape[0]} pixels, but {paths[0]} has "
                f"{stack.shape[2]}x{stack.shape[1]}. Set image_size to scale all to one size."
            )
        if pixels.shape[2] > stack.shape[3]:  # The first image, or the first in colour.
            check_size((len(paths), *pixels.shape), np.uint8, "Without image_size, the stack")
            grey, stack = stack[:at], np.empty((len(paths), *pixels.shape), np.uint8)
            if at:
                stack[:at] = grey
        stack[at] = pixels
    return stack


def _pixels(path: Path, shape: Sequence[int] | None) -> np.ndarray:
    try:
        with Image.open(path, formats=_FORMATS) as file:
            if shape:
                file.draft(None, (2 * max(shape[:2]),) * 2)  # Decodes a large JPEG much faster.
            file.load()
            ImageOps.exif_transpose(file, in_place=True)
            image = _eight_bits(file)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"Cannot read the image {path}: {error}.") from error
    if shape and len(shape) == 3:
        image = image.convert("L" if shape[2] == 1 else "RGB")
    if shape and image.size != (shape[1], shape[0]):
        image = ImageOps.fit(image, (shape[1], shape[0]))
    return np.atleast_3d(np.asarray(image))


def _eight_bits(image: Image.Image) -> Image.Image:
    """Grey or RGB, with white behind whatever is transparent."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range, so save them in an .npz")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert(mode)
