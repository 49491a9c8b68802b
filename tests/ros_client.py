"""Starts pose-ros, plays a camera to it, and checks what it publishes. test_ros.py runs this."""

import array
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import rclpy
from geometry_msgs.msg import PoseArray, PoseWithCovarianceStamped, TransformStamped
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, Image

from posert import Camera, PoseEstimator, Tracker, open_source
from posert.model.model import BUILT_IN
from posert.ros.node import PoseNode

assert [name for _, name in socket.if_nameindex()] == ["lo"]
camera, frame = Camera.load(BUILT_IN.with_name("demo.yaml")), next(iter(open_source(BUILT_IN.with_name("demo.mp4"))))
estimator = PoseEstimator()
expected = {track.pose.label: track.pose for track in Tracker(estimator).update(frame.image_bgr, camera)}
assert len(expected) == 3
info = CameraInfo(width=640, height=480, k=camera.matrix.ravel())


def image_at(tick, image_bgr=frame.image_bgr):
    rows = np.pad(image_bgr[..., ::-1].reshape(480, -1), ((0, 0), (0, 64)))
    image = Image(height=480, width=640, encoding="rgb8", step=rows.shape[1], data=array.array("B", rows.tobytes()))
    image.header.frame_id = "optical"
    image.header.stamp.sec, image.header.stamp.nanosec = divmod(12_000_000_034 + tick * 33_000_000, 10**9)
    return image


def xyz(vector):
    return [vector.x, vector.y, vector.z]


def spin_until(is_done, each_time=lambda: None, seconds=60):
    deadline, next_s = time.monotonic() + seconds, 0
    while not is_done() and time.monotonic() < deadline:
        if time.monotonic() > next_s:
            each_time()
            next_s = time.monotonic() + 0.3
        executor.spin_once(0.01)
    return is_done()


rclpy.init()
node, executor, arrays, boxes = rclpy.create_node("camera"), SingleThreadedExecutor(), [], []
executor.add_node(node)
images = node.create_publisher(Image, "/camera/image_raw", qos_profile_sensor_data)
infos = node.create_publisher(CameraInfo, "camera_info", qos_profile_sensor_data)
node.create_subscription(PoseArray, "poses", lambda message: arrays.append(message), 10)
node.create_subscription(PoseWithCovarianceStamped, "objects/paper_box", lambda message: boxes.append(message), 10)
program = [sys.executable, "-c", "from posert.cli.ros import main; main()"]
server = subprocess.Popen([*program, "--ros-args", "-r", "image:=/camera/image_raw"], stderr=subprocess.PIPE, text=True)
try:
    ticks = iter(range(1000))
    assert spin_until(lambda: arrays and boxes, lambda: (infos.publish(info), images.publish(image_at(next(ticks)))))
    black = image_at(next(ticks), 0 * frame.image_bgr)
    assert spin_until(lambda: arrays[-1].header == black.header, lambda: images.publish(black))
finally:
    server.terminate()
assert f"Running on {estimator.backend}" in server.communicate(timeout=20)[1]
assert server.returncode == 0
assert arrays[0].header in [image_at(tick).header for tick in range(next(ticks))]
positions = sorted(xyz(each.position) for each in arrays[0].poses)
assert np.allclose(positions, sorted(pose.translation_m.tolist() for pose in expected.values()), atol=0.02)
assert not arrays[-1].poses, "a black image was answered with old poses"
assert black.header not in [box.header for box in boxes]
assert np.linalg.eigvalsh(np.reshape(boxes[0].pose.covariance, (6, 6))).min() > 0

# PyPI has no tf2_ros or tf2_msgs, so a stand-in answers the node's look-ups, and another takes its transforms.
known, sent = {}, []
buffer = SimpleNamespace(
    can_transform=lambda *key: (*key[:2], key[2].nanoseconds) in known,
    lookup_transform=lambda *key: known[(*key[:2], key[2].nanoseconds)],
)
sys.modules["tf2_ros"] = SimpleNamespace(Buffer=lambda: buffer, TransformListener=lambda *_: None)
wrist = PoseNode(estimator, base_frame="base")
wrist._outputs._tf2, wrist._outputs._transforms = SimpleNamespace(TFMessage=dict), SimpleNamespace(publish=sent.append)
executor.add_node(wrist)
wrist._on_info(info)
spin_until(lambda: False, seconds=1)
del arrays[:], boxes[:]

wrist._on_image(image_at(0))
assert not spin_until(lambda: sent or arrays, seconds=0.5), "an image with no transform was answered"
wrist._on_image(image_at(1))
placed = known["base", "optical", 12_033_000_034] = TransformStamped()  # just after its image
placed.transform.translation.x, placed.transform.rotation.z, placed.transform.rotation.w = 0.5, 0.5**0.5, 0.5**0.5
assert spin_until(lambda: sent and boxes)
base_from_camera = np.array([[0, -1, 0, 0.5], [1, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
assert len(sent[0]["transforms"]) == 3
for stamped in sent[0]["transforms"]:
    pose = expected[stamped.child_frame_id.rsplit("_", 1)[0]].transformed(base_from_camera)
    turn = stamped.transform.rotation
    assert (stamped.header.frame_id, stamped.header.stamp) == ("base", image_at(1).header.stamp)
    assert np.allclose(xyz(stamped.transform.translation), pose.translation_m, atol=1e-3)
    assert abs(np.dot([*xyz(turn), turn.w], pose.quaternion_xyzw)) > 0.9999
covariance = expected["paper_box"].transformed(base_from_camera).covariance
assert np.allclose(np.reshape(boxes[0].pose.covariance, (6, 6)), covariance, rtol=0.05, atol=1e-9)
