"""The 3D pose of objects from one camera, in real time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from posert.errors import BackendError, ExportError, InputError, ModelError, PoseError, SourceError

if TYPE_CHECKING:
    from posert.geometry.camera import Camera
    from posert.rig.extrinsics import Extrinsics
    from posert.rig.grasps import nearest_grasp
    from posert.rig.workspace import Workspace
    from posert.runtime.estimator import PoseEstimator
    from posert.runtime.pose import Pose
    from posert.runtime.track.tracker import Track, Tracker
    from posert.sources.frames import Frame
    from posert.sources.opening import open_source
    from posert.viz.draw import draw_poses, draw_tracks

__version__ = "0.1.0"
__all__ = [
    "BackendError",
    "Camera",
    "ExportError",
    "Extrinsics",
    "Frame",
    "InputError",
    "ModelError",
    "Pose",
    "PoseError",
    "PoseEstimator",
    "SourceError",
    "Track",
    "Tracker",
    "Workspace",
    "draw_poses",
    "draw_tracks",
    "nearest_grasp",
    "open_source",
]

# numpy, OpenCV and ONNX Runtime start threads as they load, so they wait until they are needed.
_HOMES = {
    "Camera": "geometry.camera",
    "Extrinsics": "rig.extrinsics",
    "Frame": "sources.frames",
    "Pose": "runtime.pose",
    "PoseEstimator": "runtime.estimator",
    "Track": "runtime.track.tracker",
    "Tracker": "runtime.track.tracker",
    "Workspace": "rig.workspace",
    "draw_poses": "viz.draw",
    "draw_tracks": "viz.draw",
    "nearest_grasp": "rig.grasps",
    "open_source": "sources.opening",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'posert' has no attribute {name!r}")
        return getattr(import_module(f"posert.{_HOMES[name]}"), name)
