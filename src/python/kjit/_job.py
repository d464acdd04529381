import base64
import json
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._types import Array, dtype_of
from ._values import as_json, convert, plain, var

if TYPE_CHECKING:
    from ._client import Client

LAUNCH_KEYS = frozenset({"grid", "threads", "block", "shared_bytes"})
MOST_PREPARED = 16

Launch = tuple[tuple[str, Any], ...]
Reply = tuple[str, list["_native.Output"]]


def _with_positions(description: dict[str, Any], count: int) -> dict[str, Any]:
    given = description.get("args", [])
    places = [var(str(position)) for position in range(count)]
    return {**description, "args": [*given, *places]} if count else description


def _setting_vars(node: Any, key: object = None, table: object = None) -> Iterator[str]:
    """The vars that stand for no whole argument, constant or `init`, so the daemon takes none."""
    if isinstance(node, dict) and node.keys() == {"var"} and isinstance(node["var"], str):
        if table not in ("args", "constants") and key != "init":
            yield node["var"]
    elif isinstance(node, dict | list):
        for inner, item in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _setting_vars(item, inner, key)


def _new_native(
    client: "Client",
    description: dict[str, Any],
    count: int,
    names: tuple[str, ...],
    launch: Launch,
) -> "_native.Job":
    text = json.dumps({**_with_positions(description, count), **plain(dict(launch))})
    return _native.job_new(client._connection, text, (*map(str, range(count)), *names))


