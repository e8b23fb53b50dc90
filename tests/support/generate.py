"""Seeded random turns that the reference accepts, and mutations that it may not."""

import copy
import json

WORDS = ["a", " b", "é", "😀", "\n", '"', "\\", "\u2028", "", "<b>"]


def json_value(random, depth=2):
    kind = random.randrange(8 if depth else 6)
    if kind == 6:
        return [json_value(random, depth - 1) for _ in range(random.randrange(3))]
    if kind == 7:
        return json_object(random, depth - 1)
    return [None, True, False, random.randint(-9, 99), 1.5, random.choice(WORDS)][kind]


def json_object(random, depth=2):
    return {key: json_value(random, depth) for key in random.sample("abcd", random.randrange(4))}


class _Turn:
    def __init__(self, random):
        self.random = random
        self.calls = 0

    def chunk(self, type, required=(), **optional):
        chosen = {key: item for key, item in optional.items() if self.random.random() < 0.4}
        unknown = {"unknownKey": 1} if self.random.random() < 0.1 else {}
        return {"type": type, **dict(required), **chosen, **unknown}

    def provider(self):
        return {"providerMetadata": {"acme": json_object(self.random)}}

    def flag(self):
        return self.random.random() < 0.5

    def text(self, kind, id):
        yield self.chunk(f"{kind}-start", {"id": id}, **self.provider())
        for _ in range(self.random.randrange(4)):
            piece = {"id": id, "delta": self.random.choice(WORDS)}
            yield self.chunk(f"{kind}-delta", piece, **self.provider())
        page = {"sourceType": "url", "url": "https://example.com/"}
        paper = {"sourceType": "document", "mediaType": "a/b", "title": "T", "filename": "f"}
        source = {"type": "source", "id": "s", **self.random.choice([page, paper])}
        citations = [{"source": source, "startIndex": 0, "endIndex": 1, "citedText": "a"}]
        cited = {"citations": citations} if kind == "text" else {}
        yield self.chunk(f"{kind}-end", {"id": id}, **cited, **self.provider())

    def tool(self, id):
        random = self.random
        call = {
            "toolCallId": id,
            **{"c0": {}, "c1": {"dynamic": True}, "c2": {"dynamic": False}}[id],
        }
        named = call | {"toolName": random.choice(["get", "get-more"])}
        value, is_text = json_value(random), random.random() < 0.2

        def common():
            return {
                "providerExecuted": self.flag(),
                "toolMetadata": json_object(random),
            } | self.provider()

        streamed = self.flag()
        if streamed:
            encoding = {"inputEncoding": "text"} if is_text else {}
            yield self.chunk("tool-input-start", named | encoding, title="Start", **common())
            spelled = json.dumps(value if value is not None else {})
            for at in range(0, len(spelled), 4):
                piece = {"toolCallId": id, "inputTextDelta": spelled[at : at + 4]}
                yield self.chunk("tool-input-delta", piece)
        if random.random() < 0.15:
            failed = named | {"input": value, "errorText": "bad"}
            yield self.chunk("tool-input-error", failed, title="Bad", **common())
            return
        if not streamed or random.random() < 0.8:
            yield self.chunk(
                "tool-input-available", named | {"input": value}, title="T", **common()
            )
        if self.flag():
            self.calls += 1
            approval = {"approvalId": f"p{self.calls}"}
            yield self.chunk(
                "tool-approval-request",
                approval | {"toolCallId": id},
                approvalDescriptor=json_value(random),
                inputSchemaInput=json_value(random),
                reason="why",
                isAutomatic=self.flag(),
                signature="sig",
            )
            if self.flag():
                return
            approved = self.flag()
            answer = approval | {"approved": approved}
            extras = {"reason": "so", "providerExecuted": self.flag(), **self.provider()}
            yield self.chunk("tool-approval-response", answer, **extras)
            if not approved:
                yield self.chunk("tool-output-denied", {"toolCallId": id})
                return
        for _ in range(random.randrange(3)):
            result = call | {"output": json_value(random)}
            yield self.chunk("tool-output-available", result, preliminary=self.flag(), **common())
        if random.random() < 0.2:
            yield self.chunk("tool-output-error", call | {"errorText": "failed"}, **common())

    def single(self):
        random, provider = self.random, self.provider()
        file = {"url": "https://example.com/a", "mediaType": "a/b"}
        steering = [
            {"type": "text", "text": "Go"},
            {"type": "file", "providerReference": {"a": "b"}} | file,
        ]
        paper = {"sourceId": "s", "mediaType": "a/b", "title": "T"}
        data = {"data": json_value(random)}
        yield random.choice(
            [
                self.chunk("source-url", {"sourceId": "s", "url": "u"}, title="T", **provider),
                self.chunk("source-document", paper, filename="f", **provider),
                self.chunk("file", file, filename="f", **provider),
                self.chunk("reasoning-file", file, filename="f", **provider),
                self.chunk("custom", {"kind": "a.b"}, **provider),
                self.chunk("steering-message", {"id": "s", "parts": steering}),
                self.chunk("message-metadata", {"messageMetadata": json_object(random)}),
                self.chunk("data-a", data, id=random.choice("xy"), transient=self.flag()),
                self.chunk("data-b-c", data | {"id": "x"}, transient=self.flag()),
            ]
        )

    def body(self):
        random = self.random
        strands = [self.text(kind, id) for kind in ("text", "reasoning") for id in "01"]
        strands += [self.tool(id) for id in ("c0", "c1", "c2")] + [self.single() for _ in range(4)]
        strands = random.sample(strands, random.randrange(6))
        while strands:
            strand = random.choice(strands)
            if (chunk := next(strand, None)) is None:
                strands.remove(strand)
            else:
                yield chunk

    def chunks(self):
        random = self.random
        yield self.chunk("start", {"messageId": "m"}, messageMetadata=json_object(random))
        for _ in range(random.randrange(4)):
            if random.random() < 0.9:
                yield self.chunk("start-step")
            if random.random() < 0.15:
                yield from list(self.body())[: random.randrange(8)]
                yield self.chunk("reset-step")
            yield from self.body()
            acknowledged = {"type": "tool-result", "toolCallId": "c0", "toolName": "get"}
            running = [acknowledged | {"output": {"type": "text", "value": "running"}}]
            late = random.choice([[], ["c1"]])
            yield self.chunk("finish-step", runningToolResults=running, lateToolCallIds=late)
        yield self.chunk("finish", finishReason="stop", messageMetadata=json_object(random))


