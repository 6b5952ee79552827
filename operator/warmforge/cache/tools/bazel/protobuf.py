"""Reads the protobuf encoding. The cache needs so few of Bazel's fields that generated classes would not pay."""

from collections.abc import Iterator


class MalformedMessage(ValueError):
    pass


def fields(message: bytes, number: int) -> Iterator[bytes]:
    """Each value of the field `number`, which must hold text or messages."""
    end = 0
    while end < len(message):
        found, start, end = read_field(message, end, len(message))
        if found == number:
            yield message[start:end]


def read_field(message: bytes, position: int, limit: int) -> tuple[int, int, int]:
    """The number of the field at `position`, and the start and end of its value. A numeric field has the number 0."""
    tag, start = _varint(message, position, limit)
    number = 0
    match tag & 7:
        case 2:
            length, start = _varint(message, start, limit)
            number, end = tag >> 3, start + length
        case 0:
            _, end = _varint(message, start, limit)
        case 1:
            end = start + 8
        case 5:
            end = start + 4
        case _:
            raise MalformedMessage("unknown wire type")
    if end > limit:
        raise MalformedMessage("cut short")
    return number, start, end


def _varint(message: bytes, start: int, end: int) -> tuple[int, int]:
    if start < end and message[start] < 0x80:
        return message[start], start + 1
    value = 0
    for index, byte in enumerate(message[start : min(start + 10, end)]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise MalformedMessage("unfinished number")
