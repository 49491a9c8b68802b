"""Starts pose-ros, plays a camera to it, and checks what it publishes. test_ros.py runs this."""

import array
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import rclpy
from geometry_msgs.msg import PoseArray
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image

from posert import Camera, PoseEstimator, open_source
from posert.model.model import BUILT_IN
from posert.ros import node as ours

assert [name for _, name in socket.if_nameindex()] == ["lo"]
camera, frame = Camera.load(BUILT_IN.with_name("demo.yaml")), next(iter(open_source(BUILT_IN.with_name("demo.mp4"))))
expected = {pose.label: pose for pose in PoseEstimator().estimate(frame.image_bgr, camera=camera)}
rows = np.pad(frame.image_bgr[..., ::-1].reshape(480, -1), ((0, 0), (0, 64)))
image = Image(height=480, width=640, encoding="rgb8", step=rows.shape[1], data=array.array("B", rows.tobytes()))
image.header.frame_id, image.header.stamp.sec, image.header.stamp.nanosec = "optical", 12, 34
info = CameraInfo(width=640, height=480, k=camera.matrix.ravel())

rclpy.init()
node, heard = rclpy.create_node("camera"), {}
images = node.create_publisher(Image, "/camera/image_raw", qos_profile_sensor_data)
infos = node.create_publisher(CameraInfo, "camera_info", qos_profile_sensor_data)
node.create_subscription(PoseArray, "poses", lambda message: heard.setdefault("poses", message), 10)
server = subprocess.Popen([Path(sys.executable).with_name("pose-ros"), "--ros-args", "-r", "image:=/camera/image_raw"])
try:
    for _ in range(300):
        infos.publish(info)
        images.publish(image)
        rclpy.spin_once(node, timeout_sec=0.1)
        if heard:
            break
finally:
    server.terminate()
assert server.wait(20) == 0
assert heard["poses"].header == image.header
positions = sorted([each.position.x, each.position.y, each.position.z] for each in heard["poses"].poses)
assert np.allclose(positions, sorted(pose.translation_m.tolist() for pose in expected.values()), atol=0.02)

# PyPI has no tf2_msgs, so the transforms are taken from the node just before they would be sent.
direct = ours.PoseNode(PoseEstimator())
ours.tf2, direct._info = SimpleNamespace(TFMessage=SimpleNamespace), info
direct._transforms = SimpleNamespace(publish=lambda message: heard.setdefault("tf", message))
direct._on_image(image)
assert len(heard["tf"].transforms) == 3
for stamped in heard["tf"].transforms:
    pose, moved, turn = (
        expected[stamped.child_frame_id.rsplit("_", 1)[0]],
        stamped.transform.translation,
        stamped.transform.rotation,
    )
    assert stamped.header == image.header
    assert np.allclose([moved.x, moved.y, moved.z], pose.translation_m, atol=0.02)
    assert abs(np.dot([turn.x, turn.y, turn.z, turn.w], pose.quaternion_xyzw)) > 0.999
