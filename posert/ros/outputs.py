"""The topics that the node publishes."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from geometry_msgs import msg as geometry

from posert.arrays import Array
from posert.ros.messages import frame_name, topic_names
from posert.runtime.pose import Pose


class Outputs:
    """`poses` and `objects/LABEL`, and `/tf` and `detections` where their message packages are installed."""

    def __init__(self, node: Any, bounds_m: Mapping[str, Array]) -> None:
        self._bounds_m = bounds_m
        self._tf2, self._vision = _optional("tf2_msgs"), _optional("vision_msgs")
        self._poses = node.create_publisher(geometry.PoseArray, "poses", 10)
        self._best = {
            label: node.create_publisher(geometry.PoseWithCovarianceStamped, f"objects/{name}", 10)
            for label, name in topic_names(list(bounds_m)).items()
        }
        self._transforms = self._tf2 and node.create_publisher(self._tf2.TFMessage, "/tf", 100)
        self._detections = self._vision and node.create_publisher(self._vision.Detection3DArray, "detections", 10)
        if not self._tf2:
            node.get_logger().warning("tf2_msgs is not installed, so /tf is not published")

    def publish(self, header: Any, poses: Mapping[int, Pose]) -> None:
        """Send one image's poses, given by track id. The arrays are sent even when they are empty."""
        self._poses.publish(geometry.PoseArray(header=header, poses=[_placed(pose) for pose in poses.values()]))
        for pose in {pose.label: pose for pose in sorted(poses.values(), key=lambda pose: pose.score)}.values():
            if pose.covariance is not None:  # a filter would take zeros for certainty
                stamped = geometry.PoseWithCovarianceStamped(header=header, pose=_with_covariance(pose))
                self._best[str(pose.label)].publish(stamped)
        if self._transforms and poses:
            transforms = [_transform(header, track_id, pose) for track_id, pose in poses.items()]
            self._transforms.publish(self._tf2.TFMessage(transforms=transforms))
        if self._detections:
            detections = [self._detection(header, track_id, pose) for track_id, pose in poses.items()]
            self._detections.publish(self._vision.Detection3DArray(header=header, detections=detections))

    def _detection(self, header: Any, track_id: int, pose: Pose) -> Any:
        result = self._vision.ObjectHypothesisWithPose(pose=_with_covariance(pose))
        result.hypothesis.class_id, result.hypothesis.score = pose.label, float(pose.score)
        detection = self._vision.Detection3D(header=header, id=str(track_id), results=[result])
        bounds = self._bounds_m[str(pose.label)]
        assert pose.translation_m is not None
        detection.bbox.center.position = geometry.Point(**_xyzw(pose.rotation @ bounds.mean(0) + pose.translation_m))
        detection.bbox.center.orientation = result.pose.pose.orientation
        detection.bbox.size = geometry.Vector3(**_xyzw(bounds[1] - bounds[0]))
        return detection


def _optional(package: str) -> Any:
    return find_spec(package) and import_module(f"{package}.msg")


def _placed(pose: Pose) -> Any:
    turn = geometry.Quaternion(**_xyzw(pose.quaternion_xyzw))
    return geometry.Pose(position=geometry.Point(**_xyzw(pose.translation_m)), orientation=turn)


def _with_covariance(pose: Pose) -> Any:
    covariance = [0.0] * 36 if pose.covariance is None else pose.covariance.ravel().tolist()
    return geometry.PoseWithCovariance(pose=_placed(pose), covariance=covariance)


def _transform(header: Any, track_id: int, pose: Pose) -> Any:
    turn = geometry.Quaternion(**_xyzw(pose.quaternion_xyzw))
    moved = geometry.Transform(translation=geometry.Vector3(**_xyzw(pose.translation_m)), rotation=turn)
    return geometry.TransformStamped(header=header, child_frame_id=frame_name(pose.label, track_id), transform=moved)


def _xyzw(values: Any) -> dict[str, float]:
    return dict(zip("xyzw", values.tolist(), strict=False))