def valid_turn(random):
    return list(_Turn(random).chunks())


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def mutated(random, chunks):
    """`chunks` with one change: to the order, to a field, or to the JSON text."""
    chunks = copy.deepcopy(chunks)
    index, kind = random.randrange(len(chunks)), random.randrange(12)
    holder, key = random.choice(list(_places(chunks[index])))
    spelled = json.dumps(chunks[index])
    if kind == 0:
        del chunks[index]
    elif kind == 1:
        chunks.insert(random.randrange(len(chunks)), chunks.pop(index))
    elif kind == 2:
        chunks.insert(random.randrange(len(chunks)), chunks[index])
    elif kind in (3, 4):
        del holder[key]
    elif kind == 5:
        holder[key] = None
    elif kind in (6, 7):
        holder[key] = random.choice([1, -1, "x", True, [], {}, [1], {"a": 1}, float("nan")])
    elif kind == 8:
        chunks[index][random.choice(["__proto__", "error", "id", "title", "dynamic"])] = json_value(
            random
        )
    elif kind == 9:
        chunks[index] = f"data: {spelled[: random.randrange(len(spelled))]}\n\n".encode()
    elif kind == 10:
        chunks[index] = random.choice(
            [f"data: {spelled}\n", f"{spelled}\n\n", f"data:{spelled}\r\r"]
        ).encode()
    else:
        chunks.insert(
            index, {"type": random.choice(["error", "abort", "reset-step"]), "errorText": "x"}
        )
    return chunks
