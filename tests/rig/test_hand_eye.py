from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from posert import InputError
from posert.rig.arm_poses import read_arm_poses
from posert.rig.boards import Board, View
from posert.rig.extrinsics import Extrinsics
from posert.rig.hand_eye import calibrate_hand_eye
from posert.rig.lens import ros_yaml
from tests.rig.scenes import CHARUCO, CHECKER, MOUNTS, VGA, apart, arm_poses, board_poses, transform, write_hand_eye


def session(mounting, board=CHECKER, seen=None, **spread):
    """Corners with noise, numbered from any end that the board allows, and the arm's poses."""
    rng = np.random.default_rng(0)
    seen, views = seen or list(board_poses(15, rng, **spread)), []
    for index, pose in enumerate(seen):
        turned = pose @ transform([0, 0, rng.choice(board.turns_deg)])
        pixels = VGA.project(board.points_m @ turned[:3, :3].T + turned[:3, 3])
        views.append(View(str(index), board.points_m, pixels + rng.normal(0, 0.15, pixels.shape)))
    return views, arm_poses(seen, mounting, rng)


def assert_close(found, truth):
    off_mm, off_deg = apart(found, truth)
    assert off_mm < 2
    assert off_deg < 0.3


@pytest.mark.parametrize(
    ("mounting", "board", "flags"), [("wrist", Board(8, 6), []), ("fixed", CHARUCO, ["--charuco"])]
)
def test_rendered_boards_give_the_mount(calibrate, mounting, board, flags):
    poses = write_hand_eye(Path(), mounting, board, VGA, np.random.default_rng(1))
    Path("camera.yaml").write_text(ros_yaml(VGA, "camera"))
    arguments = ["hand-eye", "--poses", poses, "--mounting", mounting, "--intrinsics", "camera.yaml", *flags]
    arguments += ["--board", f"{board.columns}x{board.rows}", "--square-mm", 25]
    assert "Residual: 0." in calibrate(*arguments)
    found = Extrinsics.load("extrinsics.yaml")
    assert found.mounting == mounting
    assert_close(found.mount_from_camera, MOUNTS[mounting])
    assert "overwrite the input" in calibrate(*arguments, "-o", "camera.yaml", "--force", status=2)


@pytest.mark.skipif(not hasattr(cv2, "calibrateHandEye"), reason="this OpenCV has no hand-eye solver")
def test_opencv_agrees():
    seen = np.array(list(board_poses(15, np.random.default_rng(2))))
    views, arm = session("wrist", seen=list(seen))
    theirs = np.eye(4)
    parts = [list(part.copy()) for poses in (arm, seen) for part in (poses[:, :3, :3], poses[:, :3, 3:])]
    theirs[:3, :3], theirs[:3, 3:] = cv2.calibrateHandEye(*parts, method=cv2.CALIB_HAND_EYE_PARK)
    assert_close(calibrate_hand_eye(views, arm, VGA, CHECKER, "wrist").extrinsics.mount_from_camera, theirs)


@pytest.mark.parametrize("mounting", MOUNTS)
def test_wrong_rows_are_dropped_even_with_a_square_board(mounting):
    views, arm = session(mounting, Board(6, 6), spin_deg=170)
    arm[[0, 7]] = arm[[7, 0]]
    arm[3, 0, 3] += 0.01
    fit = calibrate_hand_eye(views, arm, VGA, Board(6, 6), mounting)
    assert set(fit.dropped_mm) == {"0", "3", "7"}
    assert_close(fit.extrinsics.mount_from_camera, MOUNTS[mounting])


@pytest.mark.parametrize("mounting", MOUNTS)
@pytest.mark.parametrize(("spin_deg", "cause"), [(0, "hardly turns"), (90, "only one axis")])
def test_motions_that_cannot_fix_the_answer_are_refused(mounting, spin_deg, cause):
    with pytest.raises(InputError, match=cause):
        calibrate_hand_eye(*session(mounting, tilt_deg=1, spin_deg=spin_deg), VGA, CHECKER, mounting)


@pytest.mark.parametrize(("mounting", "other"), [("wrist", "fixed"), ("fixed", "wrist")])
def test_mistakes_are_named(mounting, other):
    views, arm = session(mounting)
    with pytest.raises(InputError, match=f"--mounting {mounting}"):
        calibrate_hand_eye(views, arm, VGA, CHECKER, other)
    with pytest.raises(InputError, match="disagree"):
        calibrate_hand_eye(views, np.roll(arm, 1, 0), VGA, CHECKER, mounting)
    stated = replace(CHECKER, square_m=0.026)
    with pytest.raises(InputError, match=r"are (25(\.0\d)?|24\.9\d) mm wide, not 26"):
        calibrate_hand_eye([view._replace(points_m=stated.points_m) for view in views], arm, VGA, stated, mounting)


ARM = transform([0, 0, 30], [0.5, -0.1, 0.25]) @ transform([0, -20, 0]) @ transform([170, 0, 0])


@pytest.mark.parametrize(
    "text",
    [
        "image,x,y,z,qw,qx,qy,qz\na.png,0.5,-0.1,0.25,0.03813,0.95155,0.23930,0.18931",
        "image,tx,ty,tz,rx,ry,rz\na.png,0.5,-0.1,0.25," + ",".join(map(str, cv2.Rodrigues(ARM[:3, :3])[0].ravel())),
        "image,x,y,z,roll,pitch,yaw\na.png,0.5,-0.1,0.25,2.96706,-0.34907,0.52360",
        "Image;X [mm];Y [mm];Z [mm];A;B;C\n.\\a.png;500,0;-100;250;30;-20;170,0",
        "x,y,z,w,p,r,image\n500,-100,250,170,-20,30,*.png",
        "image,x_cm,y_cm,z_cm,rx_deg,ry_deg,rz_deg\na.png,50,-10,25,170,-20,30",
    ],
)
def test_poses_as_controllers_spell_them(tmp_path, text):
    (tmp_path / "a.png").touch()
    (tmp_path / "poses.csv").write_text(text)
    assert np.allclose(read_arm_poses(tmp_path / "poses.csv").base_from_flange, ARM, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,x,y,z,q1,q2,q3,q4\na.png,0,0,0,1,0,0,0", "needs the columns qx,qy,qz,qw"),
        ("image,x,y,z,qx,qy,qz,qw\na.png,0,0,0,1,1,0,0", "row 2: qx"),
        ("image,x,y,z,rx,ry,rz\na.png,0,0,,1,0,0", "row 2: z"),
        ("image,x,y,z,rx,ry,rz\nb.png,0,0,0,1,0,0", "row 2: .*b.png is not one picture"),
        ("image,x,y,z,rx,ry,rz\na.png,0,0,0,1,0,0\na.png,0,0,0,0,1,0", "rows 2 and 3"),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, cause):
    (tmp_path / "a.png").touch()
    (tmp_path / "poses.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_arm_poses(tmp_path / "poses.csv")
