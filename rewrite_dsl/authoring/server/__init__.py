"""The language server. Only `protocol` needs the extra `lsp`."""
