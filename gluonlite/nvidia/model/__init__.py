"""Models what NVIDIA's instructions mean, for the simulator. It is written from the PTX manual."""

from gluonlite.nvidia.model.instruction_set import INSTRUCTIONS as INSTRUCTIONS
from gluonlite.nvidia.model.tensor_map import HostTensorMap as HostTensorMap
