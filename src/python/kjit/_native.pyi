from typing import Any, Literal, NewType

from numpy.typing import NDArray

Connection = NewType("Connection", object)
Job = NewType("Job", object)
Method = Literal["run", "post", "inspect", "tune"]
Shape = tuple[int, ...]
Output = tuple[str, int, Shape, memoryview]

VERSION: str
TYPES: tuple[tuple[int, str, str], ...]

def connect(socket: bytes = ..., /) -> Connection: ...
def close(client: Connection, /) -> None: ...
def call(client: Connection, method: str, params: str, /) -> str: ...
def job_new(client: Connection, json: str, names: tuple[str, ...], /) -> Job: ...
def job_send(
    job: Job, method: Method, values: tuple[Any, ...], written: bytes, /
) -> tuple[str, list[Output]]: ...
def recognize(array: type, out: type, type_codes: dict[Any, int], /) -> None: ...
def host_alloc(client: Connection, size: int, /) -> memoryview: ...
def buffer_create(
    client: Connection, type: int, contents: NDArray[Any] | Shape, options: str, /
) -> str: ...
def buffer_copy(
    client: Connection, handle: str, offset: int, type: int, array: NDArray[Any], reads: bool, /
) -> None: ...
def buffer_drop(client: Connection, handle: str, /) -> None: ...
def buffer_export(client: Connection, handle: str, /) -> tuple[int, str]: ...
def dlpack(
    owner: object,
    address: int,
    device: tuple[int, int],
    type: int,
    shape: Shape,
    versioned: bool,
    read_only: bool,
    /,
) -> object: ...
