"""Tables that are read with no flag, as NumPy, pandas, R, spreadsheets and people save them."""

import io

import numpy as np
from matrix_files import ON_ONE_SERVER, assert_all_read_as, assert_mentions, assert_read_as

pytestmark = ON_ONE_SERVER

A = np.float64([[1.5, -2.25, 300], [4, 0.5, -6.75], [7.125, 8, 0.001]])
ROWS = ["1.5,-2.25,300", "4,0.5,-6.75", "7.125,8,0.001"]


def table(*above, delimiter=",", decimal=".", labels=("", "", ""), end="\n"):
    """The text of A, under some lines and with some text in front of each row."""
    signs = str.maketrans({",": delimiter, ".": decimal})
    rows = [label + row.translate(signs) for label, row in zip(labels, ROWS, strict=True)]
    return end.join([*above, *rows]) + end


def savetxt(array, **options):
    file = io.StringIO()
    np.savetxt(file, array, **options)
    return file.getvalue()


def test_delimiters_padding_and_quotes(telemat):
    files = {
        "commas": table(),
        "tabs": table(delimiter="\t"),
        "bars": table(delimiter=" | "),
        "spaces": table(delimiter=" "),
        "semicolons": table(delimiter=";"),
        "semicolons-and-commas": table(delimiter=";", decimal=","),
        "tabs-and-commas": table(delimiter="\t", decimal=","),
        "padded": table(delimiter=" ,  ", labels=" " * 3, end=" \n"),
        "comma-and-tab": table(delimiter=",\t"),
        "closed": table(end=",\n"),
        "quoted": table(delimiter='","', labels='"' * 3, end='"\n'),
        "quoted-commas": table(delimiter='","', decimal=",", labels='"' * 3, end='"\n'),
        "savetxt": savetxt(A),
        "savetxt-aligned": savetxt(A, fmt="%10.4f"),
        "savetxt-left": savetxt(A, fmt="%-+10g", delimiter="\t"),
    }
    assert_all_read_as(telemat, files, A)


def test_encodings_and_line_ends(telemat):
    text = table("Größe,µ,°C", end="\r\n")
    marked = "\ufeff" + table(end="\r\n")
    files = {
        "cr": table(end="\r"),
        "crlf": table(end="\r\n"),
        "cr-crlf": table(end="\r\r\n"),  # Python's csv module on Windows, without newline="".
        "unended": table().rstrip(),
        "utf-8": text,
        "windows-1252": text.encode("cp1252"),
        "shift-jis": table("身長,体重,年齢").encode("shift-jis"),
        "unmarked-le": text.encode("utf-16-le"),
        "unmarked-be": text.encode("utf-16-be"),
        "excel-unicode": table("a\tb\tc", delimiter="\t", end="\r\n").encode("utf-16"),
    }
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        files[f"marked-{encoding}"] = marked.encode(encoding)
    assert_all_read_as(telemat, files, A)


def test_comments_and_blank_lines(telemat):
    first, second, third = ROWS
    files = {
        "blank": f"\n\n{first}\n\n{second}\n \t\n{third}\n\n\n",
        "comments": f'# 1;2;3\n{first}\n% 9,9,9\n{second}\n  // 5" disk\n{third}\n#end',
        "long": "# One of many.\n" * 100_000 + table(),
        "source": table("# Converted from MatrixMarket"),
        "remarks": f"{first} # one, 1\n{second}\n{third}# three\n",
        "savetxt": savetxt(A, delimiter=",", header="run 7\na,b,c", footer="1,2,3"),
    }
    assert_all_read_as(telemat, files, A)


def test_titles_and_headers_are_skipped_with_a_note(telemat):
    files = {
        "header": table("a,b,c"),
        "quoted": table('"mass, kg","the ""long"" side","two\nlines"'),
        "title": table("Results for 2024", "", "a,b,c"),
        "title-alone": table("Results; second run"),
        "excel-title": table("Results,,", ",,", "a,b,c", end="\r\n"),
        "units": table("t;x;y", "s;m;m", delimiter=";", decimal=","),
        "some-units": table("ratio,x,y", ",m,m"),
        "spaced-names": table("sepal length\tsepal width\tpetal, cm", delimiter="\t"),
        "savetxt": savetxt(A, header="a b c", comments=""),
    }
    for name, note in assert_all_read_as(telemat, files, A).items():
        assert "skipped" in note and "line" in note, name


def test_excel_names_its_delimiter(telemat):
    assert_read_as(telemat, table("sep=;", "a;b;c", delimiter=";", decimal=",", end="\r\n"), A)


