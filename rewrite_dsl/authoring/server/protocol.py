"""The Language Server Protocol: its requests, and the conversion of its positions to ours."""

from __future__ import annotations

import asyncio
import re
import tempfile
from pathlib import Path
from typing import Any

from lsprotocol import types as lsp
from pygls import uris
from pygls.lsp.server import LanguageServer

from rewrite_dsl._version import __version__
from rewrite_dsl.authoring.server import names
from rewrite_dsl.authoring.server.document import Document
from rewrite_dsl.diagnostics import Diagnostic, Position
from rewrite_dsl.errors import RewriteError
from rewrite_dsl.language import syntax
from rewrite_dsl.language.formatter import format_source
from rewrite_dsl.language.loader import imported_path
from rewrite_dsl.loading.ruleset import HostFunctions
from rewrite_dsl.proof.proving import prove
from rewrite_dsl.verification.pool import stopped_on_leaving, verify

_CHECKS: dict[str, Any] = {"rewrite-dsl.verify": verify, "rewrite-dsl.prove": prove}
_SUGGESTED = re.compile(r"did you mean `([^`]+)`\?")
_ITEMS, _SYMBOLS = lsp.CompletionItemKind, lsp.SymbolKind
_ITEM_KINDS = {
    "attribute": _ITEMS.Property,
    "family": _ITEMS.Enum,
    "keyword": _ITEMS.Keyword,
    "operator": _ITEMS.Class,
    "setting": _ITEMS.Constant,
    "type": _ITEMS.TypeParameter,
    "variable": _ITEMS.Variable,
}
_SYMBOL_KINDS = {
    "rule": _SYMBOLS.Class,
    "family": _SYMBOLS.Enum,
    "target": _SYMBOLS.Module,
    "setting": _SYMBOLS.Constant,
}


class Server(LanguageServer):
    def __init__(self, functions: HostFunctions | None) -> None:
        # pygls would apply a partial edit by lines that also end at a form feed or U+2028.
        super().__init__("rewrite-dsl", __version__, lsp.TextDocumentSyncKind.Full)
        self._functions = functions
        self._documents: dict[str, Document] = {}
        self._unsaved: dict[Path, str] = {}
        self._verdicts: dict[str, list[Diagnostic]] = {}  # they hold until the next edit
        self._reports = tempfile.TemporaryDirectory(prefix="rewrite-dsl-")

    def document(self, params: Any) -> Document:
        uri = params.text_document.uri
        return self._documents.get(uri) or self.changed(uri)

    def changed(self, uri: str) -> Document:
        path = Path(found) if uri.startswith("file:") and (found := uris.to_fs_path(uri)) else None
        text = self.workspace.get_text_document(uri).source
        if uri not in self._documents:
            self._documents[uri] = Document(path, self._functions, self._unsaved)
        if path:
            self._unsaved[path] = text
        self._verdicts.pop(uri, None)
        self._documents[uri].update(text)
        self._publish(uri)
        return self._documents[uri]

    def saved(self) -> None:
        """Checks every open file again, since any may import the one that was saved."""
        for uri, document in self._documents.items():
            document.update(document.source.text)
            self._publish(uri)

    def closed(self, uri: str) -> None:
        if (document := self._documents.pop(uri, None)) and document.path:
            self._unsaved.pop(document.path, None)
        self.text_document_publish_diagnostics(lsp.PublishDiagnosticsParams(uri, []))

    def _publish(self, uri: str) -> None:
        found = [*self._documents[uri].diagnostics, *self._verdicts.get(uri, ())]
        version = self.workspace.get_text_document(uri).version
        params = lsp.PublishDiagnosticsParams(uri, [*map(self.diagnostic, found)], version)
        self.text_document_publish_diagnostics(params)

    def diagnostic(self, fault: Diagnostic) -> lsp.Diagnostic:
        severity = lsp.DiagnosticSeverity[fault.severity.capitalize()]
        return lsp.Diagnostic(
            self.span(fault.position), fault.message, severity, source="rewrite-dsl"
        )

    def place(self, document: Document, at: lsp.Position) -> Position:
        lines = document.source.lines
        found = self.workspace.position_codec.position_from_client_units(lines, at)
        return Position(document.source, found.line + 1, found.character + 1)

    def span(self, at: Position) -> lsp.Range:
        """The range of the word that begins at a place, or else of one character."""
        row, column = min(max(at.line, 1), len(at.source.lines)) - 1, max(at.column - 1, 0)
        line = at.source.lines[row]
        word = re.match(r'"[^"]*"|[\w.]+|.?', line[column:])
        ends = (line[:column], line[: column + len(word[0] if word else "")])
        return lsp.Range(
            *(lsp.Position(row, self.workspace.position_codec.client_num_units(e)) for e in ends)
        )

    async def check(self, command: str, uri: str, name: str) -> str:
        """Verifies or proves one rule. The verdict stays on its name, and a refutation opens."""
        document = self._documents.get(uri) or self.changed(uri)
        source = document.source
        try:
            with stopped_on_leaving():  # `exit` cancels the wait, but cannot end the thread
                verdicts = await asyncio.to_thread(
                    lambda: _CHECKS[command](document.rules_called(name))
                )
        except RewriteError as error:
            self.window_show_message(lsp.ShowMessageParams(lsp.MessageType.Error, str(error)))
            return str(error)
        bad = [verdict for verdict in verdicts if verdict.status not in ("passed", "proved")]
        report = "\n".join(map(str, bad or verdicts)) or f"there is no rule `{name}`"
        is_refuted = any(verdict.status == "refuted" for verdict in bad)
        severity = "error" if is_refuted else "warning" if bad else "information"
        kind = lsp.MessageType["Info" if severity == "information" else severity.capitalize()]
        self.window_show_message(lsp.ShowMessageParams(kind, report.partition("\n")[0]))
        places = (e.position for e in names.declared(source) if (e.kind, e.name) == ("rule", name))
        is_unedited = uri in self._documents and document.source.text == source.text
        if is_unedited and (place := next(places, None)):
            others = [old for old in self._verdicts.get(uri, ()) if old.position != place]
            self._verdicts[uri] = [*others, Diagnostic(place, report, severity)]
            self._publish(uri)
        window = self.client_capabilities.window
        if is_refuted and window and window.show_document and window.show_document.support:
            path = Path(self._reports.name) / f"{name}.txt"
            path.write_text(report + "\n", "utf-8")
            self.window_show_document(lsp.ShowDocumentParams(path.as_uri(), take_focus=False))
        return report


