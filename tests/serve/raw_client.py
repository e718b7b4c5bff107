"""proto/moose.proto spoken by hand, so that a test can send what Moose's own client never would."""

import base64
import json
import socket
import ssl
from collections import defaultdict
from contextlib import suppress

from blake3 import blake3
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived, RequestReceived, StreamEnded, StreamReset
from h2.exceptions import StreamClosedError
from servers import FEATURES, SERVERS

PROTOCOL = 6
CONTROL = 2**32 - 1
NONCE = bytes(32)
GRPC = ("content-type", "application/grpc")


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def fields(message):
    rest = iter(message)

    def number():
        byte = next(rest, None)
        return byte if byte is None or byte < 128 else byte & 127 | number() << 7

    found = {}
    while tag := number():
        found[tag >> 3] = bytes(next(rest) for _ in range(number())) if tag & 7 else number()
    return found


def framed(message):
    return b"\0" + len(message).to_bytes(4, "big") + message


def data(payload, step=CONTROL, chunk=0, more=0):
    return field(2, field(1, step) + field(2, chunk) + field(4, more) + field(5, payload))


class Line:
    """One connection."""

    def __init__(self, port, key):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.load_cert_chain(key)
        self.socket = context.wrap_socket(socket.create_connection(("127.0.0.1", port), 60))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.http, self.received, self.ended = H2Connection(), defaultdict(bytes), set()
        self.http.initiate_connection()
        self.id = fields(self.unary("/moose.v1.Party/Greet", b""))[3]

    def flush(self):
        self.socket.sendall(self.http.data_to_send())

    def read(self):
        if not (arrived := self.socket.recv(1 << 16)):
            raise ConnectionError("the server closed the connection")
        for event in self.http.receive_data(arrived):
            if isinstance(event, DataReceived):
                self.received[event.stream_id] += event.data
                self.http.acknowledge_received_data(len(event.data), event.stream_id)
            elif isinstance(event, StreamEnded | StreamReset):
                self.ended.add(event.stream_id)
        self.flush()

    def open(self, path, **binary):
        headers = [(":method", "POST"), (":scheme", "https"), (":authority", "moose")]
        headers += [(":path", path), GRPC]
        headers += [
            (f"moose-{name}-bin", base64.b64encode(value)) for name, value in binary.items()
        ]
        self.http.send_headers(number := self.http.get_next_available_stream_id(), headers)
        self.flush()
        return Stream(self, number)

    def unary(self, path, message, **binary):
        stream = self.open(path, **binary)
        stream.send(message)
        stream.end()
        return next(stream, None)


class Stream:
    """Iterates over the messages that arrive."""

    def __init__(self, line, number):
        self.line, self.number = line, number

    def write(self, raw):
        http = self.line.http
        while raw and self.number not in self.line.ended:
            room = min(http.local_flow_control_window(self.number), http.max_outbound_frame_size)
            if room == 0:
                self.line.read()
                continue
            http.send_data(self.number, raw[:room])
            self.line.flush()
            raw = raw[room:]

    def send(self, *messages):
        self.write(b"".join(map(framed, messages)))

    def end(self):
        try:
            self.line.http.end_stream(self.number)
        except StreamClosedError:
            return
        self.line.flush()

    def __iter__(self):
        return self

    def __next__(self):
        while True:
            held = self.line.received[self.number]
            if len(held) >= (end := 5 + int.from_bytes(held[1:5], "big")):
                self.line.received[self.number] = held[end:]
                return held[5:end]
            if self.number in self.line.ended:
                raise StopIteration
            self.line.read()

    def abort(self):
        """Why the server gave up."""
        return next(fields(body[4]) for body in map(fields, self) if 4 in body)[4].decode()

    def control(self):
        """The server's next message about the run itself, or None if it has given up."""
        messages = (fields(body[2]) for body in map(fields, self) if 2 in body)
        return next((m.get(5, b"") for m in messages if m.get(1) == CONTROL and 2 not in m), None)


class RawClient:
    """A starter, connected to each server."""

    def __init__(self, cluster, key=None, role="alice", graph="graph.json", servers=SERVERS):
        self.role, key = role, key or f"keys/{role}.key"
        self.lines = {it: Line(cluster.ports[it], cluster.folder / key) for it in servers}
        inspected = cluster.moose("inspect", graph, "--json", cwd=cluster.folder).stdout
        self.digest, self.sequence = bytes.fromhex(json.loads(inspected)["digest"]), 0
        text = (cluster.folder / key).read_text()
        self.certificate = ssl.PEM_cert_to_DER_cert(text[text.index("-----BEGIN CERT") :])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for line in self.lines.values():
            line.socket.close()

    def new_start(self):
        self.sequence += 1
        ids = [b"", *(line.id for line in self.lines.values())]
        return field(1, self.digest) + field(2, self.sequence) + b"".join(field(3, s) for s in ids)

    def start(self, start=None, roles=None):
        start = self.new_start() if start is None else start
        headers = {"role": self.role.encode(), "start": start}
        path = "/moose.v1.Party/Run"
        return {role: self.lines[role].open(path, **headers) for role in roles or self.lines}

    def opening(self, shape=(1, FEATURES)):
        """The frames that an honest client begins with."""
        scalar = {"dtype": "float64", "fixed": None, "weak": False}
        description = {
            "commitment": list(blake3(NONCE).digest()),
            "certificate": list(blake3(self.certificate).digest()),
            "unlinked": [],
            "loads": [[0, {"Tensor": {"scalar": scalar, "shape": list(shape)}}]],
            "offer": {"epochs": [], "would_keep": False},
        }
        hello = field(1, field(1, PROTOCOL) + field(3, self.digest))
        return [hello, data(bytes(32), chunk=1), data(json.dumps(description).encode())]

    def agreed(self):
        """The streams of a run whose servers wait for the input."""
        streams = self.start()
        for stream in streams.values():
            stream.send(*self.opening())
        for stream in streams.values():
            _opening, digest = stream.control(), stream.control()
            stream.send(data(digest[:33] + NONCE))
        return streams


def greet_once(listener, key, greeting):
    """Answers one call as a party with this key and greeting."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key)
    listener.settimeout(60)
    with context.wrap_socket(listener.accept()[0], server_side=True) as link:
        http = H2Connection(H2Configuration(client_side=False))
        http.initiate_connection()
        link.sendall(http.data_to_send())
        while arrived := link.recv(1 << 16):
            for event in http.receive_data(arrived):
                if isinstance(event, RequestReceived):
                    http.send_headers(event.stream_id, [(":status", "200"), GRPC])
                    http.send_data(event.stream_id, framed(greeting))
                    http.send_headers(event.stream_id, [("grpc-status", "0")], end_stream=True)
                    link.sendall(http.data_to_send())
                    with suppress(OSError):
                        while link.recv(1 << 16):
                            pass
                    return
