"""`load_results`: the file of `rxaisdk batch --out`, as the results that were written to it."""

import os

from ..._util.jsonl import numbered_lines
from ...protocol import ChatValueError
from ..result import BatchResult
from .result_lines import LONGEST_LINE, is_torn, read_line, result_of


def load_results(path: str | os.PathLike[str]) -> list[BatchResult]:
    """The results in a file of `rxaisdk batch --out`: one for each prompt, in their order.

    The batch may still be running, or may have been killed. A line that is not a result raises a
    `ChatValueError` with the line's number.
    """
    results: dict[int, BatchResult] = {}
    with open(path, "rb") as file:
        for number, data in numbered_lines(file, LONGEST_LINE):
            if not data.strip() or is_torn(data):
                continue
            try:
                result = result_of(read_line(data))
                earlier = results.get(result.index)
                if earlier and not earlier.error:
                    raise ValueError(f"is a second result for index {result.index}")
            except ValueError as error:
                raise ChatValueError(f"{os.fspath(path)}: line {number} {error}") from None
            results[result.index] = result
    return [results[index] for index in sorted(results)]
