"""Run CUDA kernels on NumPy arrays through a kjitd daemon."""

from ._buffer import Buffer
from ._client import Client
from ._error import Error
from ._job import Job
from ._native import VERSION
from ._values import out, var

__version__ = VERSION
__all__ = ["Buffer", "Client", "Error", "Job", "out", "var"]
