import pytest

from rcalab.datasets.readers.table_files import read_table
from rcalab.errors import InputError

CLEAN_CSV = 'time,service,message\n1,café,"a, ""b""\nc"\n2,web,it\'s #1\n3,web,NA\n'
EXPECTED_ROWS = [("1", "café", 'a, "b"\nc'), ("2", "web", "it's #1"), ("3", "web", "NA")]
CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "mixed line ends": CLEAN_CSV.replace("\n", "\r\n", 1),
    "semicolons": CLEAN_CSV.replace(",", ";").replace("a; ", "a, "),
    "tabs": CLEAN_CSV.replace(",", "\t").replace("a\t ", "a, "),
    "pipes": CLEAN_CSV.replace(",", "|").replace("a| ", "a, "),
    "quoted header": CLEAN_CSV.replace("time,service,message", '"time","service","message"'),
    "trailing separators": CLEAN_CSV.replace("#1", "#1,,, ,"),
    "multi-line title": '"Export\nof March"\n\n' + CLEAN_CSV,
    "header case": CLEAN_CSV.replace("time,service", " Time , SERVICE"),
    "empty rows": CLEAN_CSV.replace("\n2", "\n\n  \n,,\n2") + ",,\n\n",
    "title": "Export of 1 March, all services\n\n" + CLEAN_CSV,
    "no last line end": CLEAN_CSV.rstrip(),
    "pandas index": ',time,service,message\n0,1,café,"a, ""b""\nc"\n1,2,web,it\'s #1\n2,3,web,NA\n',
}


def write_table(directory, content, name="table.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("header", [(), ("time",)])
@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_same_table(tmp_path, variant, header):
    table = read_table(write_table(tmp_path, CSV_VARIANTS[variant]), header)
    assert table.columns == ["time", "service", "message"]
    assert table.rows() == EXPECTED_ROWS


@pytest.mark.parametrize("separator", ";\t")
def test_decimal_commas_are_not_separators(tmp_path, separator):
    content = "Export, March\ntime;a_cpu\n1,5;2,5\n2,5;3,5\n".replace(";", separator)
    assert read_table(write_table(tmp_path, content), ["time"]).rows() == [("1,5", "2,5"), ("2,5", "3,5")]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_encodings_give_same_table(tmp_path, encoding):
    assert read_table(write_table(tmp_path, CLEAN_CSV.encode(encoding))).rows() == EXPECTED_ROWS


def test_date_in_title_is_not_the_header(tmp_path):
    path = write_table(tmp_path, "Date,2024-03-01\n" + CLEAN_CSV)
    assert read_table(path, ["time", "date"]).rows() == EXPECTED_ROWS


def test_quote_inside_unquoted_cell_is_literal(tmp_path):
    path = write_table(tmp_path, 'time,message\n1,5" disk\n2,ok\n')
    assert read_table(path, ["time"]).rows() == [("1", '5" disk'), ("2", "ok")]


def test_duplicate_column_is_read_once(tmp_path):
    assert read_table(write_table(tmp_path, "time,a,time\n1,2,1\n")).rows() == [("1", "2")]


@pytest.mark.parametrize("preceding_row_count", [2, pytest.param(400_000, marks=pytest.mark.slow, id="beyond sample")])
@pytest.mark.parametrize(
    ("row", "cause"),
    [("2,b,x,y\n", "more cells than the header|Expected Number of Columns"), ('2,b,"x\n', "never closed")],
)
@pytest.mark.parametrize("header", [(), ("time",)])
def test_malformed_row_is_rejected(tmp_path, header, preceding_row_count, row, cause):
    path = write_table(tmp_path, "time,service,message\n" + "1,a,x\n" * preceding_row_count + row + "3,a,x\n")
    with pytest.raises(InputError, match=rf"table\.csv.*({cause})"):
        read_table(path, header)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b"\x81\x8d\x00\x90" * 9, "Save it as UTF-8"),
        ("t.csv", "a,A\n1,2\n", "two different columns are called 'a'"),
        ("t.csv", "a,b\n1," + "x" * 3_000_000, "line size"),
    ],
    ids=["encoding", "columns", "line"],
)
def test_invalid_file_is_named_in_error(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause) as error:
        read_table(write_table(tmp_path, content, name))
    assert str(error.value).startswith(str(tmp_path / name))
