"""What `scripts/test quick` chooses to run."""

from scripts.affected import PYTHON_TESTS, ROOT, pytest_files, unit_folders


def test_its_table_names_only_what_exists():
    assert not [prefix for prefix in PYTHON_TESTS if not any(ROOT.glob(f"{prefix}*"))]
    assert not [file for file in pytest_files(PYTHON_TESTS) if not (ROOT / file).exists()]


def test_a_source_chooses_the_tests_of_its_folder():
    change = ["src/shoal/data/rows/any.cpp", "src/shoal/nn/any.h", "src/shoal/shoal.h", "docs/any.md"]
    assert unit_folders(change) == ["data", "train"]
    chosen = pytest_files(change[:1])
    assert "tests/python/test_rows.py" in chosen and "tests/python/test_data_defaults.py" not in chosen


def test_a_test_chooses_itself_unless_it_was_deleted():
    change = ["tests/text/any_test.cpp", "tests/python/test_hub.py", "tests/python/test_gone.py"]
    assert unit_folders(change) == ["text"]
    assert [file for file in pytest_files(change) if "/python/" in file] == ["tests/python/test_hub.py"]
