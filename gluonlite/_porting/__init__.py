"""Everything that exists only so that a Gluon or Triton program runs after changing its imports.

Nothing else in gluonlite uses this folder, and a reader of the compiler can skip it. `import gluonlite` calls `install`
last, which adds these names to the public modules. docs/porting.md describes them.

| File | What it holds |
|---|---|
| `paths.py` | The other import paths of our modules and names, such as `language.core` and `compiler.errors` |
| `refused.py` | The names of chips that are not among our targets, which import but cannot be called |
| `spellings.py`, `descriptor_tiles.py` | Functions and types that only Triton's tile language has |
| `host_descriptor.py` | Triton's `TensorDescriptor` for the host |
| `user_builtins.py` | Gluon's `@builtin` decorator, and `extern_elementwise` |
| `driver.py` | `runtime.driver.active` |
| `modules.py` | The functions with which the others make modules |
"""

from gluonlite._porting import paths, refused


def install() -> None:
    """Adds the modules and names of this folder to the public package."""
    refused.install()
    paths.install()
