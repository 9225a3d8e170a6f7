"""A caller's mistakes raise. A model's mistakes never do: they are results."""


class RefractionError(Exception):
    """The base of every error that Refraction raises on purpose."""


class CatalogError(RefractionError):
    """A catalog cannot be read."""


class OptionError(RefractionError):
    """An option, a memory or an answer is not one that Refraction can use."""


class HistoryError(OptionError):
    """The messages of a conversation are malformed, or past a limit."""


class PolicyWarning(UserWarning):
    """A part of a policy has no effect on a catalog."""


class FileError(RefractionError):
    """A file cannot be read or written, or is not in the format that it should be. The message says why."""


class EngineError(RefractionError):
    """An engine is not installed, or could not finish."""


class MissingConversationError(OptionError):
    """A guard needs to know whose calls these are."""


class LedgerError(RefractionError):
    """The ledger cannot be reached, or is not one that this release can read."""


class FormatError(LedgerError):
    """A later release wrote the ledger."""


class UnresolvedError(RefractionError):
    """A reference has no value."""
