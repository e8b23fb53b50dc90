"""A route's own token counts, from the metadata of its responses."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

# Keys are compared in lowercase and without underscores.
_COUNTS = {
    "input_tokens": ("inputtokens", "prompttokens", "prompttokencount"),
    "output_tokens": ("outputtokens", "completiontokens", "candidatestokencount"),
    "total_tokens": ("totaltokens", "totaltokencount"),
}
# Where there are both, `totalUsage` covers the whole response and `usage` only its last step.
_HOLDERS = "totalusage", "usage", "tokenusage", "usagemetadata", "tokens"


def total_usage(metadata: Iterable[Any]) -> dict[str, int] | None:
    """The sum of the counts in each response's metadata, or None if there are none."""
    total: Counter[str] = Counter()
    for each in metadata:
        total.update(_usage_in(each))
    return dict(total) or None


def _usage_in(metadata: Any) -> dict[str, int]:
    if not isinstance(metadata, Mapping):
        return {}
    items = {key.replace("_", "").lower(): item for key, item in metadata.items()}
    for holder in _HOLDERS:
        if usage := _usage_in(items.get(holder)):
            return usage
    usage = {
        name: count
        for name, keys in _COUNTS.items()
        for key in keys
        if (count := _count(items.get(key))) is not None
    }
    if usage.keys() == {"input_tokens", "output_tokens"}:
        usage["total_tokens"] = sum(usage.values())
    # Frameworks put their metadata under a key of their own, such as `custom`.
    others = (_usage_in(item) for key, item in items.items() if key not in _HOLDERS)
    return usage or next(filter(None, others), {})


def _count(item: Any) -> int | None:
    count: Any = item.get("total") if isinstance(item, Mapping) else item
    return int(count) if type(count) in (int, float) and count >= 0 else None
