import runpy
from pathlib import Path
from xml.etree import ElementTree

SCRIPT = Path(__file__).parents[2] / "scripts" / "render_example.py"


def words(svg):
    pieces = ElementTree.fromstring(svg).iterfind(".//{*}text")
    return "".join(piece.text or "" for piece in pieces).split()


def test_the_picture_shows_todays_output_and_loads_nothing():
    script = runpy.run_path(str(SCRIPT))
    fresh, stored = script["picture"](), script["PICTURE"].read_text("utf-8")
    assert {"GRD101", "GRD407", "GRD704", "GRD801"} <= set(words(fresh))
    assert "url(" not in stored.replace("url(#", "")
    assert words(stored) == words(fresh), "run scripts/render_example.py"
