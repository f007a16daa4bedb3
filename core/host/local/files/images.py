"""Validates and converts images to a format and size that every model API accepts."""

import base64
import io
import warnings
import zlib

from harness_tui.core.errors import HarnessError
from harness_tui.core.models.messages import Image

MAX_BYTES = 50 * 10**6
MAX_PIXELS = 80 * 10**6
MAX_SIDE_PIXELS = 1568  # the APIs downscale larger images after upload
_MAX_ENCODED_BYTES = 750_000  # the image is resent with every later request
_MAX_CHUNKS = 1000
_EXIF_ORIENTATION_TAG = 0x0112
_SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")


def is_image(header: bytes) -> bool:
    """Detect an image by its magic bytes, since the file extension is unreliable."""
    bitmap = header[:2] == b"BM" and header[6:10] == bytes(4)
    return header.startswith(_SIGNATURES) or bitmap or (header[:4] == b"RIFF" and header[8:12] == b"WEBP")


def prepare_image(data: bytes) -> Image:
    """Validate, orient and downscale `data`. Slow, so call it in a thread. Raises `HarnessError` if it is invalid.

    An image that the API rejects would make every later request in the conversation fail.
    """
    import PIL.Image

    if len(data) > MAX_BYTES:
        raise HarnessError(f"The image is over {MAX_BYTES // 10**6} MB; make a smaller copy.", "limit_exceeded")
    try:
        with warnings.catch_warnings(action="ignore"):
            image_format, data = _downscale_image(_drop_corrupt_png_chunks(data))
    except PIL.Image.DecompressionBombError:
        raise HarnessError(
            f"The image has over {MAX_PIXELS // 10**6} million pixels; make a smaller copy.", "limit_exceeded"
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise HarnessError(f"The image is damaged, or is none of {', '.join(_FORMATS)}.", "corrupt") from None
    return Image(f"image/{image_format.lower()}", base64.b64encode(data).decode())


def _drop_corrupt_png_chunks(data: bytes) -> bytes:
    """Remove ancillary PNG chunks with a bad CRC. Image viewers skip them, but Pillow rejects the file."""
    if not data.startswith(_SIGNATURES[0]):
        return data
    chunks = [data[:8]]
    offset = 8
    while offset + 12 <= len(data) and data[offset + 4 : offset + 8] != b"IDAT" and len(chunks) < _MAX_CHUNKS:
        chunk = data[offset : offset + 12 + int.from_bytes(data[offset : offset + 4])]
        is_valid = not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        chunks.append(chunk if is_valid else b"")
        offset += len(chunk)
    return b"".join([*chunks, data[offset:]])


def _downscale_image(data: bytes) -> tuple[str, bytes]:
    import PIL.Image
    import PIL.ImageOps

    with PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as source:
        if source.width * source.height > MAX_PIXELS:
            raise PIL.Image.DecompressionBombError
        is_within_limits = max(source.size) <= MAX_SIDE_PIXELS and len(data) <= _MAX_ENCODED_BYTES
        is_supported = (
            source.format in _FORMATS[:4] and source.mode != "CMYK" and not getattr(source, "is_animated", False)
        )
        if is_within_limits and is_supported and source.getexif().get(_EXIF_ORIENTATION_TAG, 1) == 1:
            source.load()
            return str(source.format), data
        source.draft("RGB", (MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
        image = PIL.ImageOps.exif_transpose(source).convert("RGBA" if source.has_transparency_data else "RGB")
        is_photo = source.format in ("JPEG", "MPO")
    image.thumbnail((MAX_SIDE_PIXELS, MAX_SIDE_PIXELS))
    if not is_photo:
        image.save(lossless := io.BytesIO(), "PNG")
        if lossless.tell() <= _MAX_ENCODED_BYTES:
            return "PNG", lossless.getvalue()
    opaque_image = PIL.Image.new("RGB", image.size, "white")
    opaque_image.paste(image, mask=image if image.mode == "RGBA" else None)
    for quality in (85, 60, 30):
        opaque_image.save(lossy := io.BytesIO(), "JPEG", quality=quality)
        if lossy.tell() <= _MAX_ENCODED_BYTES:
            break
    return "JPEG", lossy.getvalue()
