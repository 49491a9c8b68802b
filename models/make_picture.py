"""Save the middle frame of a video: python models/make_picture.py VIDEO PICTURE"""

import sys

import cv2

from posert import open_source

if __name__ == "__main__":
    with open_source(sys.argv[1]) as video:
        frames = list(video)
    cv2.imwrite(sys.argv[2], frames[len(frames) // 2].image_bgr)
