"""Debug metadata that ties instructions to Python lines, for profilers and sanitizers."""

from __future__ import annotations

from typing import Any

from llvmlite import ir as llvm

from gluonlite.core.location import Location
from gluonlite.lowering.llvm_types import I32


class LineInfo:
    def __init__(self, function: llvm.Function, location: Location) -> None:
        self._module = module = function.module
        self._scopes: dict[str, Any] = {}
        self._lines: dict[tuple[str, int, int], Any] = {}
        file = self._file(location.file)
        # Anything more than directives makes the NVIDIA assembler give up optimising.
        kind = "DebugDirectivesOnly" if module.triple.startswith("nvptx") else "LineTablesOnly"
        fields = {"language": llvm.DIToken("DW_LANG_Python"), "file": file, "emissionKind": llvm.DIToken(kind)}
        unit = module.add_debug_info("DICompileUnit", fields | {"isOptimized": True}, is_distinct=True)
        module.add_named_metadata("llvm.dbg.cu", unit)
        module.add_named_metadata("llvm.module.flags", [I32(2), "Debug Info Version", I32(3)])
        type = module.add_debug_info("DISubroutineType", {"types": module.add_metadata([])})
        fields = {"name": function.name, "file": file, "line": location.line, "type": type, "unit": unit}
        self._function = module.add_debug_info("DISubprogram", fields | {"isDefinition": True}, is_distinct=True)
        function.set_metadata("dbg", self._function)

    def _file(self, path: str) -> Any:
        printable = "".join(c if c.isprintable() and c not in '"' else "_" for c in path)
        return self._module.add_debug_info("DIFile", {"filename": printable, "directory": ""})

    def at(self, location: Location, partition: int = 0) -> Any:
        """Gives the metadata for a line. Its column is the partition's number, since partitions may share lines."""
        key = location.file, location.line, partition
        if key not in self._lines:
            if location.file not in self._scopes:
                fields = {"scope": self._function, "file": self._file(location.file), "discriminator": 0}
                self._scopes[location.file] = self._module.add_debug_info("DILexicalBlockFile", fields)
            fields = {"line": location.line, "column": partition, "scope": self._scopes[location.file]}
            self._lines[key] = self._module.add_debug_info("DILocation", fields)
        return self._lines[key]
