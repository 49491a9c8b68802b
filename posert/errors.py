"""Every failure that a user can cause."""


class PoseError(Exception):
    """Base of all posert errors. The message names what was found and what to do about it."""


class InputError(PoseError, ValueError):
    """An argument, image, mesh or labels file cannot be used."""


class ModelError(PoseError):
    """A `.pose` or `.pt` file is damaged, unsafe or of the wrong kind."""


class BackendError(PoseError):
    """A backend cannot run here, or gave wrong answers."""


class SourceError(PoseError):
    """A camera, stream or video cannot be opened or written."""


class ExportError(PoseError):
    """An exported or quantised graph disagrees with its original."""
