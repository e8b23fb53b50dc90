"""The media type of an attachment."""


def guess_media_type(filename: str) -> str:
    import mimetypes

    guessed, compression = mimetypes.guess_type(filename)
    return (None if compression else guessed) or "application/octet-stream"
