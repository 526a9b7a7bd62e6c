import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from rdet2.canvas import Preprocessing
from rdet2.errors import ImageError, ImageTooLargeError, UnsupportedImageError
from rdet2.images import EXIF_ORIENTATIONS, FORMATS, decode, decoded_pixels, read_header
from scenes import encoded, scene

PICTURE = scene(1)[0]
GREY = np.asarray(PICTURE.convert("L"))


def gap(image, expected):
    return np.abs(np.asarray(image, float) - np.asarray(expected, float)).mean()


def with_history():
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", "edit " * 10**6, zip=True)
    return encoded(PICTURE, pnginfo=text)


def with_red_and_blue_swapped():
    """Pixels and profile both have them swapped, so a viewer shows the picture as it was."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    return encoded(Image.merge("RGB", PICTURE.split()[::-1]), icc_profile=profile)


def with_holes():
    values = GREY.astype(np.float32) / 255
    values[0, :3] = np.nan, np.inf, -np.inf
    return encoded(Image.fromarray(values), "TIFF")


def tagged(image, orientation, kind, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(image, kind, exif=exif, **options)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_would(orientation, kind):
    file = tagged(PICTURE, orientation, kind)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
    decoded = decode(file)
    assert decoded.size == expected.size == ((96, 128) if orientation > 4 else (128, 96))
    assert gap(decoded.image, expected) == 0
    assert read_header(file) == (decoded.size, decoded.orientation)


@pytest.mark.parametrize("mode", ["L", "RGB"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_a_scanners_raw_tiff_is_turned_on_disk_as_in_memory(tmp_path, mode, orientation):
    (path := tmp_path / "scan.tif").write_bytes(tagged(PICTURE.convert(mode), orientation, "TIFF"))
    expected = PICTURE.convert(mode).transpose(EXIF_ORIENTATIONS[orientation].transpose).convert("RGB")
    assert gap(decode(path).image, expected) == 0


@pytest.mark.parametrize("orientation", EXIF_ORIENTATIONS)
def test_a_box_turns_with_its_image(orientation):
    image = Image.new("L", (40, 30))
    image.paste(255, (3, 5, 11, 20))
    turn = EXIF_ORIENTATIONS[orientation]
    assert turn.box((3, 5, 11, 20), image.size) == image.transpose(turn.transpose).getbbox()


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_reduced_jpeg_decoding_keeps_the_geometry(orientation):
    file = tagged(PICTURE.resize((1601, 1203), Image.Resampling.BICUBIC), orientation, "JPEG", quality=95)
    small = decode(file, lambda size: (size[0] // 10, size[1] // 10)).image
    assert gap(small, decode(file).image.resize(small.size, Image.Resampling.BILINEAR)) < 1


@pytest.mark.parametrize(
    ("file", "expected"),
    {
        "grey": (encoded(PICTURE.convert("L")), GREY[..., None]),
        "palette": (encoded(PICTURE.quantize()), PICTURE),
        "rgba": (encoded(PICTURE.convert("RGBA")), PICTURE),
        "cmyk": (encoded(PICTURE.convert("CMYK"), "JPEG", quality=100), PICTURE),
        "16-bit": (encoded(Image.fromarray(GREY.astype(np.uint16) * 257)), GREY[..., None]),
        "12-in-16-bit": (encoded(Image.fromarray(GREY.astype(np.uint16) * 16), "TIFF"), GREY[..., None]),
        "float": (encoded(Image.fromarray(GREY.astype(np.float32) / 255), "TIFF"), GREY[..., None]),
        "transparent": (encoded(Image.new("RGBA", PICTURE.size, (9, 9, 9, 0))), 255),
        "float with holes": (with_holes(), GREY[..., None]),
        "big-endian 16-bit": (encoded(Image.fromarray((GREY * np.uint16(257)).astype(">u2")), "TIFF"), GREY[..., None]),
        "one bit": (encoded(Image.fromarray(GREY > 120), "TIFF", compression="group4"), 255 * (GREY[..., None] > 120)),
        "lab": (encoded(PICTURE.convert("LAB"), "TIFF"), PICTURE),
        "half transparent grey": (encoded(Image.new("LA", PICTURE.size, (0, 128))), 127),
        "transparent palette": (encoded(Image.new("P", PICTURE.size), "GIF", transparency=0), 255),
        "animation": (encoded(PICTURE, save_all=True, append_images=[ImageOps.invert(PICTURE)]), PICTURE),
        "profile": (with_red_and_blue_swapped(), PICTURE),
        "edit history": (with_history(), PICTURE),
        "broken exif": (encoded(PICTURE, exif=b"Exif\0\0not exif"), PICTURE),
        "broken profile": (encoded(PICTURE, icc_profile=b"not a profile"), PICTURE),
    }.values(),
    ids=lambda _: "",
)
def test_every_colour_space_shows_the_scene(file, expected):
    assert gap(decode(file).image, expected) < 4


@pytest.mark.parametrize(
    ("kind", "options", "pixels"),
    [("JPEG", {}, 32 * 24), ("JPEG", {"progressive": True}, 128 * 96), ("PNG", {}, 128 * 96), ("TIFF", {}, 128 * 96)],
)
def test_the_header_alone_tells_what_decoding_will_unpack(kind, options, pixels):
    header = tagged(PICTURE, 6, kind, **options)[:1000]
    assert decoded_pixels(header, lambda size: (size[0] // 4, size[1] // 4)) == pixels


def test_every_kind_of_source_gives_the_same_pixels(tmp_path):
    (path := tmp_path / "really a png.jpg").write_bytes(encoded(PICTURE))
    for source in (path, str(path), path.read_bytes(), PICTURE, np.asarray(PICTURE)):
        image = decode(source).image
        assert gap(image, PICTURE) == 0
        image.paste("black", (0, 0, 50, 50))  # which must leave the source as it was
    assert gap(PICTURE, scene(1)[0]) == 0


@pytest.mark.parametrize(
    ("source", "error", "cause"),
    [
        (b"plain text", UnsupportedImageError, "supported format"),
        (encoded(PICTURE, "EPS"), UnsupportedImageError, "supported format"),
        (encoded(PICTURE, "JPEG")[:2000], ImageError, "truncated"),
        (b"P5 15000 15000 255 ", ImageTooLargeError, "210 megapixels"),
        (np.zeros((8, 8, 3), np.float32), ImageError, "uint8"),
        ("no such file.jpg", ImageError, "No such file"),
    ],
    ids=lambda _: "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_images_name_their_cause(source, error, cause):
    with pytest.raises(error, match=cause):
        decode(source)


@pytest.mark.parametrize("kind", [kind for kind in FORMATS if kind != "HEIF"])  # which we cannot write
@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.dictionaries(st.integers(0, 300), st.integers(0, 255), max_size=4), st.none() | st.integers(0, 1000))
def test_a_damaged_file_decodes_or_is_refused_and_the_check_agrees(kind, changes, length):
    file = bytearray(tagged(PICTURE.resize((24, 16)), 6, kind))
    for position, byte in changes.items():
        file[position % len(file)] = byte

    def size_by(read):
        try:
            return read(bytes(file[:length])).size
        except ImageError:
            return None

    assert size_by(lambda each: decode(each, lambda _: (8, 8))) == size_by(lambda each: read_header(each, True))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "GIF"])
@pytest.mark.parametrize(("size", "resized"), [((1, 1), (640, 640)), ((20000, 200), (640, 6))])
def test_extreme_shapes_decode(kind, size, resized):
    canvas = Preprocessing(short_side=640, long_side=640).prepare(encoded(Image.new("L", size, 200), kind))
    assert (canvas.original_size, canvas.size) == (size, resized)
    assert gap(canvas.pixels[: resized[1], : resized[0]], 200) < 1


@pytest.mark.parametrize("sides", [(640, 640), (800, 1333), (64, 100)])
def test_every_size_lands_on_one_of_a_few_canvases(sides):
    preprocessing = Preprocessing(short_side=sides[0], long_side=sides[1])
    assert len(preprocessing.canvases) <= 9
    for size in [(1, 1), (20000, 200), (1, 5000), *np.random.default_rng(0).integers(1, 400, (40, 2)).tolist()]:
        canvas = preprocessing.prepare(Image.new("RGB", tuple(size), "white"))
        assert canvas.pixels.shape[1::-1] in preprocessing.canvases
        assert canvas.pixels.sum() == 3 * 255 * canvas.size[0] * canvas.size[1]
        np.testing.assert_allclose(
            canvas.to_original(np.array([[0, 0, *canvas.size]], np.float32)), [[0, 0, *size]], 1e-6
        )
