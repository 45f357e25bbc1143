"""What NVIDIA's instructions mean, for the simulator. Written from the PTX manual."""

from gluonlite.nvidia.model.tensor_map import TensorMap

INSTRUCTIONS = None
