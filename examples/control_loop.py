"""Track objects beside a control loop that never waits for the camera.

python examples/control_loop.py SOURCE CAMERA_YAML
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from posert import Camera, PoseEstimator, Track, Tracker, open_source

camera = Camera.load(sys.argv[2])
latest: list[Track] = []

with PoseEstimator(threads=1) as estimator, ThreadPoolExecutor(1) as thread, open_source(sys.argv[1]) as source:

    def watch() -> None:
        tracker = Tracker(estimator)
        for frame in source:
            latest[:] = tracker.update(frame.image_bgr, camera, frame.time_s)

    watching = thread.submit(watch)
    while not watching.done():
        for track in list(latest):
            if track.state == "tracked" and track.pose.label == "paper_box":
                print("reach for", track.pose.translation_m)
        time.sleep(0.05)
    watching.result()
