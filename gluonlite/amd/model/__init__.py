"""What AMD's instructions mean, for the simulator. Written from the CDNA ISA guides and LLVM's AMDGPU manual."""

from gluonlite.amd.model.instruction_set import INSTRUCTIONS as INSTRUCTIONS
