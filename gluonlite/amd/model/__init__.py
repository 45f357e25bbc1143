"""Models what AMD's instructions mean, for the simulator. It is written from the CDNA ISA guides and LLVM's manual."""

from gluonlite.amd.model.instruction_set import INSTRUCTIONS as INSTRUCTIONS
