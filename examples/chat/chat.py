"""Chats in the terminal with a model that never sees what you write, and that you never see.

    optimum-cli export onnx -m HuggingFaceTB/SmolLM2-135M-Instruct smol
    python examples/chat/chat.py smol

It imports the model, starts three servers on this machine, and talks to them as a client. The
turns are in ChatML if the tokenizer knows it. Any other model, such as GPT-2, continues the text.
"""

import argparse
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pymoose as pm
from tokenizers import CompiledTokenizer, Tokenizer

SERVERS = ["bob", "carol", "dave"]
END = "<|im_end|>"


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def serving(moose: str, model: Path, options: list[str]) -> Iterator[Path]:
    """What the model's owner and the servers' operators do. It gives their folder."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        importing = ["import", model.resolve(), "-o", ".", "--parties", ",".join(SERVERS), *options]
        roles = [f"{role}={free_address()}" for role in SERVERS]
        for arguments in importing, ["init", "alice", *roles]:
            subprocess.run([moose, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        for role in SERVERS:
            command = [moose, "serve", "--role", role, "graph.json", "--log", "error"]
            server = stack.enter_context(subprocess.Popen(command, cwd=folder))
            stack.callback(server.terminate)
        yield folder


def chat(conversation: pm.Conversation, tokenizer: CompiledTokenizer) -> None:
    """What the client does."""
    closing = ""
    while True:
        try:
            text = input("you> ")
        except EOFError:
            return
        if conversation.stop_token is not None:
            text = f"{closing}<|im_start|>user\n{text}{END}\n<|im_start|>assistant\n"
        if not (prompt := tokenizer.encode(text).ids):
            continue
        decoder = tokenizer.decode_stream(skip_special_tokens=True)
        print("model> ", end="", flush=True)
        for (token,) in conversation.send(prompt):
            print(decoder.step(int(token)) or "", end="", flush=True)
            closing = "\n" if token == conversation.stop_token else f"{END}\n"
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("export", type=Path, help="a folder with model.onnx and tokenizer.json")
    parser.add_argument("--tokens", default="48", help="the most tokens of a reply")
    parser.add_argument("--temperature", default="0", help="0 takes the likeliest token")
    parser.add_argument("--moose", default="moose", help="the command")
    given = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(given.export / "tokenizer.json")).compile()
    options = ["--generate", given.tokens, "--temperature", given.temperature, "--conversation"]
    if (stop := tokenizer.token_to_id(END)) is not None:
        options += ["--stop-token", str(stop)]
    with (
        serving(given.moose, given.export / "model.onnx", options) as folder,
        pm.Client("alice", folder / "cluster.toml") as client,
        pm.Conversation(client, folder / "graph.json") as conversation,
    ):
        chat(conversation, tokenizer)


if __name__ == "__main__":
    main()
