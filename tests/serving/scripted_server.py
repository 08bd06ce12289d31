"""A server for the OpenAI protocols whose timing and faults are scripted. It needs only the standard library.

A request waits for one of `--slots`, and then takes `--ttft-ms` to its first token and `--tpot-ms` for each
further one. A word is a token, and the chat template adds `TEMPLATE_TOKENS`. GET /seen lists the requests so
far, and POST /reset forgets the prompts in the cache.
"""

import argparse
import asyncio
import json
import os
import selectors
import ssl
import time
from contextlib import suppress
from itertools import accumulate

TEMPLATE_TOKENS, IMAGE_WORDS = 7, 64


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--port", type=int, required=True)
    add("--ttft-ms", type=float, default=10)
    add("--tpot-ms", type=float, default=1)
    add("--slots", type=int, default=10**6)
    add("--start-s", type=float, default=0, help="/health gives 503 for this long")
    add("--tokens-per-chunk", type=int, default=1)
    add("--tokens-per-word", type=int, default=1)
    add("--stop-after", type=int, help="answers end after this many tokens, whatever was asked for")
    add("--refuse-every", type=int, help="every Nth request gets a 503 at once")
    add("--refuse-when-full", action="store_true", help="a request that would have to wait gets a 429")
    add("--cut-every", type=int, help="every Nth answer stops halfway")
    add("--cut-how", choices=["drop", "end", "error", "abort", "hang"], default="drop")
    add("--die-after", type=int, help="exit with status 1 at the request after this many")
    add("--stall-ms", type=float, default=0, help="each answer freezes after two tokens, and then catches up")
    add("--block-words", type=int, help="the cache holds prefixes in such blocks, and not whole prompts")
    add("--context", type=int, help="longer requests get a 400")
    add("--hide-context", action="store_true", help="/v1/models does not tell it")
    add("--models", nargs="+", default=["scripted"])
    add("--key", help="every request needs it, and a refusal repeats the wrong one")
    add("--certificate", help="a file with a key and a certificate, for HTTPS")
    add("--no-usage", action="store_true")
    add("--field", default="content", help="where a chat chunk has its text")
    add("--newline", choices=["lf", "crlf"], default="lf")
    return parser.parse_args()


