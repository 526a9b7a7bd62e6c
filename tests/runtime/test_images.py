import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from rdet2.canvas import Preprocessing
from rdet2.errors import ImageError, ImageTooLargeError, UnsupportedImageError
from rdet2.images import EXIF_ORIENTATIONS, decode, decoded_pixels
from scenes import encoded, scene

PICTURE = scene(1)[0]
GREY = np.asarray(PICTURE.convert("L"))


def gap(image, expected):
    return np.abs(np.asarray(image, float) - np.asarray(expected, float)).mean()


def tagged(image, orientation, kind, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(image, kind, exif=exif, **options)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_would(orientation, kind):
    file = tagged(PICTURE, orientation, kind)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
    decoded = decode(file)
    assert decoded.size == expected.size == ((96, 128) if orientation > 4 else (128, 96))
    assert gap(decoded.image, expected) == 0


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
        assert gap(decode(source).image, PICTURE) == 0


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
