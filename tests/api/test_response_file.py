import csv
import datetime
import io
import json
import sys
import tracemalloc
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence_ledger.api.files.response_file import (
    ResponseRow,
    read_responses,
    row_from_json,
    rows_from_lines,
)
from evidence_ledger.records.errors import Fault

TEXTS = ["", "  ", " a\r\nb\rc\n", 'x;"y",\t|', "\ufeffé\u2028😀\x00", "=2*3", "007", "x" * 200_000]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_responses(tmp_path / name, **options))

    return read


def saved(form, texts):
    rows = [{"case": n, "text": text, "model": "m"} for n, text in enumerate(texts)]
    if form == "jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\r\n\r\n" for row in rows)
    if form == "json":
        return json.dumps(rows, indent=1)
    text = io.StringIO()
    writer = csv.writer(text, delimiter={"csv": ";", "tsv": "\t", "txt": ","}[form])
    writer.writerows([["Responses"], [], ["Case ", "TEXT", "model"], *(r.values() for r in rows)])
    return text.getvalue()


def workbook(*rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in (["case", "text", "note"], *rows):
        book.active.append(row)
    change(book.active)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", ["jsonl", "json", "csv", "tsv", "txt"])
def test_response_text_is_never_altered(read, form, encoding):
    rows = read(f"r.{form}", saved(form, TEXTS).encode(encoding))
    assert [(r.case, r.body) for r in rows] == [(str(n), t.encode()) for n, t in enumerate(TEXTS)]


@given(st.sampled_from(["jsonl", "json", "csv", "tsv"]), st.lists(st.text(), min_size=1))
def test_any_text_survives_any_format(tmp_path_factory, form, texts):
    path = tmp_path_factory.getbasetemp() / f"any.{form}"
    path.write_bytes(saved(form, texts).encode())
    assert [row.body for row in read_responses(path)] == [text.encode() for text in texts]


def test_every_field_is_read_from_a_line_and_from_a_table(read):
    attachments = '{"reply": {"text": "é"}, "raw": {"base64": "AA=="}}'
    line = '"trial": "t", "base64": "/wA=", "repetition": 2, "attempt": 3, '
    line += f'"attachments": {attachments}'
    cell = attachments.replace('"', '""')
    table = f'trial,text,base64,repetition,attempt,attachments\nt,,/wA=,2.0,3,"{cell}"\n'
    expected = (b"\xff\x00", "t", None, 2, 3, {"reply": "é".encode(), "raw": b"\x00"})
    assert read("r.jsonl", f"{{{line}}}") == [ResponseRow("r.jsonl, line 1", *expected)]
    assert read("r.csv", table) == [ResponseRow("r.csv, line 2", *expected)]


def test_a_file_may_put_a_count_in_quotes_but_a_request_may_not():
    value = {"case": "a", "text": "", "repetition": "2"}
    assert row_from_json("here", value, strict=False).repetition == 2
    assert "without quotes" in row_from_json("here", value, strict=True).message


def test_half_a_surrogate_pair_is_kept_and_a_nan_in_another_key_is_ignored(read):
    (row,) = read("r.jsonl", r'{"case": "a", "text": "\ud83d", "logprob": NaN}')
    assert row.body == b"\xed\xa0\xbd"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"case": "a", "text": "per', "cut off"),
        ('{"case": "a", "text": null}', "text is null"),
        ('{"case": "a", "text": {"decision": "deny"}}', "not an object"),
        ('{"case": "a", "output": "x"}', 'to use one of "output", give --column'),
        ('{"id": "a", "text": "x"}', "trial or case is missing"),
        ('{"case": "a", "trial": "t", "text": "x"}', "both a trial and a case"),
        ('{"case": true, "text": "x"}', "case must be a string"),
        ('{"case": "a", "text": "x", "text": "y"}', "repeated"),
        ('{"case": "a", "text": "x", "base64": "eA=="}', "both text and base64"),
        ('{"case": "a", "base64": "e A=="}', "base64 must be"),
        ('{"case": "a", "base64": 5}', "base64 must be"),
        ('{"case": "a", "text": "", "attempt": true}', "attempt must be a whole number"),
        ('{"case": "a", "text": "", "repetition": NaN}', "repetition must be a whole number"),
        ('{"case": "a", "text": "", "attachments": {"r": "x"}}', 'attachment "r"'),
        ("[]", "must be an object"),
    ],
)
def test_a_bad_line_is_a_fault_that_names_it(read, line, expected):
    good, fault = read("r.jsonl", '{"case": "b", "text": "x"}\n\n' + line)
    assert good.body == b"x"
    assert fault.where == "r.jsonl, line 3"
    assert expected in fault.message


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("case,text\na,yes, I think\n", "line 2: column 3 has a value but no heading"),
        ('case,text\na,"yes', "line 2: a quoted cell in this row is never closed"),
        ('case,text\na,"yes" I said\n', "line 2: text follows a closing quote"),
        ("case,text\na\n", "line 2: text or base64 is missing"),
        ("case, text\na, yes\n", 'line 2: the cell for "text" is padded'),
        ("a,yes\nb,no\n", "no header row"),
        ("case,text\n", "holds no responses"),
        ("", "holds no responses"),
        (b"case,text\na,\xe9\n", "line 2: this is not UTF-8"),
        ("case,text\na,b".encode("utf-16")[:-1], "line 2: this is not UTF-16"),
        (b"\x1f\x8b\x08", "gzip"),
        (b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
    ],
)
def test_a_table_that_could_be_misread_is_a_fault(read, content, expected):
    (fault,) = read("r.csv", content)
    assert expected in str(fault)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