class Server:
    def __init__(self, script):
        self.script = script
        self.slots = asyncio.Semaphore(script.slots)
        self.freed = 0.0  # when a slot last became free by the script, so that late wake-ups do not add up
        self.ready_at = time.monotonic() + script.start_s
        self.seen = []
        self.cache = set()
        self.end_of_event = b"\n\n" if script.newline == "lf" else b"\r\n\r\n"

    async def connection(self, reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            while not writer.is_closing():
                head = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
                headers = dict(line.lower().split(": ", 1) for line in head[1:] if line)
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                given = next((line[15:] for line in head if line.startswith("Authorization: ")), None)
                if self.script.key and given != f"Bearer {self.script.key}":
                    reply(writer, 401, {"error": {"message": f"it does not know {given}"}})
                else:
                    await self.route(head[0].split()[1], body, writer)
                if headers.get("connection") == "close":
                    break
        writer.close()

    async def route(self, path, body, writer):
        if path == "/health":
            reply(writer, 200 if time.monotonic() >= self.ready_at else 503, {})
        elif path == "/v1/models":
            context = None if self.script.hide_context else self.script.context
            models = [{"id": name, "max_model_len": context} for name in self.script.models]
            reply(writer, 200, {"object": "list", "data": models})
        elif path == "/metrics":
            reply(writer, 200, f"# TYPE s:requests_total counter\ns:requests_total {len(self.seen)}\n")
        elif path == "/seen":
            reply(writer, 200, self.seen)
        elif path == "/stats":
            reply(writer, 200, {"served": len(self.seen), "requests_per_s": 1e9})
        elif path == "/reset":
            self.cache.clear()
            print("reset", flush=True)
            reply(writer, 200, {})
        elif path in ("/v1/chat/completions", "/v1/completions"):
            await self.complete(body, writer)
        else:
            reply(writer, 404, {"error": {"message": f"no such path: {path}"}})

    async def complete(self, body, writer):
        script, arrived = self.script, time.monotonic()
        request = json.loads(body)
        seen = {"arrived": arrived, "body": request}
        self.seen.append(seen)
        number = len(self.seen)
        if script.die_after is not None and number > script.die_after:
            print("fatal: the script ends here", flush=True)
            os._exit(1)
        if script.refuse_every and number % script.refuse_every == 0:
            reply(writer, 503, {"error": {"message": "the script refuses this one"}})
        elif script.context and self.length(request) + request["max_tokens"] > script.context:
            reply(writer, 400, {"error": {"message": "the request exceeds the available context size"}})
        elif script.refuse_when_full and self.slots.locked():
            reply(writer, 429, {"error": {"message": "all slots are busy"}})
        else:
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
            writer.write(b"Transfer-Encoding: chunked\r\n\r\n")
            writer.write(self.chunk(request, ""))  # as real servers do, before any token
            is_cut = script.cut_every and number % script.cut_every == 0
            async with self.slots:
                await self.stream(request, writer, seen, max(arrived, self.freed), is_cut)

    async def stream(self, request, writer, seen, began, is_cut):
        script = self.script
        wanted = request.get("max_tokens") or request["max_completion_tokens"]
        tokens = min(wanted, script.stop_after or wanted)
        token, due = self.chunk(request, " word" * script.tokens_per_chunk), began
        for index in range(0, tokens // 2 if is_cut else tokens, script.tokens_per_chunk):
            last = 0 if not index else min(index + script.tokens_per_chunk, tokens) - 1
            due = began + (script.ttft_ms + last * script.tpot_ms) / 1e3
            due = max(due, began + script.stall_ms / 1e3) if index > 1 else due
            if (wait := due - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            if writer.is_closing():
                return
            seen["last"] = time.monotonic()
            seen.setdefault("first", seen["last"])
            writer.write(token)
        self.freed = due
        if is_cut and script.cut_how != "abort":
            await self.cut(writer)
            return
        reason = "abort" if is_cut else "length" if tokens == wanted else "stop"
        ending = self.chunk(request, "", reason)
        if request.get("stream_options", {}).get("include_usage") and not script.no_usage:
            ending += self.event(json.dumps({"choices": [], "usage": self.usage(request, tokens)}))
        writer.write(ending + self.event("[DONE]") + b"0\r\n\r\n")

    async def cut(self, writer):
        how = self.script.cut_how
        if how == "hang":
            await asyncio.sleep(3600)
        if how == "error":
            writer.write(self.event('{"error": {"message": "the engine failed"}}') + self.event("[DONE]"))
        if how == "drop":
            writer.close()
        else:
            writer.write(b"0\r\n\r\n")

    def length(self, request):
        words = len(text_of(request).split())
        return words * self.script.tokens_per_word + TEMPLATE_TOKENS * ("messages" in request)

    def usage(self, request, tokens):
        text, length = text_of(request), self.length(request)
        cached = length if text in self.cache else 0
        self.cache.add(text)
        if size := self.script.block_words:
            words = text.split()
            blocks = (tuple(words[end - size : end]) for end in range(size, len(words), size))
            prefixes = set(accumulate(blocks, lambda before, block: hash((before, block))))
            cached = len(prefixes & self.cache) * size * self.script.tokens_per_word
            self.cache |= prefixes
        return {
            "prompt_tokens": length,
            "completion_tokens": tokens,
            "total_tokens": length + tokens,
            "prompt_tokens_details": {"cached_tokens": cached},
        }

    def chunk(self, request, text, reason=None):
        if "messages" in request:
            delta = (
                {self.script.field: text} if text else {} if reason else {"role": "assistant", "content": ""}
            )
            kind, choice = "chat.completion.chunk", {"delta": delta}
        else:
            kind, choice = "text_completion", {"text": text}
        choices = [{"index": 0, **choice, "finish_reason": reason}]
        return self.event(json.dumps({"id": "1", "object": kind, "model": "scripted", "choices": choices}))

    def event(self, data):
        payload = b"data: " + data.encode() + self.end_of_event
        return b"%x\r\n%s\r\n" % (len(payload), payload)


def text_of(request):
    return request.get("prompt") or " ".join(words_of(one["content"]) for one in request["messages"])


def words_of(content):
    if isinstance(content, str):
        return content
    return " ".join(part.get("text") or "pixels " * IMAGE_WORDS for part in content)


def reply(writer, status, value):
    body = (value if isinstance(value, str) else json.dumps(value)).encode()
    head = f"HTTP/1.1 {status} Scripted\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    writer.write(head.encode() + b"\r\n\r\n" + body)


async def main(script):
    if tls := script.certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER):
        tls.load_cert_chain(script.certificate)
    server = await asyncio.start_server(
        Server(script).connection, "127.0.0.1", script.port, backlog=4096, ssl=tls
    )
    print(f"listening on {server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    # select() sleeps to the microsecond, where epoll rounds up to a millisecond.
    asyncio.SelectorEventLoop(selectors.SelectSelector()).run_until_complete(main(arguments()))
