"""Many prompts through one route: a chat for each, and a table of what came back."""

from .result import BatchResult
from .run import run_batch
from .table import to_dataframe

__all__ = ["BatchResult", "run_batch", "to_dataframe"]
