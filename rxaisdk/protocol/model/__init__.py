"""Events, parts, messages, snapshots, errors and limits, and their JSON form."""
