"""Results on a terminal, which are aligned, and abridged as NumPy does it."""

import math
import re

import numpy as np
import pytest
from locations import COMMAND, clean_environment
from matrix_files import ON_ONE_SERVER
from terminal import shown_on_a_terminal

pytestmark = ON_ONE_SERVER


@pytest.fixture
def shown(telemat):
    environment = clean_environment({"TELEMAT_SERVER": telemat.address})
    return lambda *arguments: shown_on_a_terminal([COMMAND, *arguments], environment)


def sent_bytes(client):
    return sum(tenant.downloaded_bytes for tenant in client.status().tenants)


def rows_of(text):
    """The words of each line that holds numbers or an ellipsis."""
    rows = [re.sub(r"[][]", " ", line).split() for line in text.splitlines()]
    return [row for row in rows if row and all(re.fullmatch(r"-?\d+|\.\.\.", word) for word in row)]


@pytest.mark.parametrize("shape", [(40, 25), (1001,), (200, 6), (7, 143), (8, 2, 70)], ids=str)
def test_just_the_elements_that_numpy_shows_are_fetched_and_shown(shown, client, shape):
    array = np.arange(-5, math.prod(shape) - 5).reshape(shape)
    client.put("a", array)
    before = sent_bytes(client)
    rows = rows_of(shown("get", "a"))
    assert rows == rows_of(np.array2string(array, max_line_width=200))
    assert sent_bytes(client) - before == 8 * sum(word != "..." for row in rows for word in row)


def test_columns_are_aligned(shown, client):
    client.put("a", np.int32([[1, -200, 3], [4000, 5, 60]]))
    first, second = (
        [word.end() for word in re.finditer(r"\S+", line)]
        for line in shown("get", "a").splitlines()
    )
    assert len(first) == 3
    assert first == second


def test_a_result_too_large_to_build_can_be_glanced_at(shown):
    terabytes = "broadcast_to(arange(1000000), (1000000, 1000000))"
    row = ["0", "1", "2", "...", "999997", "999998", "999999"]
    assert rows_of(shown("eval", terabytes)) == [row] * 3 + [["..."]] + [row] * 3


def test_a_pipe_or_a_format_gets_every_element(shown, telemat, client):
    array = np.arange(1200).reshape(40, 30)
    client.put("a", array)
    rows = array.astype(str).tolist()
    assert telemat.lines("get", "a") == [" ".join(row) for row in rows]
    assert shown("get", "a", "--format", "csv").splitlines() == [",".join(row) for row in rows]
