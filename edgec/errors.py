"""The one family of exceptions that edgec raises. A message names the cause and the cure."""


class EdgecError(Exception):
    """Base of every error that edgec raises on purpose."""


class UsageError(EdgecError):
    """An option, an array, a board file or an output folder that cannot be used."""


class ProgramError(EdgecError):
    """A kernel that is ill-formed: wrong types, an access outside its buffer, unsupported syntax."""


class ScheduleError(EdgecError):
    """A schedule primitive that does not apply, or that would change a result."""


class ModelError(EdgecError):
    """A model file that is damaged or that uses something unsupported."""


class CompileError(EdgecError):
    """Code generation failed."""


class DeviceError(EdgecError):
    """A board or an emulator could not run the code, or the code failed there."""
