"""The two ways in which a node is refused."""

from edgec.errors import ModelError


class Unsupported(ModelError):
    """Valid ONNX that edgec does not compile. These are gathered, so that one message lists them all."""


class Invalid(ModelError):
    """A part of the file that breaks the ONNX specification."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Invalid(problem)
