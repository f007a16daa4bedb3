"""Finds the files of a git tree that mention a name, and the files that a file imports or names."""

import asyncio
import os
import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatch

from harness_tui.core.host.local.git.client import Git

MAX_VISITED_FILES = 2000
_MAX_FILE_BYTES = 10**6
_MAX_MATCH_BYTES = 10**6
_MAX_NAMESAKES = 5  # a bare file name with more matches, such as `index.js`, identifies none of them
_DOCUMENT_PATTERN = re.compile(r"(?i).*\.(md|rst|adoc)|(.*/)?(\.[\w-]*ignore|\.gitattributes|license|readme\.txt)")
_DOCUMENT_EXCLUSIONS = tuple(f":(exclude,glob)**/{each}" for each in ("*.md", "*.rst", "*.adoc", ".*ignore"))
_SOURCE_SUFFIXES = (".py", ".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".rb", ".java", ".kt")
_SCRIPT_SUFFIXES = (*_SOURCE_SUFFIXES, ".sh", ".bash", ".mk", ".pl", ".R", ".c", ".cc", ".cpp", ".h", ".hpp", "")
_PATH_PATTERN = re.compile(r"[\w./*@-]+")
_FROM_IMPORT_PATTERN = re.compile(r"\bfrom +([\w.]+) +import +(\([^()]*\)|[\w ,]*)")
_IMPORT_PATTERN = re.compile(r"""(?m)(?:(?:^|[;:"'])[ \t]*import| -m(?: +unittest)?) +([\w.]+(?: *, *[\w.]+)*)""")
_RELATIVE_IMPORT_PATTERN = re.compile(r"""["'](\.\.?/[\w./@-]*)["']""")


def is_document(path: str) -> bool:
    """Return whether `path` is prose or an ignore list, whose mention of a file is no use of that file."""
    return bool(_DOCUMENT_PATTERN.fullmatch(path))


def get_module_path(path: str) -> str:
    """Return `path` as an import names it: without its suffix, and for a package's entry point, the directory."""
    directory, name = posixpath.split(stem := posixpath.splitext(path)[0])
    return directory if name in ("__init__", "index") and directory else stem


async def list_matching_files(git: Git, tree: str, pattern: str, pathspecs: Iterable[str] = (".",)) -> list[str]:
    """Return the text files of `tree`, except documents, that match the POSIX extended regular expression `pattern`."""
    arguments = ("grep", "-lzIE", "--no-color", "-e", pattern, tree, "--", *pathspecs, *_DOCUMENT_EXCLUSIONS)
    return [field.partition(":")[2] for field in await git.read_fields(*arguments, ok_exit_codes=(0, 1))]


async def select_mentioned_words(git: Git, tree: str, words: Collection[str]) -> set[str]:
    """Return those `words` that occur in a text file of `tree`, except documents. Too many matches select all."""
    if not words:
        return set()
    arguments = ("grep", "-ohwIF", "--no-color", "-f", "-", tree, "--", ".", *_DOCUMENT_EXCLUSIONS)
    stdin = os.fsencode("\n".join(words))
    result = await git.run(*arguments, stdin=stdin, ok_exit_codes=(0, 1), max_output_bytes=_MAX_MATCH_BYTES)
    matches = "\n".join(set(os.fsdecode(result.stdout).splitlines()))
    return {word for word in words if word in matches or len(result.stdout) >= _MAX_MATCH_BYTES}


def build_alternation(words: Iterable[str]) -> str:
    """Return a regular expression, valid in Python and POSIX, that matches any of `words` literally."""
    return "|".join(re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", word) for word in sorted(set(words)))


class ReferenceGraph:
    """A file refers to the modules that it imports, and to the files that it names by path, name or glob."""

    def __init__(self, git: Git, entries: Iterable[str]) -> None:
        """`entries` are the records of `git ls-tree -r`."""
        self._git = git
        self._blob_ids: dict[str, str] = {}  # by path
        self._paths_by_name = defaultdict[str, list[str]](list)
        self._paths_by_module_name = defaultdict[str, list[str]](list)
        for header, _, path in (entry.partition("\t") for entry in entries):
            self._blob_ids[path] = header.rpartition(" ")[2]
            self._paths_by_name[posixpath.basename(path)].append(path)
            if path.endswith(_SOURCE_SUFFIXES):
                self._paths_by_module_name[posixpath.basename(get_module_path(path))].append(path)

    @classmethod
    async def load(cls, git: Git, tree: str) -> "ReferenceGraph":
        entries = await git.read_fields("ls-tree", "-rz", "--full-tree", tree)
        return await asyncio.to_thread(cls, git, entries)

    @property
    def paths(self) -> Collection[str]:
        return self._blob_ids.keys()

    async def read_text(self, path: str) -> str:
        """Return the content of `path`, or "" if it is missing or too large."""
        objects, blob_id = self._git.objects, self._blob_ids.get(path)
        assert objects
        if not blob_id or not 0 < (await objects.read_size(blob_id) or 0) <= _MAX_FILE_BYTES:
            return ""
        return os.fsdecode(blob.content) if (blob := await objects.read_object(blob_id)) else ""

    async def find_dependencies(self, root_paths: Iterable[str]) -> dict[str, int]:
        """Return `root_paths` and the files that they refer to transitively, each with its distance from a root.

        At most `MAX_VISITED_FILES` are read.
        """
        distances = dict.fromkeys(root_paths, 0)
        queue = list(distances)
        for index, path in enumerate(queue):
            if index < MAX_VISITED_FILES and posixpath.splitext(path)[1] in _SCRIPT_SUFFIXES:
                queue += (new_paths := sorted((await self.list_references(path)).difference(distances)))
                distances |= dict.fromkeys(new_paths, distances[path] + 1)
        return distances

    async def list_references(self, path: str) -> set[str]:
        return await asyncio.to_thread(self.resolve_references, await self.read_text(path), posixpath.dirname(path))

    def resolve_references(self, text: str, directory: str) -> set[str]:
        """Return the files that `text` refers to. It is a command that runs in `directory`, or a file there."""
        paths = {
            path for word in set(_PATH_PATTERN.findall(text)) for path in self._resolve_name(word, directory, text)
        }
        for module in _list_imported_modules(text):
            paths.update(self._resolve_module(module, directory))
        for package, names in _FROM_IMPORT_PATTERN.findall(text):
            for name in re.findall(r"(?:^\(?|,)\s*(\w+)", names) or ["*"]:
                submodule = f"{package}{'' if package.endswith('.') else '.'}{name}"
                paths.update(self._resolve_module(submodule, directory) or self._resolve_module(package, directory))
        for specifier in _RELATIVE_IMPORT_PATTERN.findall(text):
            target = posixpath.normpath(posixpath.join(directory, specifier))
            paths.update(self._find_module(get_module_path(target) if target.endswith(_SOURCE_SUFFIXES) else target))
        return paths

    def _resolve_name(self, word: str, directory: str, text: str) -> list[str]:
        word = re.sub(r"^(\.*/)+", "", full_word := word.rstrip("."))
        if "." not in (name := posixpath.basename(word)) and "/" not in full_word:
            return []
        if "*" in name:
            matches = [path for path in self._blob_ids if fnmatch(path, f"*{word}")] if "*." in name else []
            return [
                path
                for path in matches
                if (parent := posixpath.dirname(path)) == directory or (parent and posixpath.basename(parent) in text)
            ]
        if (sibling := posixpath.normpath(posixpath.join(directory, full_word))) in self._blob_ids:
            return [sibling]
        namesakes = self._paths_by_name.get(name, [])
        matches = [path for path in namesakes if f"/{path}".endswith(f"/{word}") or word.endswith(f"/{path}")]
        return matches if len(matches) <= _MAX_NAMESAKES else []

    def _resolve_module(self, module: str, directory: str) -> list[str]:
        """Return the files of the dotted `module`, which a file in `directory` imports."""
        level = len(module) - len(dotted_name := module.lstrip("."))
        name = dotted_name.replace(".", "/")
        sibling = posixpath.normpath(posixpath.join(directory, "../" * (level - 1), name))
        if (paths := self._find_module(sibling)) or level or name.partition("/")[0] in sys.stdlib_module_names:
            return paths
        return [
            path
            for path in self._paths_by_module_name.get(posixpath.basename(name), [])
            if (module_path := f"/{get_module_path(path)}").endswith(f"/{name}")
            and f"{module_path.removesuffix(name)}__init__.py"[1:] not in self._blob_ids  # it is no import root
        ]

    def _find_module(self, module_path: str) -> list[str]:
        namesakes = self._paths_by_module_name.get(posixpath.basename(module_path), [])
        return [path for path in namesakes if get_module_path(path) == module_path]


def _list_imported_modules(text: str) -> Iterator[str]:
    for names in _IMPORT_PATTERN.findall(text):
        yield from (name.strip() for name in names.split(","))