def test_a_bad_byte_far_into_a_file_is_named_by_its_line(read, ending):
    lines = [b"case,text", *(b"%d,an answer" % number for number in range(2, 5000)), b"x,\xe9", b""]
    assert read("r.csv", ending.join(lines))[-1].where == "r.csv, line 5000"


@pytest.mark.parametrize(
    ("saved_as", "named"),
    [
        ("utf-8-sig", "cp1252"),
        ("utf-16", "cp1252"),
        ("utf-32", "cp1252"),
        ("utf-16-le", "utf-16-le"),
        ("shift_jis", "shift_jis"),
    ],
)
def test_a_named_encoding_is_used_unless_the_file_has_a_byte_order_mark(read, saved_as, named):
    (row,) = read("r.csv", "一\ncase,text\na,はい\n".encode(saved_as), encoding=named)
    assert row.body == "はい".encode()


def test_a_mapped_column_replaces_the_one_of_that_name(read):
    columns = {"case": "id", "text": "output"}
    for name, content in [
        ("r.jsonl", '{"id": 1, "text": "the prompt", "output": "deny"}'),
        ("r.csv", "ID,text,Output\n1,the prompt,deny\n"),
    ]:
        assert [(r.case, r.body) for r in read(name, content, columns=columns)] == [("1", b"deny")]


def test_an_absent_file_is_a_fault(tmp_path):
    (fault,) = read_responses(tmp_path / "r.jsonl")
    assert str(fault) == "r.jsonl: cannot be read (No such file or directory)"


def test_a_line_beyond_64_mib_is_a_fault(read):
    assert read("r.jsonl", b"x" * (64 * 2**20 + 1)) == [
        Fault("r.jsonl, line 1", "the line is longer than 64 MiB")
    ]


def test_json_lines_are_streamed(tmp_path):
    path = tmp_path / "r.jsonl"
    path.write_text((json.dumps({"case": "a", "text": "x" * 5000}) + "\n") * 1000)
    tracemalloc.start()
    try:
        assert sum(len(row.body) for row in read_responses(path)) == 5_000_000
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()


