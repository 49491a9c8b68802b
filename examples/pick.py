"""Pick up the paper box, and never move on a pose that is doubtful or old. See docs/cell.md.

python examples/pick.py SOURCE EXTRINSICS_YAML [CAMERA_YAML]
"""

import sys
import time
from collections.abc import Iterator

import numpy as np

from posert import Camera, Frame, PoseEstimator, Tracker, open_source
from posert.arrays import Array
from posert.rig.extrinsics import Extrinsics
from posert.rig.grasps import deviations, nearest_grasp
from posert.rig.workspace import Workspace

LABEL = "paper_box"
# The flange at the grasp: 15 cm above the part's origin, which leaves room for the gripper, with z pointing down.
OBJECT_FROM_GRASP = np.array([[1, 0, 0, 0], [0, -1, 0, 0], [0, 0, -1, 0.15], [0, 0, 0, 1]])
GRASP_FROM_APPROACH = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, -0.1], [0, 0, 0, 1]])
WORKSPACE = Workspace(low_m=(0.2, -0.4, 0.0), high_m=(0.8, 0.4, 0.5))
MIN_SCORE, MAX_DEVIATION_M, MAX_DEVIATION_DEG, MAX_AGE_S = 0.9, 0.005, 3.0, 0.25


class Arm:
    """Put your robot's calls here. Each returns once the arm is at rest."""

    base_from_flange: Array = np.diag([1.0, -1, -1, 1])

    def move_to(self, base_from_flange: Array) -> None:
        print("move to", base_from_flange[:3, 3].round(3))
        self.base_from_flange = base_from_flange

    def close_gripper(self) -> None:
        print("close the gripper")


def pick(frames: Iterator[Frame], estimator: PoseEstimator, mount: Extrinsics, arm: Arm, lens: Camera | None) -> bool:
    """Move above the part, look again, and take it. Return False if the frames end first."""
    tracker, symmetry, bounds_m = Tracker(estimator), estimator.symmetries[LABEL], estimator.bounds_m[LABEL]

    def look() -> Array | None:
        """Wait for a grasp from a frame that came after the arm stopped. While the stream stalls, so does this."""
        # A camera on the wrist is still delivering frames that it took during the move.
        stopped_at = time.monotonic() + (MAX_AGE_S if mount.mounting == "wrist" else 0)
        for frame in (frame for frame in frames if frame.arrived_at >= stopped_at):
            placed = mount.base_from_camera(arm.base_from_flange)
            tracks = tracker.update(
                frame.image_bgr, lens or frame.camera, frame.time_s, depth_m=frame.depth_m, base_from_camera=placed
            )
            for track in tracks:
                if track.state != "tracked" or track.pose.label != LABEL or track.pose.score < MIN_SCORE:
                    continue
                pose = track.pose.transformed(placed)
                deviation_m, deviation_deg = deviations(pose, symmetry, bounds_m)
                grasp = nearest_grasp(pose.matrix, OBJECT_FROM_GRASP, symmetry, arm.base_from_flange)
                is_sure = deviation_m < MAX_DEVIATION_M and deviation_deg < MAX_DEVIATION_DEG
                is_reachable = WORKSPACE.contains(grasp[:3, 3]) and grasp[2, 2] < -0.7  # from above
                if is_sure and is_reachable and time.monotonic() - frame.arrived_at < MAX_AGE_S:
                    return grasp
        return None

    if (grasp := look()) is None:
        return False
    arm.move_to(grasp @ GRASP_FROM_APPROACH)
    if (grasp := look()) is None:
        return False
    arm.move_to(grasp)
    arm.close_gripper()
    arm.move_to(grasp @ GRASP_FROM_APPROACH)
    return True


if __name__ == "__main__":
    calibration = Camera.load(sys.argv[3]) if sys.argv[3:] else None
    with PoseEstimator() as model, open_source(sys.argv[1]) as source:
        if not pick(iter(source), model, Extrinsics.load(sys.argv[2]), Arm(), calibration):
            sys.exit("The frames ended before there was a pose to act on.")
