"""Draw the paper box: the sheet to print, and the mesh of the folded result.

Run from the repository's root: python models/make_paper_box.py
"""

from pathlib import Path

import numpy as np
import trimesh
from PIL import Image, ImageDraw, ImageFont

from posert.arrays import Array

SIZE_MM = np.array([80, 60, 40])
PX_PER_MM = 8
PAGE_MM = (210, 279)  # fits both A4 and Letter
TAB_MM = 8
X, Y, Z = np.eye(3)

# Text, colour, ink, left and top on the page, and the object's directions along the page's right and down.
FACES = [
    ("Z", "#f7d23c", "black", (65, 85), X, -Y),
    ("A", "#d9352c", "white", (65, 145), X, -Z),
    ("K", "#1f58c4", "white", (65, 45), X, Z),
    ("R", "#1c9a55", "white", (145, 85), -Z, -Y),
    ("4", "#f4f1ea", "black", (25, 85), Z, -Y),
    ("G", "#2b2b30", "#ff9326", (65, 185), X, Y),
]
# The sides that carry a glue tab: a face's index, and the direction in which the tab sticks out.
TABS = [(1, (-1, 0)), (1, (1, 0)), (2, (-1, 0)), (2, (1, 0)), (5, (-1, 0)), (5, (1, 0)), (5, (0, 1))]


def corners_mm(face: int) -> Array:
    """Return a face's corners on the page, clockwise from its top left."""
    *_, origin, right, down = FACES[face]
    size = np.abs([right, down]) @ SIZE_MM
    corners: Array = np.array(origin) + np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size
    return corners


def draw_sheet() -> Image.Image:
    """Return the page."""
    page = Image.new("RGB", (PAGE_MM[0] * PX_PER_MM, PAGE_MM[1] * PX_PER_MM), "white")
    pen = ImageDraw.Draw(page)

    def px(points_mm: Array) -> list[float]:
        return list(np.ravel(points_mm) * PX_PER_MM)

    for face, outward in TABS:
        corners = corners_mm(face)
        a, b = corners[np.argsort(-corners @ outward)[:2]]
        along, out = (b - a) / np.linalg.norm(b - a) * TAB_MM, np.array(outward) * TAB_MM
        pen.polygon(px(np.array([a, a + out + along, b + out - along, b])), "#eeeeee", "#777777", 2)
    for face, (text, colour, ink, *_) in enumerate(FACES):
        low, _, high, _ = corners_mm(face)
        short = (high - low).min()
        pen.rectangle(px(np.array([low, high])), colour)
        pen.polygon(px(low + np.array([[0, 0], [0.42, 0], [0, 0.42]]) * short), ink)
        pen.ellipse(px(high - np.array([[0.3], [0.08]]) * short * np.ones(2)), ink)
        pen.rectangle(px(np.array([low, high])), outline="black", width=PX_PER_MM)
        x, y = px((low + high) / 2)
        font = ImageFont.load_default(0.8 * short * PX_PER_MM)
        pen.text((x, y), text, ink, font, "mm", stroke_width=round(short * PX_PER_MM / 45))
    lines = "posert paper box, 80 x 60 x 40 mm\n"
    lines += "Print at 100%. Cut out, fold with the print outside, and glue the grey tabs inside."
    pen.text((20 * PX_PER_MM, 16 * PX_PER_MM), lines, "black", ImageFont.load_default(4.2 * PX_PER_MM), spacing=16)
    pen.line(px(np.array([[55, 264], [155, 264]])), "black", 4)
    pen.text((105 * PX_PER_MM, 262 * PX_PER_MM), "100 mm", "black", ImageFont.load_default(4 * PX_PER_MM), "mb")
    return page


def fold(page: Image.Image) -> trimesh.Trimesh:
    """Return the box in metres, centred, with the Z face up and the A face towards -y."""
    vertices, uv = [], []
    for face, (*_, right, down) in enumerate(FACES):
        signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        vertices.append((signs @ [right, down] + np.cross(down, right)) * SIZE_MM / 2000)
        uv.append(corners_mm(face) / PAGE_MM * [1, -1] + [0, 1])
    faces = (np.arange(6)[:, None, None] * 4 + [[0, 2, 1], [0, 3, 2]]).reshape(-1, 3)
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=page.reduce(2).quantize(64).convert("RGB"), metallicFactor=0
    )
    visual = trimesh.visual.TextureVisuals(np.concatenate(uv), material)
    return trimesh.Trimesh(np.concatenate(vertices), faces, visual=visual, process=False)


if __name__ == "__main__":
    sheet = draw_sheet()
    sheet.save(Path("docs/paper_box.pdf"), resolution=PX_PER_MM * 25.4, quality=85, title="posert paper box")
    fold(sheet).export("docs/paper_box.glb")
