"""Pastes what `print(compiled.layouts)` shows into a kernel's source, as an author would."""

import ast
import importlib.util
import re
from collections import defaultdict


def module_of(source, path):
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def pasted(source, printed):
    """Returns the source with each layout stated after its line, and each conversion written out.

    A tensor that is computed in several layouts stays open, and follows its users.
    """
    lines = dict(enumerate(source.splitlines(), 1))
    simple = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Assign | ast.AugAssign | ast.Expr)]
    statements = {line: node for node in simple for line in range(node.lineno, node.end_lineno + 1)}
    added = defaultdict(list)

    def add_after(line, text):
        added[statements[line].end_lineno].append(" " * statements[line].col_offset + text)

    for line, name, layout, why in re.findall(r"(?m)^ +\S+:(\d+) +(\w+) +\S+\[.*?\]  +(.*?)  +compiler: (.*)", printed):
        if "copies" not in why:
            add_after(int(line), f"{name} = gl.set_auto_layout({name}, {layout})")
    calls = re.findall(
        r"(?m)^ +\S+:(\d+) +(gl\.convert_layout\((.*), (?:gl\.\w+\(.*|LAYOUT_\d+)\)) for line (\d+)", printed
    )
    for number, (line, call, expression, used_at) in enumerate(calls):
        if expression.isidentifier():
            add_after(int(line), f"converted_{number} = {call}")
            lines[int(used_at)] = re.sub(rf"\b{expression}\b(?! = )", f"converted_{number}", lines[int(used_at)])
        else:
            lines[int(line)] = lines[int(line)].replace(expression, call)
    definitions = re.findall(r"(?m)^ +(\w+: gl\.constexpr = .*)", printed)
    body = [text for number, line in lines.items() for text in (line, *added[number])]
    return "\n".join(["from gluonlite import language as gl", *definitions, *body, ""])


def instructions(compiled):
    """Returns the kernel's assembly, without the directives that name source lines."""
    text = re.split(r"\.section\s+\.debug|\.Lfunc_end", compiled.asm["ptx" if "ptx" in compiled.asm else "amdgcn"])[0]
    lines = (re.sub(r"\s*(//|; ).*", "", line).strip() for line in text.splitlines())
    return [line for line in lines if line and not re.match(r"\.loc|\.file|\$L__(tmp|func)|\.Ltmp", line)]
