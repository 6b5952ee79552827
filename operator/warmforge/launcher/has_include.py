"""Reads from a source what it asks `__has_include` for, which no output of the preprocessor shows.

Libraries wrap it in macros of their own, such as _CCCL_HAS_INCLUDE, whose uses count too.
"""

import os
import re

from warmforge.launcher.lookups import HeaderLookups, folder_of

_WORD = b"has_include"
_COMMENT = re.compile(r"/\*.*?\*/")
_CONDITION = re.compile(r"(?:.*\*/)?[ \t]*#[ \t]*(if|elif|define)(?![a-z])(.*)")
_IGNORED = re.compile(r"[ \t]/[/*].*|defined[ \t(]*\w+")
_USE = re.compile(r"(?i)(\w*has_include\w*)[ \t]*(\([ \t]*)?(<[^>]*>|\"[^\"]*\"|\w+[ \t]*\))?")


def add_probed_headers(path: str, content: bytes, lookups: HeaderLookups) -> None:
    if _WORD not in content:
        return
    for line in _lines_with_word(content):
        condition = _CONDITION.match(_COMMENT.sub(" ", line))
        if condition is None:
            continue
        rest, is_macro, is_wrapper = _IGNORED.sub("", condition[2]), condition[1] == "define", False
        if is_macro and (name := re.match(r"[ \t]+\w+", rest)):
            rest, is_wrapper = rest[name.end() :], "has_include" in name[0].lower()
        for word, bracket, argument in _USE.findall(rest):
            if not bracket:
                lookups.is_complete &= is_wrapper or not word.startswith("__has_include")
            elif argument.startswith("<") and (not is_macro or (re.search(r"[./]", argument) and not is_wrapper)):
                lookups.add(argument[1:-1])
            elif argument.startswith('"') and not is_macro:
                lookups.add(argument[1:-1], folder_of(path))
            elif not (is_wrapper and argument.endswith(")")):  # a wrapper may pass its parameter on
                lookups.is_complete = False


def _lines_with_word(content: bytes) -> list[str]:
    text = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\\\n", b"") + b"\n"
    lower, lines, end = text.lower(), [], 0
    while (found := lower.find(_WORD, end)) >= 0:
        end = text.index(b"\n", found)
        lines.append(os.fsdecode(text[text.rfind(b"\n", 0, found) + 1 : end]))
    return lines