class Job:
    """A kernel, a template or a list of steps, from one of Client's methods.

    Positional values are a kernel's arguments. Keywords are a template's arguments or the job's
    vars; `grid`, `threads`, `block` and `shared_bytes` instead set that key for one call.
    """

    def __init__(self, client: "Client", keys: dict[str, Any]) -> None:
        self._client, self._keys = client, keys
        self._arrays: dict[str, Any] = {}
        self._description = plain(keys, self._arrays)
        self._settings = set(_setting_vars(self._description)) - self._arrays.keys()
        self._native = lru_cache(MOST_PREPARED)(partial(_new_native, client, self._description))
        self._written: dict[tuple[int, tuple[str, ...]], bytes] = {}
        self._seen_reply = ""

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        """Runs the job. Returns None, its one output, or a dict of several."""
        reply, outputs = self._send("run", args, named)
        if reply != self._seen_reply:
            self._report(reply)
        if len(outputs) == 1:
            return _unbox(_array_of(outputs[0]))
        return {each[0]: _unbox(_array_of(each)) for each in outputs} if outputs else None

    def run(self, /, *args: Any, **named: Any) -> dict[str, Any]:
        """Runs the job, and returns the daemon's whole result, with arrays for `outputs`."""
        reply, outputs = self._send("run", args, named)
        return {"outputs": {each[0]: _array_of(each) for each in outputs}, **json.loads(reply)}

    def post(self, /, *args: Any, **named: Any) -> None:
        """Starts the job. A failure is raised by the next call that waits, such as Client.sync."""
        self._client._posted = True
        self._send("post", args, named)

    def inspect(self, /, *args: Any, **named: Any) -> dict[str, Any]:
        """What a call with these values would launch."""
        return dict(json.loads(self._send("inspect", args, named)[0]))

    def tune(self, space: dict[str, Any], /, *args: Any, **named: Any) -> dict[str, Any]:
        """Times a call with these values over `space`, such as {"block": [64, 128, 256]}."""
        return dict(json.loads(self.replace(space=space)._send("tune", args, named)[0]))

    def compile(self, *emit: str) -> dict[str, Any]:
        """Compiles now, and describes the kernel. `emit` may name "ptx" and "cubin"."""
        result = self._client.call("compile", **self._description, emit=emit)
        if "cubin" in result:
            result["cubin"] = base64.b64decode(result["cubin"])
        return result

    def replace(self, **keys: Any) -> "Job":
        """The same job with other keys. None removes one."""
        return self._client.job(**{**self._keys, **keys})

    def step(self, /, *args: Any, **named: Any) -> dict[str, Any]:
        """This call as an item of another job's `steps`."""
        launch = {key: named.pop(key) for key in LAUNCH_KEYS & named.keys()}
        if "template" in self._keys:
            return {**self._keys, **launch, "args": args or {**self._keys.get("args", {}), **named}}
        return {**self._keys, **launch, **named, "args": [*self._keys.get("args", []), *args]}

    def _send(
        self, method: "_native.Method", args: tuple[Any, ...], named: dict[str, Any]
    ) -> Reply:
        launch: Launch = ()
        if named and not LAUNCH_KEYS.isdisjoint(named):
            given = [(key, named.pop(key)) for key in LAUNCH_KEYS if key in named]
            launch = tuple([(key, tuple(x) if type(x) is list else x) for key, x in given])
        if self._settings:
            named.update({name: as_json(named[name]) for name in self._settings & named.keys()})
        if self._arrays:
            named.update(self._arrays)
        count, names = form = len(args), tuple(named)
        job = self._native(count, names, launch)
        values = (*args, *named.values()) if named else args
        written = self._written.get(form) if method in ("run", "post") else bytes(len(values))
        if written is None:
            found = set(self._find_written(job, count, values))
            written = bytes(name in found for name in (*map(str, range(count)), *names))
            self._written[form] = written
        reply = _native.job_send(job, method, values, written)
        return _send_converted(job, method, values, written) if reply is NotImplemented else reply

    def _find_written(
        self, job: "_native.Job", count: int, values: tuple[Any, ...]
    ) -> Iterator[str | None]:
        """The vars that are a template's outputs, or a kernel's pointers that are not const."""
        top = _with_positions(self._description, count)
        params: dict[int, list[str]] = {}
        templates: dict[str, list[str]] = {}
        for index, step in enumerate(top.get("steps", [top])):
            args = step.get("args", {})
            if isinstance(args, list):
                params = params or _params_by_step(job, values)
                pairs = zip(args, params.get(index, []), strict=False)
                places = [arg for arg, spelling in pairs if _may_write(spelling)]
            else:
                templates = templates or self._client._template_outputs()
                outputs = templates.get(step.get("template", top.get("template")), [])
                places = [args.get(name, step is top and var(name)) for name in outputs]
            yield from (place.get("var") for place in places if isinstance(place, dict))

    def _report(self, reply: str) -> None:
        details = json.loads(reply)
        for warning in details.get("warnings", []):
            warnings.warn(warning, RuntimeWarning, stacklevel=3)
        if "stdout" in details:
            sys.stdout.write(details["stdout"])
        else:
            self._seen_reply = reply


def _send_converted(
    job: "_native.Job", method: "_native.Method", values: tuple[Any, ...], written: bytes
) -> Reply:
    returning: list[tuple[Array, Array]] = []
    values = tuple([convert(each, written[i] != 0, returning) for i, each in enumerate(values)])
    copies = [pair for pair in returning if not np.may_share_memory(*pair)]
    if copies and method == "post":
        method = "run"
    reply = _native.job_send(job, method, values, written)
    for array, copy in copies if method == "run" else ():
        np.copyto(array, copy)
    return reply


def _params_by_step(job: "_native.Job", values: tuple[Any, ...]) -> dict[int, list[str]]:
    reply, _ = _send_converted(job, "inspect", values, bytes(len(values)))
    launches = json.loads(reply)["launches"]
    return {each["step"]: [param["type"] for param in each["params"]] for each in launches}


def _may_write(spelling: str) -> bool:
    """True of "float*" and of "float (*) [4]"."""
    return "*" in spelling and not spelling.startswith("const ")


def _array_of(output: "_native.Output") -> Array:
    _, code, shape, memory = output
    return np.ndarray(shape, dtype_of(code), memory)


def _unbox(array: Array) -> Any:
    return array if array.ndim else array[()]
