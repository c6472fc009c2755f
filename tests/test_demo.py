import re

from jaxreg.cli.main import main


def test_demo_tells_the_whole_story(tmp_path, capsys):
    assert main(["demo", "--figure", str(tmp_path / "demo.png")]) == 0
    text = capsys.readouterr().out
    for expected in ("back end", "3.2857 -0.2500", "6.041966", "2.295", "oracle gives lam = 0.19"):
        assert expected in text
    assert re.findall(r"^(SGD|Adam|AdamW) .*\d +(.*ridge)$", text, re.M) == [
        ("SGD", "ridge"),
        ("Adam", "ridge"),
        ("AdamW", "not ridge"),
    ]
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
