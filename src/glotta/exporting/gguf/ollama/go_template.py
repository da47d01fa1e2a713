"""A table of a chat template's steps, as a template in Go's syntax.

Go's templates have no arithmetic and few functions for strings, hence the slicing.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable

from glotta.exporting.gguf.ollama.markup import TOOL_LIST, CallForm, Step, ToolMarkup

_CONVERSATION = """\
{{- $previous := "start" }}{{ $step := "" }}{{ $last := 0 }}{{ $question := -1 }}
{{- range $i, $_ := .Messages }}{{ $last = $i }}{{ if eq .Role "user" }}{{ $question = $i }}{{ end }}{{ end }}
{{- range $i, $_ := .Messages }}
{{- $kind := .Role }}{{ $latest := "" }}
{{- if and (eq .Role "system") $i }}{{ $kind = "aside" }}
{{- else if and (eq .Role "assistant") (eq $i $last) (not .ToolCalls) }}{{ $kind = "prefill" }}
{{- else if and (eq .Role "assistant") (gt $i $question) }}{{ $latest = "latest " }}{{ end }}
{{- if or .Content (not .ToolCalls) }}{{ $step = print $previous " > " $latest $kind }}
%(before_text)s
{{- %(text)s }}{{ $previous = $kind }}
{{- end }}%(calls)s
{{- end }}
{{- $step = print $previous " > prompt" }}
%(prompt)s"""
_CALLS = """
{{- range .ToolCalls }}{{ $step = print $previous " > " $latest "call" }}
%(before_call)s
{{- .Function.Name }}%(arguments)s{{ $previous = "call" }}
{{- end }}"""
_EACH_ARGUMENT = """{{ $first := true }}
{{- range $key, $value := .Function.Arguments }}{{ if not $first }}%(between)s{{ end }}{{ $first = false }}
{{- $key }}%(key_to_value)s
{{- if eq (printf "%%T" $value) "string" }}{{ $value }}{{ else }}{{ template "spaced" json $value }}{{ end }}
{{- end }}"""
_TRIMMED = r"""
{{- define "trimmed" }}{{ if . }}{{ $end := len (slice . 1) }}
{{- if eq (slice . 0 1) " " "\n" "\t" "\r" }}{{ template "trimmed" slice . 1 }}
{{- else if eq (slice . $end) " " "\n" "\t" "\r" }}{{ template "trimmed" slice . 0 $end }}
{{- else }}{{ . }}{{ end }}{{ end }}{{ end }}"""
# Go's JSON as Python writes it: with a space after each comma and colon, and no escapes for HTML.
_SPACED = r"""
{{- define "spaced" }}{{ $rest := . }}{{ $quoted := false }}
{{- range len . }}{{ if $rest }}{{ $next := slice $rest 0 1 }}
{{- if eq $next "\\" }}{{ $next = slice $rest 0 2 }}{{ end }}
{{- if eq $next "\\u" }}{{ $next = slice $rest 0 6 }}{{ end }}
{{- $rest = slice $rest (len $next) }}{{ if eq $next "\"" }}{{ $quoted = not $quoted }}{{ end }}
{{- if eq $next "\\u003c" }}<{{ else if eq $next "\\u003e" }}>{{ else if eq $next "\\u0026" }}&
{{- else }}{{ $next }}{{ if and (not $quoted) (eq $next "," ":") }} {{ end }}{{ end }}
{{- end }}{{ end }}{{ end }}"""
# Ollama's own JSON for a tool has its keys in another order than the usual one.
_TOOL = """
{{- define "tool" }}{{ with .Function -}}
{"type": "function", "function": {"name": {{ json .Name }}, "description": {{ template "spaced" json .Description }}
{{- with .Parameters }}, "parameters": {"type": "object", "properties": {{ if .Properties }}
{{- template "spaced" json .Properties }}{{ else }}{}{{ end }}
{{- if .Required }}, "required": {{ template "spaced" json .Required }}{{ end }}}{{ end }}}}
{{- end }}{{ end }}"""
_CALL_TAG = "{{- /* Never written: Ollama learns from it how a call begins. */}}{{ if .ToolCalls }}%s{{ end }}\n"


def go_template(plain: dict[Step, str], tools: ToolMarkup | None, trimmed_roles: list[str]) -> str:
    texts = _texts(plain, tools)
    text = ".Content"
    if trimmed_roles:
        roles = " ".join(map(_quoted, trimmed_roles))
        text = f'if eq .Role {roles} }}}}{{{{ template "trimmed" .Content }}}}{{{{ else }}}}{{{{ .Content }}}}{{{{ end'
    calls = tools and {"before_call": _choice(texts, lambda kind: kind == "call"), "arguments": _arguments(tools.call)}
    conversation = _CONVERSATION % {
        "before_text": _choice(texts, lambda kind: kind not in ("call", "prompt")),
        "text": text,
        "calls": _CALLS % calls if calls else "",
        "prompt": _choice(texts, lambda kind: kind == "prompt"),
    }
    conversation += _TRIMMED if trimmed_roles else ""
    return _CALL_TAG % call_tag(tools) + conversation + _TOOL + _SPACED if tools else conversation


def call_tag(tools: ToolMarkup) -> str:
    """What the model writes first when it calls a tool, up to any JSON."""
    call, text = (tools.steps[Step("user", kind, is_latest=True)] for kind in ("call", "assistant"))
    opening = call[len(os.path.commonprefix([call, text])) :]  # noqa: RUF071 (characters are what is meant)
    return opening.partition("{")[0].strip()


def _texts(plain: dict[Step, str], tools: ToolMarkup | None) -> dict[Step, str]:
    """The Go code that writes each step."""
    texts = {step: _literal(text) for step, text in plain.items()}
    if tools is None:
        return texts
    separator = _literal(tools.between_tools)
    listing = "{{ range $n, $_ := $.Tools }}{{ if $n }}" + separator + '{{ end }}{{ template "tool" . }}{{ end }}'
    for step, text in tools.steps.items():
        code = listing.join(map(_literal, text.split(TOOL_LIST)))
        is_same = texts.get(step, code) == code
        texts[step] = code if is_same else "{{ if $.Tools }}" + code + "{{ else }}" + texts[step] + "{{ end }}"
    return texts


def _choice(texts: dict[Step, str], is_wanted: Callable[[str], bool]) -> str:
    """Go code that writes the text of `$step`, for the steps that lead to the wanted kinds."""
    names = defaultdict(list)
    for step, text in texts.items():
        if is_wanted(step.next):
            names[text].append(_quoted(f"{step.previous} > {'latest ' if step.is_latest else ''}{step.next}"))
    branches = (f"if eq $step {' '.join(steps)} }}}}{text}" for text, steps in names.items())
    return "{{- " + "\n{{- else ".join(branches) + "\n{{- end }}"


def _arguments(form: CallForm) -> str:
    if form.key_to_value is None:
        return _literal(form.opening) + '{{ template "spaced" json .Function.Arguments }}'
    separators = {"between": _literal(form.between), "key_to_value": _literal(form.key_to_value)}
    return _literal(form.opening) + _EACH_ARGUMENT % separators


def _literal(text: str) -> str:
    return "{{ " + _quoted(text) + " }}" if text else ""


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)  # a JSON string is a Go string too
