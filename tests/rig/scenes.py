"""Pictures of a board through a known lens, and an arm that moves it or the camera."""

from functools import cache

import cv2
import numpy as np

from posert import Camera
from posert.rig.boards import Board

VGA = Camera(600, 603, 325, 236, (-0.2, 0.08, 0.001, -0.0007, 0), 640, 480)
CHECKER, CHARUCO = Board(), Board(dictionary="5X5_250")


def transform(rotvec_deg, translation_m=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = cv2.Rodrigues(np.radians(rotvec_deg))[0], translation_m
    return matrix


def apart(a, b):
    """Millimetres and degrees."""
    turn = cv2.Rodrigues(a[:3, :3].T @ b[:3, :3])[0]
    return 1000 * np.linalg.norm(a[:3, 3] - b[:3, 3]), np.degrees(np.linalg.norm(turn))


@cache
def _rays(camera):
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), -1).astype(float)
    return camera.unproject(pixels).astype(np.float32)


@cache
def _sheet(board):
    return cv2.GaussianBlur(np.pad(board.draw(100), 70, constant_values=255), (0, 0), 1.5)


def photograph(board, camera_from_board, camera, rng):
    """With blur, uneven light, sensor noise and JPEG's loss."""
    sheet, px_per_m = _sheet(board), 100 / board.square_m
    to_sheet = np.array([[px_per_m, 0, (sheet.shape[1] - 1) / 2], [0, px_per_m, (sheet.shape[0] - 1) / 2], [0, 0, 1]])
    places = cv2.perspectiveTransform(_rays(camera), to_sheet @ np.linalg.inv(camera_from_board[:3, [0, 1, 3]]))
    grey = cv2.GaussianBlur(cv2.remap(sheet, places, None, cv2.INTER_LINEAR, borderValue=120), (0, 0), 0.7)
    lit = 25 + grey * np.linspace(*rng.uniform(0.5, 0.85, 2), camera.width, dtype=np.float32)
    noisy = (lit + 3 * rng.standard_normal(grey.shape, np.float32)).clip(0, 255).astype(np.uint8)
    return cv2.imdecode(cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, 90])[1], cv2.IMREAD_COLOR)


def board_poses(count, rng, tilt_deg=30, spin_deg=40, across=0.2, distance_m=(0.4, 0.6)):
    for _ in range(count):
        place = np.array([*rng.uniform(-across, across, 2) * [1, 0.6], 1]) * rng.uniform(*distance_m)
        spin = transform([0, 0, rng.uniform(-spin_deg, spin_deg)])
        yield transform([*rng.uniform(-tilt_deg, tilt_deg, 2), 0], place) @ spin


MOUNTS = {"wrist": transform([3, -8, 88], [0.06, -0.03, 0.05]), "fixed": transform([125, 125, -10], [0.55, 0.05, 0.8])}


def arm_poses(seen, mounting, rng):
    """The poses that the arm reports, wrong by 0.2 mm and 0.02 degrees along and about each axis."""
    holder_from_board = (
        transform([180, 0, 0], [0.5, 0.1, 0]) if mounting == "wrist" else transform([5, 170, 0], [0, 0.1, 0.04])
    )
    chain = holder_from_board @ np.linalg.inv(MOUNTS[mounting] @ np.array(seen))
    true = chain if mounting == "wrist" else np.linalg.inv(chain)
    return np.array([pose @ transform(rng.normal(0, 0.02, 3), rng.normal(0, 2e-4, 3)) for pose in true])


def write_hand_eye(folder, mounting, board, camera, rng, count=15):
    seen = list(board_poses(count, rng, spin_deg=100, across=0.1, distance_m=(0.45, 0.65)))
    rows = ["image,x,y,z,rx,ry,rz"]
    for index, (pose, arm) in enumerate(zip(seen, arm_poses(seen, mounting, rng), strict=True)):
        cv2.imwrite(str(folder / f"{index}.png"), photograph(board, pose, camera, rng)[..., 0])
        numbers = [*arm[:3, 3], *cv2.Rodrigues(arm[:3, :3])[0].ravel()]
        rows.append(",".join([f"{index}.png", *(f"{number:.6f}" for number in numbers)]))
    (folder / "poses.csv").write_text("\n".join(rows) + "\n")
    return folder / "poses.csv"
