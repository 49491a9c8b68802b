"""One frame's result, as JSON and as text."""

from __future__ import annotations

from typing import Any, NamedTuple

from posert.arrays import Array
from posert.geometry import rotations
from posert.runtime.pose import Pose
from posert.runtime.track.tracker import Track
from posert.sources.frames import Frame

_PLACEMENT = ("translation_m", "quaternion_xyzw", "rotation", "matrix", "covariance")


class Result(NamedTuple):
    """What was found in a frame."""

    frame: Frame
    poses: list[Pose]
    """Measured in this frame. When tracking, those of the tracks whose state is `tracked`, in order."""
    tracks: list[Track] | None = None
    base_from_camera: Array | None = None
    age_ms: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return a line of `pose-run --json`."""
        record: dict[str, Any] = {"frame": self.frame.index, "source": self.frame.source, "time_s": self.frame.time_s}
        if self.age_ms is not None:
            record["age_ms"] = round(self.age_ms, 2)
        record["poses"] = [pose.to_dict() | self._base_entry(pose) for pose in self.poses]
        if self.tracks is not None:
            for entry, track in zip(record["poses"], self._tracks("tracked"), strict=True):
                entry |= {"id": track.id, "time_s": track.time_s, "raw": track.raw and track.raw.to_dict()}
            record["lost"] = [
                {"id": track.id, "label": track.pose.label, "time_s": track.time_s} for track in self._tracks("lost")
            ]
        return record

    def to_text(self) -> str:
        """Return a line for each object."""
        place = f"frame {self.frame.index}" if self.frame.time_s is not None else self.frame.source
        names = [f"#{track.id} " for track in self._tracks("tracked")] or [""] * len(self.poses)
        lines = []
        for name, pose in zip(names, self.poses, strict=True):
            angles = rotations.to_angles(pose.quaternion_xyzw)
            line = f"{place}: {name}{pose.label or 'unknown'} {pose.score:.2f}  "
            line += "azimuth {:5.1f} elevation {:5.1f} theta {:6.1f}".format(*angles)
            for words, placed in (("at", pose), ("in base at", self._in_base(pose))):
                if placed is not None and placed.translation_m is not None:
                    line += "  {} {:.3f} {:.3f} {:.3f} m".format(words, *placed.translation_m)
            lines.append(line)
        lines += [f"{place}: #{track.id} {track.pose.label} lost" for track in self._tracks("lost")]
        return "\n".join(lines) or f"{place}: nothing found"

    def _tracks(self, state: str) -> list[Track]:
        return [track for track in self.tracks or () if track.state == state]

    def _in_base(self, pose: Pose) -> Pose | None:
        if self.base_from_camera is None or pose.translation_m is None:
            return None
        return pose.transformed(self.base_from_camera)

    def _base_entry(self, pose: Pose) -> dict[str, Any]:
        if self.base_from_camera is None:
            return {}
        fields = (placed := self._in_base(pose)) and placed.to_dict()
        return {"base": fields and {name: fields[name] for name in _PLACEMENT}}
