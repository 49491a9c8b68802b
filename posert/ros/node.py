"""Images in; poses, their covariances, TF and detections out, with the image's stamp."""

import time
from collections import deque
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from posert.arrays import Array
from posert.errors import InputError, PoseError
from posert.geometry.camera import Camera
from posert.ros.messages import to_bgr, to_camera, to_depth_m, to_matrix
from posert.ros.outputs import Outputs
from posert.runtime.estimator import PoseEstimator
from posert.runtime.track.tracker import Tracker

_NEWEST_ONLY = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
_DEPTH_WITHIN_S, _SAME_FRAME_S = 0.05, 0.01
_WAIT_FOR_DEPTH_S, _WAIT_FOR_TF_S = 0.03, 0.25
_WARN_EVERY_S = 5


def _seconds(message: Any) -> float:
    return float(message.header.stamp.sec + message.header.stamp.nanosec * 1e-9)


class PoseNode(Node):  # type: ignore[misc]
    """Subscribes to `image`, `camera_info` and `depth`.

    With a `base_frame`, it takes the camera's pose at each image's stamp from TF, and publishes in that frame.
    """

    def __init__(self, estimator: PoseEstimator, *, rectified: bool = False, base_frame: str | None = None) -> None:
        super().__init__("posert")
        self._tracker, self._rectified, self._base_frame = Tracker(estimator, live=True), rectified, base_frame
        self._camera: Camera | None = None
        self._depths = deque[Any](maxlen=8)
        self._waiting = deque[tuple[Any, float]](maxlen=30)
        self._outputs = Outputs(self, estimator.bounds_m)
        if base_frame:
            try:
                from tf2_ros import Buffer, TransformListener
            except ImportError as error:
                raise InputError(f"{error}. --base-frame needs ROS's tf2_ros_py package.") from error
            self._tf = Buffer()
            self._listener = TransformListener(self._tf, self)
        self.create_subscription(CameraInfo, "camera_info", self._on_info, _NEWEST_ONLY)
        self.create_subscription(Image, "depth", lambda depth: self._depths.append(depth), _NEWEST_ONLY)
        self.create_subscription(Image, "image", self._on_image, _NEWEST_ONLY)
        self._retry = self.create_timer(0.004, self._take_newest)
        self.get_logger().info(f"Running on {estimator.backend}, in {estimator.precision}")

    def _on_info(self, info: Any) -> None:
        try:
            self._camera = to_camera(info, rectified=self._rectified)
        except PoseError as error:
            self._camera = None
            self.get_logger().error(str(error), throttle_duration_sec=_WARN_EVERY_S)

    def _on_image(self, image: Any) -> None:
        if self._camera is None:
            self.get_logger().warning("Waiting for camera_info", throttle_duration_sec=_WARN_EVERY_S)
            return
        self._waiting.append((image, time.monotonic()))
        self._retry.reset()
        self._take_newest()

    def _take_newest(self) -> None:
        """Process the newest image whose transform and depth have come. Those often arrive just after it."""
        now = time.monotonic()
        ready = [
            index
            for index, (image, arrived_at) in enumerate(self._waiting)
            if self._has_transform(image) and (now - arrived_at > _WAIT_FOR_DEPTH_S or not self._expects_depth(image))
        ]
        if ready:
            taken = [self._waiting.popleft() for _ in range(ready[-1] + 1)]
            try:
                self._process(taken[-1][0])
            except PoseError as error:
                self.get_logger().error(str(error), throttle_duration_sec=_WARN_EVERY_S)
        while self._waiting and now - self._waiting[0][1] > _WAIT_FOR_TF_S:
            frame = self._waiting.popleft()[0].header.frame_id
            self.get_logger().warning(
                f"TF has no {frame!r} in {self._base_frame!r} at an image's stamp, so the image was left out",
                throttle_duration_sec=_WARN_EVERY_S,
            )
        if not self._waiting:
            self._retry.cancel()

    def _expects_depth(self, image: Any) -> bool:
        return bool(self._depths) and _SAME_FRAME_S < _seconds(image) - _seconds(self._depths[-1]) < 0.2

    def _frames_and_time(self, image: Any) -> tuple[str | None, str, Any]:
        return self._base_frame, image.header.frame_id, Time.from_msg(image.header.stamp)

    def _has_transform(self, image: Any) -> bool:
        return not self._base_frame or bool(self._tf.can_transform(*self._frames_and_time(image)))

    def _process(self, image: Any) -> None:
        if self._camera is None:
            return
        time_s = _seconds(image) or time.monotonic()
        depth = min(self._depths, key=lambda each: abs(_seconds(each) - _seconds(image)), default=None)
        depth_m = to_depth_m(depth) if depth and abs(_seconds(depth) - _seconds(image)) < _DEPTH_WITHIN_S else None
        base_from_camera: Array | None = None
        if self._base_frame:
            base_from_camera = to_matrix(self._tf.lookup_transform(*self._frames_and_time(image)).transform)
        tracks = self._tracker.update(
            to_bgr(image), self._camera, time_s, depth_m=depth_m, base_from_camera=base_from_camera
        )
        # The stamp says that each pose was measured in this image.
        poses = {
            track.id: track.pose if base_from_camera is None else track.pose.transformed(base_from_camera)
            for track in tracks
            if track.state == "tracked" and track.time_s == time_s and track.pose.translation_m is not None
        }
        header = Header(stamp=image.header.stamp, frame_id=self._base_frame or image.header.frame_id)
        self._outputs.publish(header, poses)
