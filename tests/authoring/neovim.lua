-- Edits my.rules through Neovim's own client, and writes what it saw to seen.json.
local seen = {}

local function session()
  vim.cmd("edit my.rules")
  local id = vim.lsp.start_client({ cmd = { vim.env.PYTHON, "-m", "rewrite_dsl", "lsp" } })
  vim.lsp.buf_attach_client(0, id)

  local function messages(count)
    vim.wait(60000, function() return #vim.diagnostic.get(0) == count end)
    return vim.tbl_map(function(found) return found.message end, vim.diagnostic.get(0))
  end
  local function ask(method, params)
    params.textDocument = vim.lsp.util.make_text_document_params()
    local reply = vim.lsp.buf_request_sync(0, method, params, 120000)[id]
    assert(not reply.error, vim.inspect(reply.error))
    return reply.result
  end
  local function at(line, word, shift)
    local text = vim.api.nvim_buf_get_lines(0, line, line + 1, true)[1]
    local _, column = vim.str_utfindex(text, text:find(word, 1, true) - 1 + (shift or 0))
    return { line = line, character = column }
  end

  seen.errors = messages(1)
  local place = at(3, "Tnah")
  local range = { start = place, ["end"] = place }
  local actions = ask("textDocument/codeAction", { range = range, context = { diagnostics = {} } })
  vim.lsp.util.apply_workspace_edit(actions[1].edit, "utf-16")
  seen.repaired = messages(0)
  seen.hover = ask("textDocument/hover", { position = at(3, "Tanh") }).contents.value
  seen.definition = ask("textDocument/definition", { position = at(3, "negated") })
  local offered = ask("textDocument/completion", { position = at(3, "Tanh", 2) })
  seen.offered = vim.tbl_map(function(item) return item.label end, offered)
  seen.outline = ask("textDocument/documentSymbol", {})[1].name
  seen.verdicts = {}
  for _, lens in ipairs(ask("textDocument/codeLens", {})) do
    table.insert(seen.verdicts, ask("workspace/executeCommand", lens.command))
  end
  seen.shown = messages(1)
  local edits = ask("textDocument/formatting", { options = { tabSize = 2, insertSpaces = true } })
  vim.lsp.util.apply_text_edits(edits, vim.api.nvim_get_current_buf(), "utf-16")
  vim.cmd("write")
end

local is_done, fault = pcall(session)
seen.fault = not is_done and tostring(fault) or ""
vim.fn.writefile({ vim.fn.json_encode(seen) }, "seen.json")
vim.cmd("qall!")
