class Error(Exception):
    """A failure that the daemon or the library reported.

    `kind` is one of the protocol's, such as "compile_failed", or "disconnected". `field` is the
    part of the request at fault, and `log` what the compiler or the device said; either may be "".
    """

    __module__ = "kjit"

    def __init__(self, kind: str, message: str, field: str = "", log: str = "") -> None:
        super().__init__(kind, message, field, log)
        self.kind, self.message, self.field, self.log = kind, message, field, log

    def __str__(self) -> str:
        place = f" at {self.field}" if self.field else ""
        return f"{self.kind}{place}: {self.message}\n{self.log}".rstrip()
