"""The examples in the documents."""

import re


def python_examples(page):
    """All its Python blocks, as one program."""
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    assert blocks, f"{page} has no Python example"
    return "\n".join(blocks)
