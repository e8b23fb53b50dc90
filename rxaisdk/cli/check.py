"""`rxaisdk check`"""

import asyncio
import re
from argparse import Namespace

from ..protocol.model.json_values import dumps
from ..testing import check_stream, check_transport
from .sources import connect, load
from .terminal import Terminal


def run(arguments: Namespace) -> int:
    if re.match(r"\w+://", arguments.source):
        transport = connect(arguments.source, arguments)
        messages = arguments.messages or arguments.message
        report = asyncio.run(check_transport(transport, messages, extra_body=arguments.body))
    else:
        report = check_stream(load(arguments))
    out = Terminal()
    if arguments.json:
        out.write(dumps(report.to_json()) + "\n")
        return 0 if report.ok else 1
    several = any(finding.response > 1 for finding in report.findings)
    for finding in report.findings:
        place = f" in response {finding.response}" * several
        place += f" at event {finding.event}" * (finding.event is not None)
        colour = "red" if finding.severity == "error" else "yellow"
        out.line_of((finding.severity + place, f"bold {colour}"), f": {finding.problem}")
        out.line_of((f"  fix: {finding.fix}", "dim"))
    verdict = ("accepts", "bold green") if report.ok else ("rejects", "bold red")
    out.line_of("useChat ", verdict, f" this stream: {report.summary()}.")
    return 0 if report.ok else 1
