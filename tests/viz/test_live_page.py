import http.client
import json
import os
import re
import shutil
import subprocess
import time
from contextlib import closing
from urllib.parse import urlsplit
from urllib.request import urlopen

import cv2
import numpy as np
import pytest

from posert import Frame, open_source
from posert.cli.run_loop import Loop
from posert.runtime.pipeline import Pipeline
from posert.viz import live_page
from posert.viz.live_page import LivePage
from tests.world import CAMERA, background

POSE = {"id": 1, "label": "<b>bold</b>", "score": 0.5, "translation_m": None, "quaternion_xyzw": [0, 0, 0, 1]}


@pytest.fixture
def page():
    with closing(LivePage("127.0.0.1", 0)) as served:
        served.show(
            background, lambda: {"frame": 7, "source": "<i>a.png", "poses": [POSE], "lost": [{"id": 2, "label": "cup"}]}
        )
        yield served


def in_a_browser(page, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    quiet = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
    flags = [
        "--headless",
        *quiet.split(),
        "--disable-sync",
        f"--user-data-dir={tmp_path}",
        "--virtual-time-budget=1000",
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    return subprocess.run(
        ["chromium", *flags, "--dump-dom", page.url], capture_output=True, text=True, timeout=90
    ).stdout


def test_a_browser_shows_the_frame_and_labels_stay_text(page, tmp_path):
    dom = in_a_browser(page, tmp_path)
    assert "<td>2</td><td>cup</td><td>lost</td>" in dom
    assert "&lt;i&gt;a.png, frame 7" in dom  # written only once the picture has loaded
    assert "<td>&lt;b&gt;bold&lt;/b&gt;</td>" in dom


def test_it_answers_only_to_its_own_name(page):
    for host, status in (("localhost:1", 200), ("elsewhere.example", 403), ("[::1", 400), ("[x]", 400)):
        with closing(http.client.HTTPConnection(urlsplit(page.url).netloc)) as connection:
            connection.request("GET", "/frame.jpg", headers={"Host": host})
            assert connection.getresponse().status == status


@pytest.mark.parametrize("has_stalled", [False, True])
def test_poses_leave_the_page_when_a_live_source_stalls(page, monkeypatch, has_stalled):
    monkeypatch.setattr(live_page, "_STALE_AFTER_S", 0 if has_stalled else 600)
    frame = Frame(7, "camera 0", np.zeros((48, 64, 3), np.uint8), 0.0, time.monotonic() - 5)
    page.show(lambda: frame.image_bgr + 255, lambda: {"age_ms": 3, "poses": [POSE]}, frame)
    record = json.load(urlopen(page.url + "poses.json"))
    assert (record["stalled"], record["poses"], record["age_ms"] > 5000) == (
        has_stalled,
        [] if has_stalled else [POSE],
        True,
    )
    assert cv2.imdecode(np.frombuffer(urlopen(page.url + "frame.jpg").read(), np.uint8), 0).any() != has_stalled


def post(page, edges="0.25,0.5,0.75,1", **changes):
    """Send a box as the page does, but for some headers."""
    address = urlsplit(page.url).netloc
    token = re.search(r'"X-Token": "(.*?)"', urlopen(page.url).read().decode())[1]
    headers = {"Host": address, "Origin": f"http://{address}", "X-Token": token} | changes
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request("POST", f"/box?{edges}", headers={name: text for name, text in headers.items() if text})
        return connection.getresponse().status


def test_a_drag_in_a_browser_gives_one_box(page, tmp_path, monkeypatch):
    drag = """<script>setTimeout(() => {
      const {left, top, width, height} = frame.getBoundingClientRect();
      for (const [kind, x, y] of [["down", .75, .8], ["move", .5, .5], ["up", .25, .4]]) frame.dispatchEvent(
        new PointerEvent(`pointer${kind}`, {clientX: left + x * width, clientY: top + y * height, bubbles: true}));
    }, 300)</script>"""
    (tmp_path / "dragged.html").write_text(live_page._PAGE.read_text() + drag)
    monkeypatch.setattr(live_page, "_PAGE", tmp_path / "dragged.html")
    in_a_browser(page, tmp_path)
    assert np.allclose(page.dragged_boxes(background()), [[160, 192, 480, 384]], atol=2)
    assert page.dragged_boxes(background()) is None


def test_only_the_page_itself_may_send_a_box(page):
    renamed = {"Host": "elsewhere.example", "Origin": "http://elsewhere.example"}
    for changes in ({"X-Token": None}, {"X-Token": "é"}, {"Origin": None}, {"Origin": renamed["Origin"]}, renamed):
        assert post(page, **changes) == 403
    for edges in ("", "0,0,1", "0,0,nan,1", "0.5,0,0.4,1", "0,0,2,1", "0.5,0.5,0.5,0.5"):
        assert post(page, edges) == 400
    assert page.dragged_boxes(background()) is None
    assert post(page, Host="localhost:9", Origin="http://localhost:9") == 204  # as through an SSH tunnel
    with closing(LivePage("127.0.0.1", 0)) as other:
        assert post(other, **{"X-Token": page._token}) == 403


def test_a_box_starts_a_track_that_no_search_finds(page, estimator, shot, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Pipeline, "detect", lambda *_: [])
    cv2.imwrite(str(tmp_path / "a.png"), shot.image)

    def labels():
        with open_source(tmp_path / "a.png") as source:
            Loop(estimator, source, CAMERA, None, tracks=True, as_json=True, page=page).run(1)
        return [pose["label"] for pose in json.loads(capsys.readouterr().out)["poses"]]

    assert labels() == []
    post(page, ",".join(map(str, shot.box / [640, 480, 640, 480])))
    assert labels() == ["paper_box"]
