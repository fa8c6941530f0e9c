"""Tables that are refused: the message gives the place and a flag, and that flag settles it."""

import re

import numpy as np
import pytest
from matrix_files import (
    ON_ONE_SERVER,
    assert_all_read_as,
    assert_mentions,
    assert_read_as,
    assert_refused,
    write,
)

pytestmark = ON_ONE_SERVER

NAN = np.nan

# The text, what its refusal says, and what it gives with each flag that the refusal must name.
DOUBTS = {
    "empty-cell": (
        "a,b,c\n\n1.5,2,3\n4,,6\n7,8,9\n",
        ["line 4", "column 2"],
        {
            "--missing nan": [[1.5, 2, 3], [4, NAN, 6], [7, 8, 9]],
            "--missing skip": [[1.5, 2, 3], [7, 8, 9]],
        },
    ),
    "NA-in-the-first-row": (
        '"","a","b"\r\n"1",NA,2\r\n"2",3,4\r\n',
        ["line 2", "column 2", "NA"],
        {"--missing -1": [[-1, 2], [3, 4]]},
    ),
    "typo-in-the-first-column": (
        "1.5,2\n3.O,4\n5.5,6\n",
        ["line 2", "column 1", "3.O"],
        {"--missing 0": [[1.5, 2], [0, 4], [5.5, 6]]},
    ),
    "text-after-the-numbers": (
        "a,b,kind\n5.1,3.5,setosa\n7.0,3.2,versicolor\n",
        ["column 3"],
        {"--columns 1-2": [[5.1, 3.5], [7, 3.2]]},
    ),
    "comma-between-tabs": (
        "7\t8\n1,234\t5\n",
        ["line 2", "column 1", "1,234"],
        {"--decimal ,": [[7, 8], [1.234, 5]], "--decimal .": [[7, 8], [1234, 5]]},
    ),
    "comma-in-quotes": (
        'a,b\n7,"1,234"\n8,9\n',
        ["line 2", "column 2", "1,234"],
        {"--decimal .": [[7, 1234], [8, 9]]},
    ),
    "point-between-semicolons": (
        "7;1.234\n8;9\n",
        ["line 1", "column 2", "1.234"],
        {"--decimal ,": [[7, 1234], [8, 9]]},
    ),
    "one-column-or-two": (
        "1,05\n2,50\n",
        ["line 1"],
        {"--delimiter ,": [[1, 5], [2, 50]], "--decimal ,": [[1.05], [2.5]]},
    ),
    "one-name-over-two-columns": (
        "price\n1,5\n2,25\n",
        ["line 2"],
        {"--decimal ,": [[1.5], [2.25]]},
    ),
    "numbered-columns": (
        "0,1,2\n0.5,1.5,2.5\n3.5,4.5,5.5\n",
        ["line 1"],
        {
            "--header 1": [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]],
            "--header 0": [[0, 1, 2], [0.5, 1.5, 2.5], [3.5, 4.5, 5.5]],
        },
    ),
    "years": (
        "# Yield\n2021,2022,2023\n0.5,1.5,2.5\n3.5,4.5,5.5\n",
        ["line 2"],
        {"--header 2": [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]},
    ),
    "years-at-intervals": (
        "country,2000,2005,2010\nChad,0.5,1.5,2.5\nPeru,3.5,4.5,5.5\n",
        ["line 1"],
        {"--header 1": [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]},
    ),
    "integer-too-large": (
        f"1,2,3\n4,5,{2**64}\n",
        ["line 2", "column 3"],
        {"--dtype float64": [[1, 2, 3], [4, 5, 2.0**64]]},
    ),
    "header-one-name-short": (
        "a b\n1 1.5 2.5\n2 3.5 4.5\n",
        ["line 1", "column 1"],
        {"--columns a,b": [[1.5, 2.5], [3.5, 4.5]]},
    ),
    "comment-or-row": (
        "item,a\nsales,1.5\n% growth,3\ncost,7\n",
        ["line 3"],
        {"--comment none": [[1.5], [3], [7]], "--comment %": [[1.5], [7]]},
    ),
    "three-columns-or-one": (
        "1,234,567\n2,345,000\n",
        ["line 2"],
        {"--delimiter tab --decimal .": [[1234567], [2345000]]},
    ),
    "another-delimiter": ("1.5:2\n3:4\n", [], {"--delimiter :": [[1.5, 2], [3, 4]]}),
}


