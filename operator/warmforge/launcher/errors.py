"""The two reasons for which a command runs just as it was typed."""


class NotACompile(Exception):
    """A link, a question about the compiler, or a trial compile. No statistic counts it."""


class Uncacheable(Exception):
    """A real compile whose outputs a cache cannot track. The agent turns `cause` and `detail` into a sentence."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(cause, detail)
        self.cause, self.detail = cause, detail
