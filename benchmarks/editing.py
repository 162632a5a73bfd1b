"""How long the language server takes to answer an edit, beside loading the file anew.

    python benchmarks/editing.py [FILE]

It types a clause into a rule, a character at a time, and then does the same to a declaration that
rules share. Without FILE, the longest built-in file is edited.
"""

from __future__ import annotations

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

from rewrite_dsl.language.rule_files import builtin_sets, rule_files
from rewrite_dsl.loading.ruleset import parse_rules


class Client:
    def __init__(self) -> None:
        command = [sys.executable, "-m", "rewrite_dsl", "lsp"]
        self.server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, method: str, params: object, **more: object) -> float:
        """The seconds until the server's next message."""
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        start = time.perf_counter()
        self.server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.server.stdin.flush()
        header = b"".join(iter(self.server.stdout.readline, b"\r\n"))
        self.server.stdout.read(int(re.search(rb"Length: (\d+)", header)[1]))
        return time.perf_counter() - start


def main() -> None:
    files = [file for name in builtin_sets() for file in rule_files(name)]
    path = Path(sys.argv[1]) if sys.argv[1:] else max(files, key=lambda file: file.stat().st_size)
    text, uri, client = path.read_text("utf-8"), path.absolute().as_uri(), Client()
    client.ask("initialize", {"capabilities": {}}, id=1)
    opened = {"uri": uri, "languageId": "rules", "version": 0, "text": text}
    client.ask("textDocument/didOpen", {"textDocument": opened})
    parse_rules(text)
    start = time.perf_counter()
    parse_rules(text)
    anew = time.perf_counter() - start
    print(f"{path.name}, {text.count(chr(10))} lines: loading it anew takes {anew * 1000:.0f} ms")
    edits = {
        "in a rule": (text.rindex("  rewrite "), "  where rank(x) > 1 and opset() > 9\n"),
        "in a shared declaration": (len(text), "\ndef doubled(n) = n + n if n > 0 else 0\n"),
    }
    for name, (at, typed) in edits.items():
        times = []
        for count in range(1, len(typed) + 1):
            change = {"text": text[:at] + typed[:count] + text[at:]}
            params = {"textDocument": {"uri": uri, "version": count}, "contentChanges": [change]}
            times.append(client.ask("textDocument/didChange", params))
        usual, worst = statistics.median(times), max(times)
        print(
            f"An edit {name}: {usual * 1000:.0f} ms ({usual / anew:.2f} of that),"
            f" at most {worst * 1000:.0f} ms"
        )
    client.server.kill()


if __name__ == "__main__":
    main()