@pytest.mark.parametrize("case", DOUBTS)
def test_the_flag_that_a_refusal_names_settles_it(telemat, case):
    text, phrases, readings = DOUBTS[case]
    assert_refused(telemat, text, *phrases, *(flag.split()[0] for flag in readings))
    for flag, rows in readings.items():
        assert_read_as(telemat, text, np.array(rows), *flag.split())


DAMAGED = {
    "short-row": ("a,b,c\n1,2,3\n4,5\n7,8,9\n", "line 3", "--delimiter"),
    "long-row": ("1 2 3\r4 5 6\r7 8 9 10\r", "line 3"),
    "short-first-row": ("1.5,2.5\n4,5,6\n7,8,9\n1,2,3\n", "line 1"),
    "cut-in-a-row": ("1.5,2,3\n4,5,6\n7,8".encode("utf-16"), "line 3"),
    "unclosed-quote": ('1,2,3\n4,"5,6\n7,8,9\n', "line 2", "quote"),
    "far-down": ("1.5,2,3\n" * 200_000 + "4,5,12%\n" + "1,2,3\n" * 9, "line 200001", "column 3"),
    "second-table": ("a,b\n1.5,2\n\nc,d\n3,4\n", "line 4"),
    "no-numbers": ("a,b,c\n", "numbers"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_table_is_refused(telemat, client, case):
    assert_refused(telemat, *DAMAGED[case])
    assert client.names() == []


def test_missing_does_not_make_a_matrix_of_a_file_with_no_number(telemat):
    assert_refused(telemat, "(1+2j)\n(3+4j)\n", "no numbers", flags=["--missing", "nan"])


@pytest.mark.parametrize(
    "text", ["[[ 1.5 -2.5  3.5]\n [ 4.5  5.5  6.5]]", "1 2 3.5e+02;\n4 5 6e+00;\n"]
)
def test_columns_is_not_offered_where_it_would_drop_numbers(telemat, text):
    assert "--columns" not in assert_refused(telemat, text)


def test_a_fault_in_a_formulas_file_has_only_the_files_column(telemat):
    write(telemat, {"a.csv": "1.5,2\n3,x\n5,6\n"})
    assert re.findall(r"column \d+", telemat.complaint("eval", "1 + a", "a=a.csv")) == ["column 2"]


def test_missing_fills_every_kind_of_hole_and_says_so(telemat):
    holes = ["", " ", '""', "NA", "#N/A", "#DIV/0!", "12%", "-", "null"]
    files = {}
    for index, hole in enumerate(holes):
        files[f"commas-{index}"] = f"a,b\n1.5,2\n{hole},4\n5,{hole}\n7,8\n"
        files[f"tabs-{index}"] = files[f"commas-{index}"].replace(",", "\t")
    expected = np.float64([[1.5, 2], [NAN, 4], [5, NAN], [7, 8]])
    assert all(assert_all_read_as(telemat, files, expected, "--missing", "nan").values())


def test_columns_by_number_range_and_name(telemat):
    text = 'city,a,b,"net weight",kind,e\nOslo,1,2,3,x,5\nRome,6,7,8,,10\n'
    expected = np.int64([[3, 1, 2, 5], [8, 6, 7, 10]])
    assert_read_as(telemat, text, expected, "--columns", "net weight,2-3,6-")
    assert_refused(telemat, text, "mass", "net weight", flags=["--columns", "mass"])
    assert_refused(telemat, text, "7", "6", flags=["--columns", "2,7"])


def test_thousands_may_be_set_apart_once_the_decimal_mark_is_given(telemat):
    marks = {"points": ".", "spaces": " ", "swiss": "'", "no-break": "\u00a0", "narrow": "\u202f"}
    files = {
        name: "1_234_567,5;2\n-3_000;4,25\n".replace("_", each) for name, each in marks.items()
    }
    assert_all_read_as(
        telemat, files, np.float64([[1234567.5, 2], [-3000, 4.25]]), "--decimal", ","
    )
    assert_refused(telemat, "1,5;2\n3.25;4\n", "line 2", "column 1", flags=["--decimal", ","])


def test_a_value_that_a_flag_does_not_take_is_wrong_usage(telemat):
    for flag, value in [("--delimiter", "5"), ("--header", "-1"), ("--missing", "maybe")]:
        assert_mentions(telemat.complaint("put", "x", "a.csv", flag, value, code=2), flag)
