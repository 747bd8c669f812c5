"""Run every Python block of the README and the manual, and every notebook.

Usage: python docs/run_examples.py [--write] [FILE ...]

Each file runs in a new process and an empty folder. `--write` stores the notebooks' new outputs.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]


def run_page(page: Path, folder: str) -> None:
    """Run the blocks of a Markdown page, in order."""
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    if blocks:
        subprocess.run(
            [sys.executable, "-c", "\n".join(blocks)],
            cwd=folder,
            env=os.environ | {"MPLBACKEND": "Agg"},
            stdout=subprocess.DEVNULL,
            check=True,
        )


def run_notebook(path: Path, folder: str, write: bool) -> None:
    """Execute a notebook."""
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, record_timing=False).execute(cwd=folder)
    if write:
        for cell in notebook.cells:
            if cell.cell_type == "code":  # progress bars and warnings name local paths
                cell.outputs = [out for out in cell.outputs if out.get("name") != "stderr"]
        notebook.metadata.pop("widgets", None)
        nbformat.write(notebook, path)


if __name__ == "__main__":
    named = [Path(name).resolve() for name in sys.argv[1:] if name != "--write"]
    every = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]
    for file in named or sorted(every):
        started = time.monotonic()
        with TemporaryDirectory() as empty:
            if file.suffix == ".md":
                run_page(file, empty)
            else:
                run_notebook(file, empty, "--write" in sys.argv)
        print(f"{file.name}: ran in {time.monotonic() - started:.0f} s", flush=True)
