"""The error for a user's mistake, which the command tells apart from a fault of ours."""


class NotConverged(UserWarning):
    """A fit's chains disagree, or have not mixed."""


class InputError(ValueError):
    """Data, a file or an argument cannot be used. The message names the cause and the remedy."""