def test_row_labels_are_skipped_with_a_note(telemat):
    def numbered(pattern, first):
        return [pattern.format(first + row) for row in range(3)]

    files = {
        "pandas": table(",a,b,c", labels=numbered("{},", 0)),
        "pandas-unnamed": table(",0,1,2", labels=numbered("{},", 0)),
        "pandas-filtered": table(",a,b,c", labels=["17,", "3,", "250,"]),
        "pandas-tabs": table("\ta\tb\tc", delimiter="\t", labels=numbered("{}\t", 0)),
        "pandas-german": table(";a;b;c", delimiter=";", decimal=",", labels=numbered("{};", 0)),
        "pandas-dates": table("day,a,b,c", labels=numbered("2024-01-{},", 10)),
        "pandas-times": table(",a,b,c", labels=numbered("2024-01-31 08:{}:00+00:00,", 10)),
        "pandas-two-levels": table("k,l,a,b,c", labels=["x,p,", "x,q,", "y,p,"]),
        "pandas-numbered-level": table(",,a,b,c", labels=["x,1,", "x,2,", "y,1,"]),
        "two-labels-closed": table("k,l,a,b,c,", labels=["x,p,", "x,q,", "y,p,"], end=",\n"),
        "pandas-spaces": table(' a "b b" c', delimiter=" ", labels=numbered("{} ", 0)),
        "to-string": table("     a      b    c", delimiter="  ", labels=numbered("{}  ", 0)),
        "to-string-spaced": table("     a    b b    c", delimiter="  ", labels=numbered("{}  ", 0)),
        "write-csv-numbered": table('"","3","4","5"', labels=['"4",', '"6",', '"8",']),
        "write-csv": table('"","V1","V2","V3"', labels=numbered('"{}",', 1)),
        "write-csv2": table(
            '"";"V1";"V2";"V3"', delimiter=";", decimal=",", labels=numbered('"{}";', 1)
        ),
        "write-table": table('"V1" "V2" "V3"', delimiter=" ", labels=numbered('"{}" ', 1)),
        "write-table-bare": table(delimiter=" ", labels=numbered('"{}" ', 1)),
        "write-table-names": table(
            '"a" "b" "c"', delimiter=" ", labels=['"Fiat 128" ', '"Volvo 142E" ', '"Valiant" ']
        ),
        "names": table(labels=['"Smith, J",', "O'Neil,", "Müller,"]),
    }
    for name, note in assert_all_read_as(telemat, files, A).items():
        assert "skipped" in note and "column" in note, name


def test_another_delimiter_within_labels(telemat):
    assert_read_as(telemat, "gene,count\ngi|12,5\ngi|34,6\n", np.int64([[5], [6]]))


def test_ids_under_a_name_are_data(telemat):
    text = table("id,a,b,c", labels=["1,", "2,", "3,"])
    assert_read_as(telemat, text, np.column_stack([[1, 2, 3], A]))


def test_spellings_of_numbers(telemat):
    cells = {
        "1e-3": 1e-3,
        "1E+03": 1e3,
        "1.0D+03": 1e3,
        "+1": 1,
        "−1.5": -1.5,
        ".5": 0.5,
        "5.": 5,
        "007": 7,
        "-0.0": -0.0,
        "-0": -0.0,
        "nan": np.nan,
        "NaN": np.nan,
        "-nan": np.nan,
        "Inf": np.inf,
        "-INF": -np.inf,
        "+Infinity": np.inf,
        "5e-324": 5e-324,
        "1e-400": 0,
        "1.7976931348623157e308": 1.7976931348623157e308,
        "9007199254740993.0000000000000000000000001": 2.0**53 + 2,
        "TRUE": 1,
    }
    row = np.float64([list(cells.values())])
    assert_read_as(telemat, ",".join(cells), row)
    assert_read_as(telemat, "\n".join(cells), row.T.copy())


def test_integers_keep_all_their_bits(telemat):
    array = np.int64([[2**63 - 1, -(2**63), 0], [2**53 + 1, -1, 7]])
    files = {name: savetxt(array, fmt="%d", delimiter=sign) for name, sign in ["c,", "s ", "t\t"]}
    assert_all_read_as(telemat, files, array)


def test_truth_values(telemat):
    files = {
        "pandas": ",a,b\n0,True,False\n1,False,False\n",
        "r": '"a" "b"\n"1" TRUE FALSE\n"2" FALSE FALSE\n',
        "bare": "true,false\nfalse,false\n",
    }
    assert_all_read_as(telemat, files, np.array([[True, False], [False, False]]))


def test_one_number_is_a_matrix(telemat):
    files = {"bare": "2.5", "named": "total\n2.5\n", "series": ",0\n0,2.5\n"}
    assert_all_read_as(telemat, files, np.float64([[2.5]]))


def test_the_last_cell_of_a_long_table_can_decide_its_type(telemat):
    array = np.arange(300_000.0).reshape(-1, 3)
    array[-1, -1] = 0.5
    files = {
        "points": savetxt(array, fmt="%.7g", delimiter=","),
        "commas": savetxt(array, fmt="%.7g", delimiter=";").replace(".", ","),
    }
    assert_all_read_as(telemat, files, array)


def test_ordinary_readings_that_come_with_a_note(telemat):
    pairs = assert_read_as(telemat, "1,5\n2,25\n30,7\n", np.int64([[1, 5], [2, 25], [30, 7]]))
    assert_mentions(pairs, "--decimal")
    counting = assert_read_as(telemat, "0,1,2\n7,4,9\n", np.int64([[0, 1, 2], [7, 4, 9]]))
    assert_mentions(counting, "--header")
    assert_mentions(assert_read_as(telemat, table() + ",,\n,,\n", A), "empty")


def test_what_may_not_be_meant_is_pointed_out(telemat):
    files = {
        "total": table("item,a,b,c", labels=["x,", "y,", "Total,"]),
        "names": table("a,b,c,d,e"),
    }
    notes = assert_all_read_as(telemat, files, A)
    assert_mentions(notes["total"], "Total", "line 4")
    assert_mentions(notes["names"], "5 names", "3 cells")


def test_a_plain_table_needs_no_note(telemat):
    files = {"commas": table(), "tabs": table(delimiter="\t"), "spaces": savetxt(A)}
    assert not any(assert_all_read_as(telemat, files, A).values())
