"""A board on a sheet of paper, at its true size."""

from typing import BinaryIO

from PIL import Image, ImageDraw

from posert.errors import InputError
from posert.rig.boards import Board

PAPERS_MM = {"a4": (297, 210), "letter": (279.4, 215.9), "a3": (420, 297), "a2": (594, 420), "a1": (841, 594)}
_MARGIN_MM = 12
_PX_PER_MM = 12


def print_board(board: Board, paper: str, file: BinaryIO, kind: str, note: str) -> None:
    """Write a page as "pdf" or "png", with `note` among its metadata."""
    from PIL.PngImagePlugin import PngInfo

    square_mm = board.square_m * 1000
    board_mm = (board.columns + 1) * square_mm, (board.rows + 1) * square_mm
    page_mm = PAPERS_MM[paper][:: 1 if board.columns >= board.rows else -1]
    if any(side + 2 * _MARGIN_MM > room for side, room in zip(board_mm, page_mm, strict=True)):
        raise InputError(
            f"The board is {board_mm[0]:g} x {board_mm[1]:g} mm, which leaves no white border on {paper} paper. "
            "Choose a smaller --square-mm, or a larger --paper."
        )
    square_px = round(square_mm * _PX_PER_MM)
    px_per_mm = square_px / square_mm
    page = Image.new("L", (round(page_mm[0] * px_per_mm), round(page_mm[1] * px_per_mm)), 255)
    squares = Image.fromarray(board.draw(square_px))
    page.paste(squares, ((page.width - squares.width) // 2, (page.height - squares.height) // 2))
    caption = Image.new("L", (700, 13), 255)
    text = f"{board}, squares of {square_mm:g} mm. Print at 100%: the board is {board_mm[0]:g} mm wide."
    ImageDraw.Draw(caption).text((0, 0), text, 0)
    page.paste(caption.resize((2100, 39)), (_MARGIN_MM * _PX_PER_MM, page.height - 8 * _PX_PER_MM))
    page, dpi, info = page.point(lambda level: 255 * (level > 160), "1"), px_per_mm * 25.4, PngInfo()
    info.add_text("Title", note)
    page.save(file, kind, resolution=dpi, dpi=(dpi, dpi), title=note, pnginfo=info)
