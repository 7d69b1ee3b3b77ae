"""The rules of src/shoal and the Python package that a compiler does not check."""

import ast
import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src" / "shoal"
FOLDERS = re.search(r"set\(SHOAL_FOLDERS\s+([^)]+)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()
BACKEND_HEADERS = {
    "backends/cpu/block_rounding.h",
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


def circle_in(uses):
    """Some names that use each other in a circle, or None. `uses` maps each name to those that it uses."""
    try:
        TopologicalSorter({name: used - {name} for name, used in uses.items()}).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def imported_modules(text):
    """Of the package, including those imported inside functions or only for type checking."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = ".".join(filter(None, ["shoal" if node.level else None, node.module]))
            yield from (f"shoal.{alias.name}" if module == "shoal" else module for alias in node.names)


def defined_names(text):
    """The functions that a source file gives to others, and the classes whose constructors it has."""
    public = re.sub(r"^namespace \{.*?^\}  // namespace$", "", text, flags=re.DOTALL | re.MULTILINE)
    found = re.findall(r"^(?:\S[^(=\n]* )?(\w+)(?:::\1)?\(", code(public), re.MULTILINE)
    return set(found)


def test_cpp_files_do_not_include_each_other_in_a_circle():
    assert circle_in({str(file): set(includes(text)) for file, text in sources()}) is None


def test_cpp_files_do_not_call_each_other_in_a_circle():
    """A header and its source count as one. A helper may use the plain types in its caller's header."""
    defined = {file.with_suffix(""): defined_names(text) for file, text in sources() if file.suffix == ".cpp"}
    uses = defaultdict(set)
    for file, text in sources():
        words = set(re.findall(r"\w+", code(text)))
        included = {Path(header).with_suffix("") for header in includes(text)}
        uses[file.with_suffix("")] |= {other for other in included if words & defined.get(other, set())}
    assert Path("text/call_reader") in uses[Path("text/reply_parser")]
    assert circle_in(uses) is None


def test_python_modules_do_not_import_each_other_in_a_circle():
    uses = {
        f"shoal.{file.stem}".removesuffix(".__init__"): set(imported_modules(file.read_text()))
        for file in (ROOT / "python" / "shoal").glob("*.py")
    }
    assert "shoal._trainer" in uses["shoal"]
    assert circle_in(uses) is None


def test_a_circle_is_found():
    assert set(circle_in({"a": {"b"}, "b": {"b", "c"}, "c": {"a"}, "d": {"a"}})) == {"a", "b", "c"}


def test_only_models_knows_a_family_or_a_layers_name():
    families = re.findall(r'\{"(\w+)", "\w+For\w+",', (SOURCE / "models/families.h").read_text())
    assert "llama" in families
    layers = r"\b([qkvo]|gate|up|down)_proj\b|self_attn|c_attn|_layernorm|block_sparse_moe"
    names = re.compile(rf'"({"|".join(families)})"|{layers}')
    # The tokenizer class turns on model_type, as in transformers; GGUF names tokenizers after families,
    # and Ollama its parsers.
    exempt = (
        "models/",
        "text/bpe/classes.",
        "text/saved_tokenizer.",
        "export/gguf_splitting.",
        "export/gguf_tokenizer.",
        "export/modelfile.",
        "loading/gguf_text.",
    )
    assert not [
        (file, found[0])
        for file, text in sources()
        if not str(file).startswith(exempt) and (found := names.search(re.sub(r"//.*", "", text)))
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
