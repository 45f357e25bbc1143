"""Loads one file of kernels under gluonlite, Gluon or Triton, so that they all compile the same source."""

import importlib.util
import re
import sys
from pathlib import Path

PACKAGES = {"gluonlite": "gluonlite", "Gluon": "triton.experimental.gluon"}


def load_kernels(name, contender, folder):
    """The benchmarks' module `name`, from a copy in `folder` that imports the contender's package."""
    source = Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
    path = Path(folder, f"{name}_of_{contender}.py")
    package = "triton" if contender == "Triton" else PACKAGES[contender]
    path.write_text(re.sub(r"(?m)^(import|from) gluonlite", rf"\1 {package}", source), encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
