"""Telling data set layouts apart."""

from pathlib import Path

from posert.data.bop import find_scenes, read_bop
from posert.data.images import list_images
from posert.data.labels import read_labels
from posert.data.pascal import read_pascal
from posert.data.sample import Sample
from posert.errors import InputError

PREVIEW_SUFFIX = ".preview.png"
"""Ends the name of the sheet of training pictures, which is no photograph."""


def is_labelled(path: Path) -> bool:
    """Say whether `path` is a data set, rather than plain pictures."""
    if path.is_dir():
        return bool(find_scenes(path)) or (path / "Annotations").is_dir()
    return path.suffix.lower() in (".csv", ".tsv", ".txt")


def read_dataset(path: Path, split: str = "val", *, need_poses: bool = True) -> list[Sample]:
    """Read a labels CSV, a BOP folder, or one split of a PASCAL3D+ folder."""
    if not path.is_dir():
        return read_labels(path, need_poses=need_poses)
    samples = read_pascal(path, split) if (path / "Annotations").is_dir() else read_bop(path)
    if not samples:
        raise InputError(f"{path} holds no labels. Pass a labels CSV, a BOP folder or a PASCAL3D+ folder.")
    return samples


def list_photographs(path: Path) -> list[Path]:
    """Return the images of a data set, or all those under a folder."""
    if is_labelled(path):
        return list(dict.fromkeys(sample.image for sample in read_dataset(path, "train", need_poses=False)))
    return [image for image in list_images(path, recursive=True) if not image.name.endswith(PREVIEW_SUFFIX)]