def _markdown(entry: names.Entry) -> lsp.MarkupContent:
    code = f"```rules\n{entry.signature}\n```" if entry.signature else ""
    return lsp.MarkupContent(lsp.MarkupKind.Markdown, f"{code}\n\n{entry.text}".strip())


def _hover(ls: Server, params: lsp.HoverParams) -> lsp.Hover | None:
    document = ls.document(params)
    entry = names.named_at(document, ls.place(document, params.position))
    return lsp.Hover(_markdown(entry)) if entry and entry.signature else None


def _completion(ls: Server, params: lsp.CompletionParams) -> list[lsp.CompletionItem]:
    document = ls.document(params)
    at = ls.place(document, params.position)
    word = names.word_at(at)
    start = (
        ls.span(Position(at.source, at.line, word.start() + 1)).start if word else params.position
    )
    # The whole of a dotted name is replaced, though an editor's words end at the dots.
    typed = lsp.Range(start, params.position)
    return [
        lsp.CompletionItem(
            entry.name,
            kind=_ITEM_KINDS.get(entry.kind, _ITEMS.Function),
            detail=entry.signature or None,
            documentation=entry.text or None,
            sort_text=f"{rank:04}",
            text_edit=lsp.TextEdit(typed, entry.name + "=" * (entry.kind == "attribute")),
        )
        for rank, entry in enumerate(names.offered_at(document, at))
    ]


def _resolve(_: Server, item: lsp.CompletionItem) -> lsp.CompletionItem:
    if item.kind == _ITEM_KINDS["operator"]:
        entry = names.described(names.Entry(item.label, "operator"))
        item.detail, item.documentation = entry.signature, entry.text
    return item


def _definition(ls: Server, params: lsp.DefinitionParams) -> lsp.Location | None:
    document = ls.document(params)
    at = ls.place(document, params.position)
    for item in document.file.declarations:
        if isinstance(item, syntax.Import) and item.position.line == at.line:
            path, top = imported_path(item), lsp.Position(0, 0)
            return (
                lsp.Location(path.absolute().as_uri(), lsp.Range(top, top))
                if path.is_file()
                else None
            )
    entry = names.named_at(document, at)
    if entry is None or entry.position is None:
        return None
    source = entry.position.source
    is_here = source is document.source or source.path is None
    uri = (
        params.text_document.uri if is_here or not source.path else source.path.absolute().as_uri()
    )
    return lsp.Location(uri, ls.span(entry.position))


