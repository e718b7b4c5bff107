"""Runs the Python and shell snippets of a page here, with whichever pymoose is installed."""

import re
import subprocess
import sys
from pathlib import Path

SNIPPET = re.compile(r"(?:<!-- file: (\S+) -->\n)?```(python|sh)\n(.*?)```", re.DOTALL)

page = Path(sys.argv[1])
text, scope = page.read_text(), {"__name__": "__main__"}
snippets = list(SNIPPET.finditer(text))
assert snippets, f"{page} has no snippets"
try:
    for snippet in snippets:
        file, language, source = snippet.groups()
        if file:
            Path(file).write_text(source)
        if language == "python":
            # With the page's own line numbers, errors quote the right line.
            padding = "\n" * text.count("\n", 0, snippet.start(3))
            exec(compile(padding + source, page, "exec"), scope)
        else:
            subprocess.run(["bash", "-ec", source], check=True)
finally:
    for server in scope.get("servers", []):
        server.kill()
print(f"{page.name}: {len(snippets)} snippets ran")
