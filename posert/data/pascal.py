"""PASCAL3D+ as it is downloaded: `Annotations/<category>_<source>/*.mat` beside `Images/`."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from posert.data.sample import Sample
from posert.errors import InputError
from posert.geometry import rotations


def read_pascal(root: Path, split: str) -> list[Sample]:
    """Read `train` (VOC's training images and all of ImageNet's) or `val` (VOC's validation images)."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    listing = root / "PASCAL" / "VOCdevkit" / "VOC2012" / "ImageSets" / "Main" / f"{split}.txt"
    if not listing.is_file():
        raise InputError(f"{listing} is missing. Unpack the whole PASCAL3D+ release, which includes VOC's splits.")
    voc_names = set(listing.read_text("utf-8-sig").split())
    samples: list[Sample] = []
    for path in sorted(root.glob("Annotations/*_*/*.mat")):
        category, source = path.parent.name.rsplit("_", 1)
        if path.stem in voc_names if source == "pascal" else split == "train":
            try:
                record = loadmat(path, simplify_cells=True)["record"]
                samples += _objects(record, category, root / "Images" / path.parent.name / record["filename"])
            except (OSError, LookupError, TypeError, ValueError, RuntimeError, zlib.error, MatReadError) as error:
                raise InputError(f"{path} is not a PASCAL3D+ annotation: {error!r}") from error
    return samples


def _objects(record: dict[str, Any], category: str, image: Path) -> Iterator[Sample]:
    for item in record["objects"] if isinstance(record["objects"], list) else [record["objects"]]:
        view = item.get("viewpoint")
        if item["class"] != category or not isinstance(view, dict):
            continue
        fine = bool(np.any(view.get("distance", 0)))
        angles = [view[name] for name in ("azimuth", "elevation", "theta")] if fine else None
        angles = angles or [view["azimuth_coarse"], view["elevation_coarse"], 0]
        flags = {name: bool(np.any(item.get(name, 0))) for name in ("difficult", "truncated", "occluded")}
        flags |= {"easy": not any(flags.values()), "fine": fine}
        box = np.array(item["bbox"], float) - [1, 1, 0, 0]  # 1-based inclusive pixels
        if (box[2:] > box[:2]).all():
            columns = {name: str(int(value)) for name, value in flags.items()} | {"label": category}
            yield Sample(image, category, box, rotations.from_angles(np.array(angles, float)), columns=columns)
