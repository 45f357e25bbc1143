import shutil
from pathlib import Path

import pytest

from tests.runtime.support import python, write

USE = """
import numpy as np
from tests.runtime.support import add

x = np.arange(4, dtype=np.float32)
kernel = add[(1,)](x, x, x, 4, target="toy1")
print(x.tolist(), list(kernel.asm), kernel.n_regs, int(kernel.asm["count"]) == len(kernel.asm["listing"].splitlines()))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder that pip has installed the plug-in into."""
    folder = tmp_path_factory.mktemp("plug_in")
    source = shutil.copytree(Path(__file__).with_name("plug_in"), folder / "source")
    python("-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", folder / "site", source)
    return folder / "site"


def test_a_plug_in_works_beside_broken_ones(site, tmp_path):
    output = python(write(tmp_path / "use.py", USE), PYTHONPATH=site)
    assert "[0.0, 2.0, 4.0, 6.0] ['mlir', 'llir', 'listing', 'count'] 7 True" in output
    assert "'absent': ModuleNotFoundError" in output
    assert "'doubled': TypeError: toy_backend.doubled must hold exactly one concrete Compiler" in output
    assert "'twin': ValueError: its name or one of its targets is taken by the back end 'toy'" in output


def test_info_lists_plug_ins_unless_told_to_skip_them(site):
    output = python("-W", "ignore", "-m", "gluonlite", "info", PYTHONPATH=site)
    assert "toy1\n  assembler  toy assembler 1\n  devices    missing: no toy is plugged in" in output
    assert "absent\n  broken     ModuleNotFoundError" in output
    in_tree = python("-m", "gluonlite", "info", PYTHONPATH=site, GLUONLITE_BACKENDS_IN_TREE=1)
    assert "sm_90a" in in_tree
    assert "toy" not in in_tree
