"""The exceptions that fastdenoise raises. Each message is one line that names the value and the remedy."""


class FastdenoiseError(ValueError):
    """Base class of the errors that a user can correct."""


class SettingError(FastdenoiseError):
    """An argument or setting is invalid."""


class DataError(FastdenoiseError):
    """An array or file cannot be denoised as it is."""


class UnavailableError(FastdenoiseError):
    """A requested device, backend or extra is absent."""
