import re
from pathlib import Path


def test_the_example_on_the_python_page_prints_what_the_page_shows(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text(encoding="utf-8")
    code, shown = re.search(r"(?s)```python\n(.*?)```\n\n```text\n(.*?)```", page).groups()
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out == shown
