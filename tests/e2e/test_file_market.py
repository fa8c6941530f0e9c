"""Matrix Market files, whose right values are those that SciPy gives."""

import numpy as np
import pytest
from matrix_files import ON_ONE_SERVER, assert_all_read_as, assert_refused

pytestmark = ON_ONE_SERVER


def market(kind, *lines):
    return "\n".join([f"%%MatrixMarket matrix {kind}", *lines]) + "\n"


def test_general_matrices_of_reals(telemat):
    entries = ["1 1 1.5", "2 1 4", "2 2 -5E-1", "1 3 3e2"]
    plain = market("coordinate real general", "%", "2 3 4", *entries)
    files = {
        "array": market("array real general", "%", "2 3", "1.5", "4", "0", "-5E-1", "3E2", "0"),
        "coordinate": plain,
        "windows": plain.replace("\n", "\r\n"),
        "marked": "\ufeff" + plain,
        "unended": plain.rstrip(),
        "capitals": plain.replace("coordinate real general", "COORDINATE Real GENERAL"),
        "free": market(
            "coordinate  real\tgeneral ",
            *["% A remark, 1 2 3", "", "%", "  2   3  4 ", ""],
            *["1\t3\t+300.", "  2 2 -.5", "", "2 1 4 ", "1 1 0.15e+01", "", ""],
        ),
        "repeats": market(
            "coordinate real general", "2 3 7", "1 1 1", *entries[1:], "1 1 .5", "2 3 2", "2 3 -2"
        ),
    }
    assert_all_read_as(telemat, files, np.float64([[1.5, 0, 300], [4, -0.5, 0]]))


def test_integers_keep_all_their_bits(telemat):
    big = 2**63 - 1
    files = {
        "array": market("array integer general", "2 2", "0", str(-big - 1), str(big), "7"),
        "coordinate": market(
            "coordinate integer general", "2 2 4", f"1 2 {big}", f"2 1 {-big - 1}", "2 2 3", "2 2 4"
        ),
    }
    assert_all_read_as(telemat, files, np.int64([[0, big], [-big - 1, 7]]))


def test_symmetric_matrices(telemat):
    lower = ["1 1 1", "2 1 2", "3 1 3", "2 2 4", "3 2 5", "3 3 6"]
    upper = ["1 1 1", "1 2 2", "1 3 3", "2 2 4", "2 3 5", "3 3 6"]
    files = {
        "array": market("array real symmetric", "3 3", *"123456"),
        "lower": market("coordinate real symmetric", "3 3 6", *lower),
        "upper": market("coordinate real symmetric", "3 3 6", *upper),
    }
    assert_all_read_as(telemat, files, np.float64([[1, 2, 3], [2, 4, 5], [3, 5, 6]]))


def test_skew_symmetric_matrices(telemat):
    files = {
        "array": market("array integer skew-symmetric", "3 3", "1", "2", "-3"),
        "lower": market("coordinate integer skew-symmetric", "3 3 3", "2 1 1", "3 1 2", "3 2 -3"),
    }
    assert_all_read_as(telemat, files, np.int64([[0, -1, -2], [1, 0, 3], [2, -3, 0]]))


def test_patterns(telemat):
    files = {
        "general": market("coordinate pattern general", "3 3 3", "1 3", "3 1", "2 2"),
        "symmetric": market("coordinate pattern symmetric", "3 3 2", "3 1", "2 2"),
    }
    assert_all_read_as(telemat, files, np.eye(3)[::-1].copy())


def test_a_matrix_with_no_entries(telemat):
    files = {"zeros": market("coordinate real general", "2 3 0")}
    assert_all_read_as(telemat, files, np.zeros((2, 3)))


def test_a_misplaced_banner_does_not_make_a_table_of_the_entries(telemat):
    text = market("coordinate real general", "2 3 1", "1 1 1.5")
    files = {"late": "% Exported\n" + text, "spaced": text.replace("%%", "%% ")}
    assert_all_read_as(telemat, files, np.float64([[1.5, 0, 0], [0, 0, 0]]))


BAD_FILES = {
    "complex": (market("coordinate complex hermitian", "1 1 1", "1 1 1 0"), "complex"),
    "array-cut": (market("array real general", "2 2", "1", "2", "3"), "cut short"),
    "coordinate-cut": (market("coordinate real general", "2 2 2", "1 1 1"), "cut short"),
    "no-value": (market("coordinate real general", "2 2 2", "1 1", "2 2 1.5"), "line 3"),
    "too-many": (market("coordinate real general", "2 2 1", "1 1 1", "2 2 1"), "line 4"),
    "counted-from-0": (market("coordinate real general", "%", "2 2 1", "0 1 1"), "line 4"),
    "outside": (market("coordinate real general", "3 2 1", "1 3 1"), "line 3"),
    "decimal-comma": (market("array real general", "2 1", "1", "2,5"), "line 4", "2,5"),
    "fraction": (market("array integer general", "2 1", "1", "2.5"), "line 4", "2.5"),
    "not-square": (market("array real symmetric", "2 3", *"12345"), "line 2", "symmetric"),
    "a-terabyte-claimed": (market("array real general", "400000 400000", "1"),),
    "a-terabyte-when-dense": (
        market("coordinate real general", "400000 400000 1", "1 1 1"),
        "dense",
    ),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_refused(telemat, client, case):
    assert_refused(telemat, *BAD_FILES[case])
    assert client.names() == []
