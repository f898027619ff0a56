"""Inputs in PNG and JPEG files, and how they are fitted to a model. Pillow is the reference."""

import struct
import zlib

import numpy as np
import pytest
from cli_support import Shell
from PIL import Image, ImageOps

PIXELS = np.random.default_rng(0).integers(0, 256, (21, 34, 3), np.uint8)
ANY_RGB = [1, "height", "width", 3]


@pytest.fixture
def shell(heddle):
    return Shell(heddle)


def save(shell, picture, name="in.png", **options):
    picture.save(shell.folder / name, **options)
    return name


def decoded(shell, name):
    return shell.received(name, ANY_RGB, "--scale", 1)[0]


def resized(pixels, height, width):
    planes = [Image.fromarray(np.float32(plane)) for plane in pixels.transpose(2, 0, 1)]
    return np.stack([plane.resize((width, height), Image.Resampling.BILINEAR) for plane in planes])


def assert_close(got, want, tolerance=1e-4):
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance)


@pytest.fixture
def photo(shell):
    return save(shell, Image.fromarray(PIXELS))


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "LA"])
def test_png_colour_types(shell, mode):
    picture = Image.fromarray(PIXELS).convert(mode)
    assert_close(decoded(shell, save(shell, picture)), picture.convert("RGB"))


def test_png_transparency_is_laid_over_white(shell):
    alpha = PIXELS[::-1, :, :1]
    name = save(shell, Image.fromarray(np.dstack([PIXELS, alpha])))
    assert_close(decoded(shell, name), PIXELS * (alpha / 255) + (255 - alpha))

    palette = Image.fromarray(PIXELS).quantize(4)
    want = np.where(np.array(palette)[..., None] == 2, 255, palette.convert("RGB"))
    assert_close(decoded(shell, save(shell, palette, transparency=2)), want)


def test_png_interlaced_with_16_bits(shell):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    values = np.random.default_rng(1).integers(0, 65536, (11, 13, 3)).astype(">u2")
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    rows = b"".join(b"\0" + row.tobytes() for y, dy, x, dx in adam7 for row in values[y::dy, x::dx])
    chunks = [b"IHDR" + struct.pack(">II5B", 13, 11, 16, 2, 0, 0, 1), b"IDAT" + zlib.compress(rows), b"IEND"]
    name = shell.file("in.png", b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    assert_close(decoded(shell, name), values / 257)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_jpeg_kinds(shell, mode, progressive):
    picture = Image.fromarray(PIXELS).convert(mode)
    if mode == "CMYK":
        picture = Image.merge(mode, [*picture.split()[:3], Image.fromarray(PIXELS[::-1, :, 0] // 2)])
    name = save(shell, picture, "in.jpg", progressive=progressive)
    # Pillow rounds the colours that it works out from CMYK.
    assert_close(decoded(shell, name), Image.open(shell.folder / name).convert("RGB"), tolerance=1)


@pytest.mark.parametrize(("name", "orientation"), [*(("in.jpg", n) for n in range(1, 9)), ("in.png", 6)])
def test_exif_orientation(shell, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(shell, Image.fromarray(PIXELS), name, exif=exif)
    assert_close(decoded(shell, name), ImageOps.exif_transpose(Image.open(shell.folder / name)), tolerance=1)


@pytest.mark.parametrize("name", ["in.png", "in.jpg"])
def test_a_truncated_picture_is_refused(shell, name):
    data = (shell.folder / save(shell, Image.fromarray(PIXELS), name)).read_bytes()
    shell.file(name, data[:-100])
    shell.refused("run", shell.identity(ANY_RGB), "--input", name, saying=[name, "truncated"])


@pytest.mark.parametrize(("height", "width"), [(5, 7), (50, 9), (40, 70), (1, 1)])
def test_a_picture_is_resized_to_the_input(shell, photo, height, width):
    assert_close(shell.received(photo, ["n", 3, height, width])[0], resized(PIXELS, height, width) / 255)


def test_the_note_says_what_was_done(shell, photo):
    done = shell.call("run", shell.identity([1, 8, 8, 1]), "--input", photo)
    assert "in.png: 21x34 RGB, resized to 8x8, made grey, values 0 to 1, as f32 NHWC" in done.stderr


def test_layouts(shell, photo):
    planes = PIXELS.transpose(2, 0, 1) / 255
    grey = PIXELS @ [0.299, 0.587, 0.114] / 255
    assert_close(shell.received(photo, [3, 21, 34]), planes)
    assert_close(shell.received(photo, [21, 34, 3]), PIXELS / 255)
    assert_close(shell.received(photo, ["n", 21, 34]), [grey])
    assert_close(shell.received(photo, [21, 34]), grey)
    assert_close(shell.received(photo, ["n", "c", "h", "w"], "--batch", 2), [planes, planes])
    assert_close(shell.received(photo, ["n", "h", "w", "c"], "--layout", "nhwc"), [PIXELS / 255])
    assert_close(shell.received(photo, [1, 3, 21, 34], "--channels", "grey"), [[grey] * 3])


def test_an_integer_input_gets_the_bytes(shell, photo):
    np.testing.assert_array_equal(shell.received(photo, ANY_RGB, dtype=np.uint8)[0], PIXELS, strict=True)


def test_geometry_flags(shell, photo):
    def prepared(shape, *flags):
        return shell.received(photo, shape, "--scale", 1, *flags)[0]

    free = [1, 3, "h", "w"]
    assert_close(prepared(free, "--resize", "6x9"), resized(PIXELS, 6, 9))
    assert_close(prepared(free, "--shape", "1x3x6x9"), resized(PIXELS, 6, 9))
    assert_close(prepared(free, "--resize", 10), resized(PIXELS, 10, 16))
    assert_close(prepared([1, 3, 8, 8], "--resize", 10), resized(PIXELS, 10, 16)[:, 1:9, 4:12])
    assert_close(prepared([1, 3, 8, 8], "--crop", "11x14"), resized(PIXELS[5:16, 10:24], 8, 8))


def test_value_flags(shell, photo):
    flags = ["--invert", "--channels", "bgr", "--scale", "2/255", "--mean", "-1,0,0.5", "--std", "4"]
    want = ((255 - PIXELS[..., ::-1]) * (2 / 255) - [-1, 0, 0.5]) / 4
    assert_close(shell.received(photo, ANY_RGB, *flags)[0], want)


def test_imagenet(shell, photo):
    centre = resized(PIXELS, 256, 414)[:, 16:240, 95:319].transpose(1, 2, 0)
    want = (centre / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert_close(shell.received(photo, ANY_RGB, "--imagenet")[0], want)
    assert_close(
        shell.received(photo, [1, 224, 224, 3], "--imagenet", "--channels", "bgr")[0], want[..., ::-1]
    )


@pytest.mark.parametrize(
    ("shape", "flags", "cause"),
    [
        ([1, 8, 8, 8], [], "does not fit the input's shape, 1x8x8x8"),
        ([1, 10], [], "does not fit"),
        ([1, 1, 8, 8], ["--mean", "1,2,3"], "one channel"),
        ([1, 3, 8, 8], ["--crop", 30], "cannot crop 30x30 from a picture of 21x34"),
        ([1, 3, 8, 8], ["--resize", "9x9"], "1x3x9x9"),
        ([1, 3, "h", "w"], ["--resize", "2000000000x2000000000"], "too large"),
    ],
)
def test_a_picture_that_cannot_fit_is_refused(shell, photo, shape, flags, cause):
    shell.refused("run", shell.identity(shape), "--input", photo, *flags, saying=[photo, cause])
