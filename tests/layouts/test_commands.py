"""`gluonlite layout`, `convert` and `conflicts` give the library's answers."""

import shutil

import pytest
from typer.testing import CliRunner

from gluonlite.cli.layouts import app
from gluonlite.layouts import LayoutError, conflict_view, parse_layout, view
from tests.layouts.browser import title_in_browser

ROWS = "gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])"
COLUMNS = "gl.BlockedLayout(size_per_thread=[1, 4], threads_per_warp=[32, 1], warps_per_cta=[1, 4], order=[0, 1])"
PLAIN = "SwizzledSharedLayout(1, 1, 1, [1, 0])"


def run(*arguments, status=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_layout():
    assert parse_layout(ROWS).format_tensor_view([16, 32]) in run("layout", ROWS)
    assert parse_layout(ROWS).format_hardware_view([8, 8]) in run("layout", ROWS, "--shape", "[8, 8]", "--hardware")
    assert "threads that hold each element: 8" in run("layout", ROWS, "--shape", "8x8")


def test_a_large_tile_has_bases_and_places_but_no_picture():
    output = run("layout", ROWS, "--against", PLAIN, "--shape", "4096x4096", "--bases", "--element", "5,9")
    assert "warp: [[4, 0], [8, 0]]" in output
    assert "[5, 9]: block 0, warp 1, lane 10, register 1" in output and f"[5, 9]: byte {4 * (5 * 4096 + 9)}" in output
    with pytest.raises(LayoutError, match="--bases"):
        run("layout", ROWS, "--shape", "4096x4096")


def test_convert(tmp_path):
    files = tmp_path / "pair.svg", tmp_path / "pair.html"
    output = run("convert", ROWS, COLUMNS, "--shape", "32x32", "--svg", files[0], "--html", files[1])
    assert "method: shared\nwhy: elements move between warps" in output and "0 bank conflicts" in output
    picture = view(parse_layout(ROWS), [32, 32], parse_layout(COLUMNS))
    assert [file.read_text(encoding="utf-8") for file in files] == [picture.svg(), picture.html()]


def test_conflicts_suggests_a_layout_that_has_none():
    output = run("conflicts", COLUMNS, PLAIN, "--shape", "32x32")
    assert "8-way bank conflict" in output and "bank 0: lanes [0, 1, 2, 3, 4, 5, 6, 7]" in output
    assert "no bank conflicts" in run("conflicts", COLUMNS, output.split("without conflicts: ")[1])
    assert "8 bytes a lane" in run("conflicts", COLUMNS, PLAIN, "--shape", "32x16", "--dtype", "bfloat16")


@pytest.mark.parametrize("option", [("--shape", "big"), ("--shape", "8x-8"), ("--dtype", "half"), ("--element", "")])
def test_bad_options(option):
    assert option[0] in run("layout", ROWS, *option, status=2)


def test_a_refused_picture_leaves_the_file_alone(tmp_path):
    file = tmp_path / "kept.svg"
    file.write_text("mine")
    with pytest.raises(LayoutError, match="too large"):
        run("layout", ROWS, "--shape", "4096x4096", "--svg", file)
    assert file.read_text() == "mine"
    assert "cannot write" in run("layout", ROWS, "--svg", tmp_path / "absent" / "a.svg", status=2)


MEASURE = """<script>
const clipped = [...document.querySelectorAll(".tile")].filter(tile => tile.scrollWidth > tile.clientWidth);
document.title = `${clipped.length} clipped, ${document.documentElement.scrollWidth <= innerWidth} fits`;
</script></body>"""


def conflicts_page(tmp_path, layout=COLUMNS, shape="32x16"):
    run("conflicts", layout, PLAIN, "--shape", shape, "--html", tmp_path / "page.html")
    return (tmp_path / "page.html").read_text(encoding="utf-8")


def test_the_page_of_conflicts_has_the_verdict_and_marks_what_collides(tmp_path):
    page = conflicts_page(tmp_path)
    assert '<p id="verdict">4-way bank conflict: 16 bytes a lane' in page
    assert page.count('class="mark"') == 2 * 8 * 4  # Both pictures mark 4 elements for each of 8 lanes.
    rows = str(conflict_view(parse_layout(COLUMNS), parse_layout(PLAIN), [32, 16], 4)).splitlines()[-32:]
    assert [[cell.startswith("*") for cell in row.split()[1:6]] for row in rows[7:9]] == [
        [True] * 4 + [False],
        [False] * 5,
    ]
    page = conflicts_page(tmp_path, "BlockedLayout([1, 4], [8, 4], [4, 1], [1, 0])")
    assert "no bank conflicts" in page and 'class="mark"' not in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_16_columns_fit_a_window_of_1300_pixels(tmp_path):
    page = conflicts_page(tmp_path, "BlockedLayout([1, 4], [8, 4], [4, 1], [0, 1])", "8x16")
    (tmp_path / "page.html").write_text(page.replace("</body>", MEASURE), encoding="utf-8")
    assert title_in_browser(tmp_path / "page.html", 1300) == "0 clipped, true fits"
