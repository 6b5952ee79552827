"""Notes as the compiler launcher sends them."""


def note(outcome, cause="", detail="", seconds=1):
    fields = {"outcome": outcome, "cause": cause, "detail": detail, "seconds": seconds}
    return "".join(f"{name}={value}\0" for name, value in fields.items()).encode(errors="surrogateescape")
