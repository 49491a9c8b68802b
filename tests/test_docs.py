"""The manual's examples run as written."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module

import click
import cv2
import pytest

from posert import open_source
from posert.model.model import BUILT_IN
from tests.world import ROOT, command, random_shots, write_labelled

PAGES = [ROOT / "README.md", ROOT / "models/README.md", *sorted(ROOT.glob("docs/*.md"))]
CLIP, CALIBRATION = BUILT_IN.with_name("demo.mp4"), BUILT_IN.with_name("demo.yaml")


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: str(len(code)))
def test_python_examples_find_the_box(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CLIP, "clip.mp4")
    shutil.copy(CALIBRATION, "camera.yaml")
    cv2.imwrite("frame.png", next(iter(open_source(CLIP))).image_bgr)
    exec(code, {})
    assert "paper_box" in capsys.readouterr().out


def test_every_documented_command_has_the_options_shown():
    lines = re.findall(r"(?m)^pose-(\w+)(.*)", "".join(blocks("sh")).replace("\\\n", " "))
    assert len(lines) > 20
    for name, rest in lines:
        words, main = shlex.split(rest.split("--ros-args")[0], comments=True), import_module(f"posert.cli.{name}").main
        main = main.commands[words[0]] if isinstance(main, click.Group) else main
        known = {option for parameter in main.params for option in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("-")} <= known, rest


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / target).read_text().lower()


def test_bringing_your_own_network(tmp_path):
    write_labelled(tmp_path, random_shots(60))
    (block,) = [block for block in blocks("sh") if "bring_your_own" in block]
    train, export, evaluate = map(shlex.split, block.splitlines())
    subprocess.run([sys.executable, ROOT / train[1], *train[2:]], cwd=tmp_path, check=True)
    assert "fp16" in command("export", *export[1:], cwd=tmp_path).stdout
    table = command("eval", *evaluate[1:], cwd=tmp_path).stdout
    assert re.search(r"\(all\) +60 +100.0%", table)