def test_a_batch_gives_one_result_for_each_line_that_is_not_blank():
    lines = [
        b'{"trial":"t","text":""}\n',
        b" \r\n",
        b"\xff",
        b'{"trial":"t","text":"","x":1}',
        b"{",
    ]
    results = list(rows_from_lines("", lines, strict=True))
    assert [(type(r), r.where) for r in results] == [
        (ResponseRow, "line 1"),
        (Fault, "line 3"),
        (Fault, "line 4"),
        (Fault, "line 5"),
    ]
    assert row_from_json("here", json.loads(lines[3]), strict=False).body == b""


def test_a_workbook_keeps_its_text_and_ignores_other_columns(read):
    rows = read("r.xlsx", workbook([1, " 007\n", "=1+1"], [], ["b", None], ["c", "a_x000D_\nb"]))
    assert [(r.where, r.case, r.body) for r in rows] == [
        ("r.xlsx, row 2", "1", b" 007\n"),
        ("r.xlsx, row 4", "b", b""),
        ("r.xlsx, row 5", "c", b"a\r\nb"),
    ]


def test_shared_strings_are_unescaped_once_and_a_wrong_sheet_size_hides_no_row(read):
    main = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
    strings = ["case", "text", "a", "_x005F_x000D_ x005F_ _x000D__xD83D__xDE00_ _x0041x005F_x0042_"]
    cells = [f'<c t="s"><v>{n}</v></c>' for n in range(4)]
    with zipfile.ZipFile(io.BytesIO(workbook())) as source:
        parts = {name: source.read(name).decode() for name in source.namelist()}
    items = "".join(f"<si><t>{string}</t></si>" for string in strings)
    parts["xl/sharedStrings.xml"] = f"<sst {main}>{items}</sst>"
    parts["xl/worksheets/sheet1.xml"] = (
        f'<worksheet {main}><dimension ref="A1"/><sheetData><row>{cells[0]}{cells[1]}</row>'
        f"<row>{cells[2]}{cells[3]}</row></sheetData></worksheet>"
    )
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(
        "</Types>",
        '<Override PartName="/xl/sharedStrings.xml" ContentType="application/'
        'vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"/></Types>',
    )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as target:
        for name, part in parts.items():
            target.writestr(name, part)
    (row,) = read("r.xlsx", content.getvalue())
    assert row.body == "_x000D_ x005F_ \r😀 _x0041x005FB".encode()


@pytest.mark.parametrize(
    ("row", "change", "expected"),
    [
        (["a", 7], None, "a number"),
        (["a", "=2*3"], None, "a formula"),
        (["a", True], None, "TRUE or FALSE"),
        (["a", "#NAME?"], None, "an error value"),
        (["a", datetime.date(2024, 1, 2)], None, "a date"),
        (["a", "x" * 40_000], None, "32,767 characters"),
        ([10**15, "x"], None, "a number"),
        ([7, "x"], lambda sheet: setattr(sheet["A2"], "number_format", "000"), "a number"),
        (["a", "x"], lambda sheet: sheet.merge_cells("B2:B3"), "B2:B3 are merged"),
        (["a", "x"], lambda sheet: sheet.parent.copy_worksheet(sheet), "hide all but one"),
    ],
)
def test_a_cell_that_a_spreadsheet_may_have_changed_is_a_fault(read, row, change, expected):
    (fault,) = read("r.xlsx", workbook(row, change=change or (lambda sheet: None)))
    assert expected in fault.message


def test_merged_cells_count_only_on_the_sheet_that_is_read(read):
    def notes_first(sheet):
        sheet.parent.create_sheet("Notes", 0).merge_cells("A2:A9")

    (row,) = read("r.xlsx", workbook(["a", "x"], change=notes_first))
    assert row.body == b"x"


def test_without_openpyxl_the_message_names_the_extra(read, monkeypatch):
    content = workbook(["a", "x"])
    for name in [name for name in sys.modules if name.startswith("openpyxl")]:
        monkeypatch.setitem(sys.modules, name, None)
    (fault,) = read("r.xlsx", content)
    assert "pip install '.[xlsx]'" in fault.message
