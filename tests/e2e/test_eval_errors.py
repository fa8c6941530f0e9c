"""telemat eval points at what is wrong. None of this needs a server."""

import numpy as np
import pytest
from command_line import CommandLine

OPERANDS = {
    "a": np.ones((3, 4), "float32"),
    "b": np.ones((3, 4), "float32"),
    "v": np.ones(4),
    "t": np.ones(4, "int32"),
    "q": np.ones(4, "int8"),
    "i": np.ones(3, "int64"),
    "m": np.ones(4, "bool"),
}

# A $ marks the column that the error must name.
WRONG_TEXT = {
    "$": "empty",
    "a + $": "expected a value",
    "a $b": "expected an operator",
    "sum$(a, 1": "never closed",
    "a$)": "closes nothing",
    "(a$]": "expected an operator",
    "a[$]": "expected an index",
    "a.$(": "expected a name",
    "a $= b": "write ==",
    "a.astype($'int8)": "never closed",
    "a $? b": "unexpected character",
    "a $\u00d7 b": "ASCII",
    "$2a": "not a number",
    "$1e": "not a number",
    "$1__0": "not a number",
    "$0x": "not a number",
    "$012": "cannot start with 0",
    "$9223372036854775808": "int64",
    "0 < a $< 1": "chained",
    "a > 0 & b $> 0": "chained",
    "m $and m": "write &",
    "m $or m": "write |",
    "$not m": "write ~",
    "a $// 2": "floor division",
    "a $% 2": "remainder",
    "a $^ 2": "write **",
    "t $& m": "only on bools",
    "$~a": "only on bools",
    "1 $| 2": "only on bools",
    "2$**63": "int64",
    "2**62 $+ 2**62": "int64",
    "$-(-2)**63": "int64",
    "1 $/ 0": "division by zero",
    "0 $** -1": "zero",
    "(-8) $** 0.5": "not a real number",
    "10.0 $** 400": "float64",
    "$[1, 2] * 2": "array(",
    "$sun(a)": 'did you mean "sum"',
    "np.$sqtr(nope)": 'did you mean "sqrt"',
    "a.$shpae": 'did you mean "shape"',
    "a.$reshap(2)": 'did you mean "reshape"',
    "a.astype($flaot32)": 'did you mean "float32"',
    "a.astype($'flaot32')": 'did you mean "float32"',
    "a + $zz": "not bound",
    "np.$a": "no constant",
    "$sum + 1": "is a function",
    "a.$sum": "needs parentheses",
    "a.$T()": "no parentheses",
    "a.$values": "no attribute",
    "sum(a, $axsi=1)": 'did you mean "axis"',
    "sum(a, 1, $axis=1)": "twice",
    "sum(a, 1, $True)": "at most 2",
    "sum(axis=1, $a)": "cannot follow",
    "sum(a, axis=$1.5)": "expected an integer",
    "sum(a, keepdims=$b)": "True or False",
    "var(a, ddof=$-1)": "negative",
    "norm(a, $1)": "axis=",
    "$maximum(a)": 'needs "x2"',
    "matmul(a, b.T, precision=$'low')": "tf32",
    "concatenate($a, b)": "list or tuple",
    "$topk(a, 1) + 1": ".values",
    "a + $None": "None",
    "[[1], $[2, 3]]": "one shape",
    "a[::$0]": "step",
    "a[$0.5]": "expected an integer",
    "a[..., $...]": "one ellipsis",
    "a[:, $m]": "mask",
    "a[i, $i]": "only one",
}

WRONG_OPERANDS = {
    "a $+ b.T": "float32[4, 3]",
    "a $@ b": "float32[3, 4]",
    "1 + $sum(a, axis=2)": "axis",
    "sum(a, 2$**32)": "axis",
    "a.$reshape(5, -1)": "float32[3, 4]",
    "transpose(a, $())": "every axis",
    "v.$mT": "two axes",
    "a[$3]": "out of range",
    "a.shape[$2]": "out of range",
    "v[0, $0]": "too many indices",
    "$topk(a, 5)": "5",
    "q $+ 300": "300",
}


@pytest.fixture
def offline(dead_address, tmp_path):
    return CommandLine(dead_address, tmp_path)


def assert_points(complaint, text, column):
    message, shown, caret = complaint.splitlines()
    assert message.startswith(f"telemat: column {column}: ")
    assert caret.lstrip() == "^"
    assert shown.isascii() and shown.isprintable() and len(shown) < 100
    if text.isascii() and text.isprintable():
        assert shown[len(caret) - 1 :].startswith(text[column - 1 : column + 9])


@pytest.mark.parametrize("marked", WRONG_TEXT | WRONG_OPERANDS)
def test_the_caret_is_under_the_fault(offline, marked):
    text = marked.replace("$", "")
    code = 2 if marked in WRONG_TEXT else 1
    offline.save(**OPERANDS)
    bindings = [f"{name}={name}.npy" for name in OPERANDS]
    complaint = offline.complaint("eval", text, *bindings, code=code)
    assert_points(complaint, text, marked.index("$") + 1)
    assert (WRONG_TEXT | WRONG_OPERANDS)[marked] in complaint.splitlines()[0]


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("(", ")"), ("-", ""), ("~", ""), ("abs(", ")"), ("2**", ""), ("[", "]"), ("a[", "]")],
)
def test_nesting_is_limited(offline, opening, closing):
    text = opening * 10_000 + "1" + closing * 10_000
    complaint = offline.complaint("eval", text, code=2)
    assert_points(complaint, text, 201 * len(opening) + 1)
    assert "nested more than 200 deep" in complaint


def test_a_long_expression_is_shown_in_part(offline):
    text = "1 + " * 3000 + "oops" + " + 1" * 3000
    assert_points(offline.complaint("eval", text, code=2), text, 12_001)


def test_control_characters_stay_text(offline):
    complaint = offline.complaint("eval", "1 +\n\t\x1b[2J\x9b", code=2)
    assert complaint.splitlines()[1:] == [r"  1 +  \x1b[2J\xc2\x9b", "       ^"]
    assert "\x1b" not in complaint + offline.complaint("eval", "1", "\x1b=x", code=2)


def test_names_are_checked_before_operands_are_read(offline):
    complaint = offline.complaint("eval", "x + weigths", "x=@x", "weights=missing.npy", code=2)
    assert 'did you mean "weights"' in complaint


def test_an_unreadable_file(offline):
    complaint = offline.complaint("eval", "1 + x", "x=missing.npy")
    assert complaint == 'telemat: cannot read "missing.npy": No such file or directory\n'


def test_an_operand_bound_twice(offline):
    complaint = offline.complaint("eval", "1 + x", "x=a.npy", "x=b.npy", code=2)
    assert_points(complaint, "1 + x", 5)
    assert "bound twice" in complaint


@pytest.mark.parametrize(
    "words", [[], ["x", "x.npy"], ["x", "x="], ["1", "2x=a"], ["1", "np=a"], ["--explian", "1"]]
)
def test_wrong_usage(offline, words):
    offline.complaint("eval", *words, code=2)
