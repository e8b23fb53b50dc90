"""The media type of an attachment."""

import os

# These are common attachments that Python's own table lacks, or on which systems disagree. For
# example, Windows calls a .csv an Excel sheet.
_KNOWN = {
    ".avif": "image/avif",
    ".heic": "image/heic",
    ".heif": "image/heif",
    ".webp": "image/webp",
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".ogg": "audio/ogg",
    ".wav": "audio/wav",
    ".m4v": "video/mp4",
    ".mkv": "video/x-matroska",
    ".csv": "text/csv",
    ".js": "text/javascript",
    ".jsonl": "application/jsonl",
    ".markdown": "text/markdown",
    ".md": "text/markdown",
    ".rst": "text/x-rst",
    ".toml": "application/toml",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
    ".log": "text/plain",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".odp": "application/vnd.oasis.opendocument.presentation",
    ".ods": "application/vnd.oasis.opendocument.spreadsheet",
    ".odt": "application/vnd.oasis.opendocument.text",
    ".epub": "application/epub+zip",
    ".rtf": "application/rtf",
}


def guess_media_type(filename: str) -> str:
    import mimetypes

    suffix = os.path.splitext(filename)[1].lower()
    # Pass only the suffix, because `guess_type` would read a name with a colon as a URL.
    guessed, compression = mimetypes.guess_type(f"file{suffix}")
    return _KNOWN.get(suffix) or (None if compression else guessed) or "application/octet-stream"
