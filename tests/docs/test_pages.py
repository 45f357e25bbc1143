"""The examples of the README and the manual run and print what is shown, and their facts are the code's."""

import doctest
import re
import shlex

import pytest
from typer.testing import CliRunner

from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.cli import app
from gluonlite.frontend.kernel import MAX_CALL_DEPTH
from gluonlite.ir.checks import MAX_VALUES_PER_THREAD
from gluonlite.language._builtin import MAX_STEPS
from tests.docs import pages

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in pages.ROOT.glob("docs/*.md"))]


def commands(page):
    return re.findall(r"(?m)^gluonlite (.*)", "".join(pages.of_kind(page, "sh")))


def has_examples(page):
    return pages.of_kind(page, "python") or pages.of_kind(page, "pycon") or commands(page)


@pytest.mark.parametrize("page", [page for page in PAGES if has_examples(page)])
def test_examples(page, tmp_path, capsys):
    scope = pages.run_script(page, tmp_path)
    printed = " ".join(capsys.readouterr().out.replace(f"{tmp_path}/", "").split())
    for shown in pages.of_kind(page, "output"):
        assert " ".join(shown.split()) in printed

    session = doctest.DocTestParser().get_doctest("\n".join(pages.of_kind(page, "pycon")), scope, page, page, None)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert not doctest.DocTestRunner(verbose=False, optionflags=flags).run(session).failed

    for command in commands(page):
        result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
        assert result.exit_code == 0, result.output


def test_the_readmes_picture_is_of_its_kernels_layout():
    layout = layouts.parse_layout(re.search(r"gl\.(BlockedLayout\(.*\))", pages.text("README.md"))[1])
    assert pages.text("docs/images/layout.svg") == layouts.view(layout).svg()


def test_the_listed_functions_exist():
    table = pages.text("docs/language.md").partition("| Purpose |")[2].partition("\n\n")[0]
    names = set(re.findall(r"`([a-z]\w+)`", table)) - {"gl"}
    assert len(names) > 100
    assert [name for name in names if not hasattr(gl, name) and not hasattr(gl.shared_memory_descriptor, name)] == []


def test_the_limits_are_the_compilers():
    stated = [int(number.replace(",", "")) for number in re.findall(r"\| ([\d,]+) \|", pages.text("docs/limits.md"))]
    assert stated == [MAX_CALL_DEPTH, MAX_STEPS, gl.TRITON_MAX_TENSOR_NUMEL, MAX_VALUES_PER_THREAD]
