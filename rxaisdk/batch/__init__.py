"""Many prompts through one route: a chat for each, and a table of what came back."""

from .files.prompts import load_prompts
from .files.results import load_results
from .result import BatchResult
from .run import Batch, run_batch
from .table import to_dataframe

__all__ = ["Batch", "BatchResult", "load_prompts", "load_results", "run_batch", "to_dataframe"]
