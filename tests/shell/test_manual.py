"""The SQL in the README, the tutorial and the recipes gives the results that they show."""

import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
from pyiceberg.avro.file import AvroFile
from pyiceberg.io.pyarrow import PyArrowFileIO

from tests.harness.engines.icesql import Icesql, parse_rows

ROOT = Path(__file__).parents[2]
FILE = re.compile(r"^`([\w.-]+)`\n\n```\w+\n(.*?)^```$", re.M | re.S)
SQL = re.compile(r"^```sql\n(.*?)^```\n\n?((?:\|[^\n]*\n)*)", re.M | re.S)


def run_page(page, directory):
    """Runs the page's SQL blocks in order, in the warehouse under `directory`.

    If a Markdown table follows a block, it must be the block's last result.
    """
    text, shell = (ROOT / page).read_text(), Icesql(directory / "warehouse", dialect="spark")
    for name, content in FILE.findall(text):
        (directory / name).write_text(content)
    blocks = SQL.findall(text)
    assert len(blocks) == text.count("```sql") > 0
    for sql, table in blocks:
        rows = parse_rows(shell.run("-c", sql, cwd=directory))
        if table:
            names, _, *lines = (line[1:-1].split("|") for line in table.splitlines())
            last = [row for row in rows if row.keys() <= set(names)]
            assert last == [
                {
                    name: type(row.get(name, ""))(cell)
                    for name, cell in zip(names, line, strict=True)
                    if cell
                }
                for row, line in zip(last, lines, strict=True)
            ]
    return shell


def contents(path):
    """Returns the uncompressed contents of a table's file, to be searched for a value."""
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pylist()).encode() + path.read_bytes()
    if path.suffix == ".avro":
        with AvroFile(PyArrowFileIO().new_input(str(path))) as records:
            return str(list(records)).encode()
    return path.read_bytes()


def test_the_readme(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (example,) = re.findall(r"^cargo run .* -f (\S+)$", (ROOT / "README.md").read_text(), re.M)
    Icesql(tmp_path / "warehouse", dialect="spark").run("-f", example, cwd=tmp_path)
    rows = run_page("README.md", tmp_path).sql("SELECT id, plan FROM customers")
    assert {row["id"]: row["plan"] for row in rows} == {
        1: "enterprise",
        3: "team",
        4: "team",
        6: "free",
    }


def test_the_tutorial(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run_page("docs/tutorial.md", tmp_path)


def test_the_page_on_sparks_dialect(tmp_path):
    run_page("docs/spark.md", tmp_path)


def test_the_page_on_change_data(tmp_path):
    run_page("docs/change-data.md", tmp_path)


def test_the_page_on_erasure(tmp_path):
    run_page("docs/erasure.md", tmp_path)
    files = [it for it in (tmp_path / "warehouse/default/users").rglob("*") if it.is_file()]

    def holding(text):
        return {it.suffix for it in files if text in contents(it)}

    assert holding(b"bob@") == {".avro", ".parquet"}
    assert not holding(b"ada@")


def test_the_page_on_changelogs(tmp_path):
    run_page("docs/changelogs.md", tmp_path)


def test_the_recipes(tmp_path):
    run_page("docs/recipes.md", tmp_path)


def test_every_link_between_pages_has_a_target():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            assert not anchor or anchor in anchors(target), (page.name, path, anchor)