def _outline(ls: Server, params: lsp.DocumentSymbolParams) -> list[lsp.DocumentSymbol]:
    source = ls.document(params).source
    entries = [(entry, entry.position) for entry in names.declared(source) if entry.position]
    ends = [at.line - 1 for _, at in entries[1:]] + [len(source.lines)]
    return [
        lsp.DocumentSymbol(
            entry.name,
            _SYMBOL_KINDS.get(entry.kind, _SYMBOLS.Function),
            lsp.Range(lsp.Position(at.line - 1, 0), lsp.Position(max(end, at.line), 0)),
            ls.span(at),
            entry.kind,
        )
        for (entry, at), end in zip(entries, ends, strict=False)
    ]


def _formatting(ls: Server, params: lsp.DocumentFormattingParams) -> list[lsp.TextEdit] | None:
    source = ls.document(params).source
    try:
        text = format_source(source)
    except RewriteError:
        return None  # its diagnostics say why
    whole = lsp.Range(lsp.Position(0, 0), lsp.Position(len(source.lines), 0))
    return [] if text == source.text else [lsp.TextEdit(whole, text)]


def _actions(ls: Server, params: lsp.CodeActionParams) -> list[lsp.CodeAction]:
    """The quick fixes. Some editors show no code lens, so the checks are offered here too."""
    document, uri = ls.document(params), params.text_document.uri
    rows = range(params.range.start.line, params.range.end.line + 1)
    actions = []
    for fault in document.diagnostics:
        shown = ls.diagnostic(fault)
        if (found := _SUGGESTED.search(fault.message)) and shown.range.start.line in rows:
            place, text = _repair(ls, fault, found[1])
            edit = lsp.WorkspaceEdit({uri: [lsp.TextEdit(place, text)]})
            title, kind = f"Change to {found[1]}", lsp.CodeActionKind.QuickFix
            actions.append(lsp.CodeAction(title, kind, [shown], True, edit=edit))
    lenses = (lens.command for lens in _lenses(ls, params) if lens.range.start.line in rows)
    return actions + [lsp.CodeAction(f"{c.title} this rule", command=c) for c in lenses if c]


def _repair(ls: Server, fault: Diagnostic, word: str) -> tuple[lsp.Range, str]:
    """The misspelt word is the one that the message quotes, at or after its place."""
    at = fault.position
    line = at.source.lines[at.line - 1]
    for quoted in reversed(re.findall(r"`([^`]+)`", fault.message)[:-1]):
        if (column := line.find(quoted, at.column - 1)) >= 0:
            is_path = line[column - 1 : column] == '"'
            span = ls.span(Position(at.source, at.line, column + 1 - is_path))
            return span, f'"{word}"' if is_path else word
    return ls.span(at), word


def _lenses(ls: Server, params: Any) -> list[lsp.CodeLens]:
    return [
        lsp.CodeLens(
            ls.span(entry.position),
            lsp.Command(
                command.rpartition(".")[2].capitalize(),
                command,
                None,
                [params.text_document.uri, entry.name],
            ),
        )
        for entry in names.declared(ls.document(params).source)
        if entry.kind == "rule" and entry.position
        for command in _CHECKS
    ]


def serve(functions: HostFunctions | None) -> None:
    server = Server(functions)
    handlers: dict[str, Any] = {
        lsp.TEXT_DOCUMENT_DID_OPEN: lambda ls, params: ls.changed(params.text_document.uri),
        lsp.TEXT_DOCUMENT_DID_CHANGE: lambda ls, params: ls.changed(params.text_document.uri),
        lsp.TEXT_DOCUMENT_DID_SAVE: lambda ls, _: ls.saved(),
        lsp.TEXT_DOCUMENT_DID_CLOSE: lambda ls, params: ls.closed(params.text_document.uri),
        lsp.TEXT_DOCUMENT_HOVER: _hover,
        lsp.COMPLETION_ITEM_RESOLVE: lambda ls, item: _resolve(ls, item),
        lsp.TEXT_DOCUMENT_DEFINITION: _definition,
        lsp.TEXT_DOCUMENT_DOCUMENT_SYMBOL: _outline,
        lsp.TEXT_DOCUMENT_FORMATTING: _formatting,
        lsp.TEXT_DOCUMENT_CODE_ACTION: _actions,
        lsp.TEXT_DOCUMENT_CODE_LENS: _lenses,
    }
    for method, handler in handlers.items():
        server.feature(method)(handler)
    triggers = lsp.CompletionOptions(trigger_characters=[".", "("], resolve_provider=True)
    server.feature(lsp.TEXT_DOCUMENT_COMPLETION, triggers)(_completion)

    def register(command: str) -> None:
        async def run(uri: str, name: str) -> str:
            return await server.check(command, uri, name)

        server.command(command)(run)

    for command in _CHECKS:
        register(command)
    server.start_io()
