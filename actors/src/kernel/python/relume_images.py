"""Images that a cell shows to the model."""

from __future__ import annotations

import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_IMAGES = 8
MAX_IMAGE_BYTES = 3_750_000  # Five megabytes in base64, the smallest limit among the providers.
MAX_TOTAL_BYTES = 12_000_000
SIGNATURES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


class Images:
    def __init__(self) -> None:
        self.shown: list[tuple[str, bytes]] = []

    def show(self, image: Any) -> None:
        """Adds an image to the cell's result: a path, bytes, a PIL image or a matplotlib figure."""
        data = encoded(image)
        if len(data) > MAX_IMAGE_BYTES:
            raise ValueError(f"an image may have {MAX_IMAGE_BYTES} bytes; scale this one down")
        total = len(data) + sum(len(other) for _, other in self.shown)
        if len(self.shown) == MAX_IMAGES or total > MAX_TOTAL_BYTES:
            raise ValueError(f"a cell may show {MAX_IMAGES} images, of {MAX_TOTAL_BYTES} bytes in all")
        self.shown.append((media_type(data), data))
        if hasattr(image, "savefig") and (pyplot := sys.modules.get("matplotlib.pyplot")):
            pyplot.close(image)

    def show_open_figures(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            try:
                for number in pyplot.get_fignums():
                    self.show(pyplot.figure(number))
            finally:
                pyplot.close("all")

    def take(self) -> list[tuple[str, bytes]]:
        shown, self.shown = self.shown, []
        return shown


def is_picture(value: object) -> bool:
    return hasattr(type(value), "_repr_png_")


def encoded(image: Any) -> bytes:
    if isinstance(image, (bytes, bytearray, memoryview)):
        return bytes(image)
    if isinstance(image, (str, os.PathLike)):
        with open(image, "rb") as file:
            return file.read(MAX_IMAGE_BYTES + 1)
    if hasattr(image, "savefig"):
        buffer = io.BytesIO()
        image.savefig(buffer, format="png", bbox_inches="tight")
        return buffer.getvalue()
    if is_picture(image) and isinstance(data := image._repr_png_(), bytes):
        return data
    raise TypeError(f"show() takes a path, bytes, a PIL image or a figure, not {type(image).__name__}")


def media_type(data: bytes) -> str:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    for signature, name in SIGNATURES.items():
        if data.startswith(signature):
            return name
    raise ValueError("show() takes PNG, JPEG, GIF or WebP, and this is none of them")
