"""Images in; TF, a PoseArray and detections out, with the image's stamp and frame."""

import re
from collections import deque
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from geometry_msgs import msg as geometry
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, Image

from posert.errors import PoseError
from posert.ros.messages import to_bgr, to_camera, to_depth_m
from posert.runtime.estimator import PoseEstimator
from posert.runtime.track.tracker import Track, Tracker

tf2: Any
vision: Any
tf2, vision = (find_spec(name) and import_module(f"{name}.msg") for name in ("tf2_msgs", "vision_msgs"))
_NEWEST_ONLY = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
_DEPTH_WITHIN_S = 0.05


def _seconds(message: Any) -> float:
    return float(message.header.stamp.sec + message.header.stamp.nanosec * 1e-9)


class PoseNode(Node):  # type: ignore[misc]
    """Subscribes to `image`, `camera_info` and `depth`. Publishes `/tf`, `poses` and `detections`."""

    def __init__(self, estimator: PoseEstimator, *, rectified: bool = False) -> None:
        super().__init__("posert")
        self._estimator, self._tracker, self._rectified = estimator, Tracker(estimator), rectified
        self._info: Any = None
        self._depths = deque[Any](maxlen=4)
        self.create_subscription(CameraInfo, "camera_info", lambda info: setattr(self, "_info", info), _NEWEST_ONLY)
        self.create_subscription(Image, "depth", lambda depth: self._depths.append(depth), _NEWEST_ONLY)
        self.create_subscription(Image, "image", self._on_image, _NEWEST_ONLY)
        self._transforms = tf2 and self.create_publisher(tf2.TFMessage, "/tf", 100)
        self._poses = self.create_publisher(geometry.PoseArray, "poses", 10)
        self._detections = vision and self.create_publisher(vision.Detection3DArray, "detections", 10)

        if not tf2:
            self.get_logger().warning("tf2_msgs is not installed, so /tf is not published")

    def _on_image(self, image: Any) -> None:
        if self._info is None:
            self.get_logger().warning("Waiting for camera_info", throttle_duration_sec=5)
            return
        depth = min(self._depths, key=lambda each: abs(_seconds(each) - _seconds(image)), default=None)
        try:
            depth_m = to_depth_m(depth) if depth and abs(_seconds(depth) - _seconds(image)) < _DEPTH_WITHIN_S else None
            camera = to_camera(self._info, rectified=self._rectified)
            tracks = self._tracker.update(to_bgr(image), camera, _seconds(image) or None, depth_m=depth_m)
        except PoseError as error:
            self.get_logger().error(str(error), throttle_duration_sec=5)
            return
        self._publish(image.header, [t for t in tracks if t.state == "tracked" and t.pose.translation_m is not None])

    def _publish(self, header: Any, tracks: Sequence[Track]) -> None:
        poses, transforms = [], []
        for track in tracks:
            turn = geometry.Quaternion(**_xyzw(track.pose.quaternion_xyzw))
            poses.append(geometry.Pose(position=geometry.Point(**_xyzw(track.pose.translation_m)), orientation=turn))
            moved = geometry.Transform(translation=geometry.Vector3(**_xyzw(track.pose.translation_m)), rotation=turn)
            child = re.sub(r"\W", "_", f"{track.pose.label}_{track.id}")
            transforms.append(geometry.TransformStamped(header=header, child_frame_id=child, transform=moved))
        self._poses.publish(geometry.PoseArray(header=header, poses=poses))
        if self._transforms and transforms:
            self._transforms.publish(tf2.TFMessage(transforms=transforms))
        if self._detections:
            detections = [self._detection(header, track, pose) for track, pose in zip(tracks, poses, strict=True)]
            self._detections.publish(vision.Detection3DArray(header=header, detections=detections))

    def _detection(self, header: Any, track: Track, placed: Any) -> Any:
        pose, detection = track.pose, vision.Detection3D(header=header, id=str(track.id))
        result = vision.ObjectHypothesisWithPose()
        result.hypothesis.class_id, result.hypothesis.score, result.pose.pose = pose.label, pose.score, placed
        detection.results = [result]
        bounds = self._estimator.bounds_m[str(pose.label)]
        detection.bbox.center.position = geometry.Point(**_xyzw(pose.rotation @ bounds.mean(0) + pose.translation_m))
        detection.bbox.center.orientation = placed.orientation
        detection.bbox.size = geometry.Vector3(**_xyzw(bounds[1] - bounds[0]))
        return detection


def _xyzw(values: Any) -> dict[str, float]:
    return dict(zip("xyzw", values.tolist(), strict=False))
