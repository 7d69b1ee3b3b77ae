"""The rules of src/shoal that a compiler does not check."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src" / "shoal"
FOLDERS = re.search(r"set\(SHOAL_FOLDERS\s+([^)]+)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()
BACKEND_HEADERS = {
    "backends/cpu/cpu_backend.h",
    "backends/shape/shape_backend.h",
    "backends/xla/xla_backend.h",
}

PRINTS_OR_EXITS = re.compile(
    r"\b(std::(cout|cerr|clog)|stdout|stderr|STD(OUT|ERR)_FILENO)\b"
    r"|(?<![\w.>])(fmt::print(ln)?|printf|puts|perror|exit|_exit|_Exit|quick_exit|abort|assert)\("
)
INTRINSICS = re.compile(
    r"intrin\.h|arm_neon\.h|cpuid\.h|\b_mm\d*_\w+|\b__m\d{3}|\b__builtin_ia32|\b__asm__\b"
)
COMMENT_OR_STRING = re.compile(
    r'''//[^\n]*|R"(\w*)\(.*?\)\1"|'(?:\\.|[^'\\\n])'|"(?:\\.|[^"\\\n])*"''', re.DOTALL
)


def sources(outside=None):
    """(path below src/shoal, text) of each source file, but for those in the folder `outside`."""
    files = [path.relative_to(SOURCE) for path in sorted(SOURCE.rglob("*")) if path.suffix in (".h", ".cpp")]
    assert files
    return [
        (file, (SOURCE / file).read_text())
        for file in files
        if not (outside and file.is_relative_to(outside))
    ]


def includes(text):
    return re.findall(r'^\s*#\s*include [<"]shoal/(.+)[>"]', text, re.MULTILINE)


def code(text):
    return COMMENT_OR_STRING.sub("", text)


def test_the_list_of_folders_is_complete():
    assert {path.name for path in SOURCE.iterdir() if path.is_dir()} <= set(FOLDERS)


def test_a_folder_uses_only_the_folders_before_it():
    def rank(path):
        parts = Path(path).parts
        return FOLDERS.index(parts[0] if len(parts) > 1 else "api")  # shoal.h names the API

    assert not [
        (file, used) for file, text in sources() for used in includes(text) if rank(used) > rank(file)
    ]


def test_includes_do_not_climb_out_of_their_folder():
    assert not [file for file, text in sources() if re.search(r'#\s*include ".*\.\./', text)]


def test_backends_are_used_through_their_public_headers():
    used = {
        name for _, text in sources("backends") for name in includes(text) if name.startswith("backends/")
    }
    assert used <= BACKEND_HEADERS


@pytest.mark.parametrize(
    ("pattern", "folder"),
    [(PRINTS_OR_EXITS, "cli"), (INTRINSICS, "backends/cpu")],
    ids=["prints_or_exits", "intrinsics"],
)
def test_only_one_folder_has(pattern, folder):
    assert not [(file, found[0]) for file, text in sources(folder) if (found := pattern.search(code(text)))]
    assert any(pattern.search(code(text)) for _, text in sources()), "the pattern finds nothing at all"
