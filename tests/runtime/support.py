"""What the runtime's tests share: a kernel, and ways to run source as a module or in another process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import gluonlite as gluon
from gluonlite import language as gl

ROOT = Path(__file__).resolve().parents[2]
IMPORTS = "import gluonlite as gluon\nfrom gluonlite import language as gl\n"


@gluon.constexpr_function
def row_layout(warps):
    return gl.BlockedLayout([1], [gluon.runtime.driver.active.get_current_target().warp_size], [warps], [0])


@gluon.jit
def add(x, y, out, n, BLOCK: gl.constexpr = 128):
    offsets = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, layout=row_layout(gl.num_warps()))
    inside = offsets < n
    gl.store(out + offsets, gl.load(x + offsets, mask=inside) + gl.load(y + offsets, mask=inside), mask=inside)


def write(path, source):
    """Save kernel source, with the usual imports above it."""
    path.write_text(IMPORTS + textwrap.dedent(source), encoding="utf-8")
    return path


def load(path, source):
    """The globals of kernel source, run afresh."""
    scope = {"__name__": __name__}
    exec(compile(write(path, source).read_bytes(), path, "exec"), scope)
    return scope


def start(*arguments, cwd=ROOT, **environment):
    """Start Python, able to import this checkout."""
    search = os.pathsep.join(filter(None, [str(ROOT), str(environment.pop("PYTHONPATH", ""))]))
    environment = os.environ | {name: str(value) for name, value in environment.items()} | {"PYTHONPATH": search}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def finish(process, status=0):
    """What a process printed, once it has ended with `status`."""
    output, _ = process.communicate(timeout=240)
    assert process.returncode == status, output
    return output


def python(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)
