"""Clients that misuse a cache port of ours on loopback, for the tests of its bounds and for `make bench`."""

import contextlib
import hashlib
import resource
import socket
import threading

RESULT = f"/bazel/ac/{'a' * 64}"


def field(number, value):
    """A protobuf field that holds text or a message."""
    return varint(number << 3 | 2) + varint(len(value)) + value


def varint(number):
    written = b""
    while number > 127:
        written, number = written + bytes([number & 127 | 128]), number >> 7
    return written + bytes([number])


def digest(content):
    return field(1, hashlib.sha256(content).hexdigest().encode())


def tree_of(contents):
    return field(1, b"".join(field(1, field(2, digest(content))) for content in contents))


def result_of_tree(tree):
    return field(3, field(3, digest(tree)))


def blobs(*contents):
    return {f"/bazel/cas/{hashlib.sha256(content).hexdigest()}": content for content in contents}


def nested_result():
    """By path: a result that names one folder of 5,000 files 5,000 times, and what it needs."""
    tree = tree_of([b"x"] * 5000)
    return blobs(b"x", tree) | {RESULT: result_of_tree(tree) * 5000}


def padded_result():
    """One that is whole, and takes many seconds to read, because its folders are made of tiny unknown fields."""
    trees = [bytes([8, number]) * (7 << 20) for number in range(3)]
    return blobs(*trees) | {RESULT: b"".join(map(result_of_tree, trees))}


def head(method, path, token=None, size=0):
    authorization = f"Authorization: Bearer {token}\r\n" if token else ""
    return f"{method} {path} HTTP/1.1\r\nHost: a\r\n{authorization}Content-Length: {size}\r\n\r\n".encode()


def connect(port, tls=None):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)  # or loopback would buffer whole answers
    client.settimeout(30)
    client.connect(("127.0.0.1", port))
    return tls.wrap_socket(client) if tls else client


@contextlib.contextmanager
def held_open(port, count, sent=b"", tls=None):
    """Connections that send this, and then neither send nor read."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            with contextlib.suppress(OSError):  # the server may hang up at any point
                stack.enter_context(connect(port, tls)).sendall(sent)
        yield


@contextlib.contextmanager
def asking(port, count, request, tls=None):
    """Clients that repeat a request as soon as it is answered, and hang up at the end."""
    stopping = threading.Event()

    def repeat():
        while not stopping.is_set():
            with contextlib.suppress(OSError), connect(port, tls) as client:
                client.sendall(request)
                client.settimeout(0.5)
                while not stopping.is_set():
                    with contextlib.suppress(TimeoutError):
                        client.recv(1)
                        break

    threads = [threading.Thread(target=repeat) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()
