"""What goes over a connection or into a file: SSE, chunks, the HTTP head, other formats."""
