"""expand.py TEMPLATE PROGRAM...: prints a manual as scdoc, so that no fact is written twice.

These lines of the template are replaced:

    @page FILE HEADING   what stands under that heading of a page in docs/
    @flags PROGRAM       the flags in its --help
    @verbs PROGRAM       each verb in its --help, with the flags that are the verb's own
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import Callable, Iterator

DOCS = Path(__file__).resolve().parents[1]
FLAG = re.compile(r"^  (-\w|  ) (--[\w-]+)(?: (\S+))?\s+(.*)", re.MULTILINE)


def escape(text: str) -> str:
    return re.sub(r"([\\*_+]|^[-.#;|\[\]`])", r"\\\1", text)


def entry(term: str, *sentences: str) -> str:
    text = " ".join(part if part.endswith(".") else part + "." for part in sentences)
    return f"{term}\n\t{text}\n\n"


# ---- From Markdown ----


def inline(text: str) -> str:
    text = re.sub(r"\[([^\]]+\.md)\]\([^)]+\)", r"\1", text)
    text = re.sub(r"\[([^\]]+)\]\(([^)#]+)[^)]*\)", r"\1 (\2)", text)
    text = re.sub(r"\[([^\]]+)\]\(#[^)]+\)", r"\1", text)
    parts = re.split(r"`([^`]+)`", text)
    return "".join(
        f"*{escape(part)}*" if i % 2 else escape(part.replace("*", ""))
        for i, part in enumerate(parts)
    )


def table(lines: list[str]) -> Iterator[str]:
    """The first cell is a term, the last explains it, and those between follow under their name."""
    names, _, *rows = ([inline(cell.strip()) for cell in line.split(" | ")] for line in lines)
    for term, *middle, meaning in rows:
        notes = [f"{name}: {cell}" for name, cell in zip(names[1:], middle) if cell]
        yield entry(term, meaning, *notes)


def page(name: str, heading: str) -> Iterator[str]:
    pattern = rf"^(#+) {re.escape(heading)}\n(.*?)(?=^(?!\1#)#+ |\Z)"
    section = re.search(pattern, (DOCS / name).read_text(), re.MULTILINE | re.DOTALL)
    if not section:
        sys.exit(f"docs/{name} has no heading '{heading}', which {sys.argv[1]} includes")
    for block in section[2].strip("\n").split("\n\n"):
        lines = block.splitlines()
        if block.startswith("#"):
            yield f"## {block.lstrip('# ')}\n\n"
        elif block.startswith("|"):
            yield from table([line.strip("|") for line in lines])
        elif block.startswith(("    ", "```")):
            code = "".join(line + "\n" for line in lines if not line.startswith("```"))
            yield f"```\n{code}```\n\n"
        elif re.match(r"(-|\d+\.) ", block):
            for item in re.split(r"^(?:-|\d+\.) ", block, flags=re.MULTILINE)[1:]:
                yield f"{'-' if block[0] == '-' else '.'} {inline(' '.join(item.split()))}\n"
            yield "\n"
        else:
            yield inline(" ".join(lines)) + "\n\n"


# ---- From --help ----


def usage(program: str, *verb: str) -> str:
    (path,) = (path for path in sys.argv[2:] if Path(path).name == program)
    return subprocess.check_output([Path(path).resolve(), *verb, "--help"], text=True)


def flag_entries(text: str) -> Iterator[str]:
    for letter, flag, value, meaning in FLAG.findall(text):
        term = ", ".join(f"*{name}*" for name in (letter.strip(), flag) if name)
        yield entry(term + (f" _{escape(value)}_" if value else ""), escape(meaning))


def flags(program: str) -> Iterator[str]:
    return flag_entries(usage(program))


def verbs(program: str) -> Iterator[str]:
    for verb in re.findall(r"^  ([a-z][a-z-]*) ", usage(program), re.MULTILINE):
        synopsis, summary, *groups = usage(program, verb).split("\n\n")
        selects = any(group.startswith("Selection") for group in groups)
        yield f"## {synopsis}\n\n{escape(summary)}"
        yield " Takes the flags under SELECTING.\n\n" if selects else "\n\n"
        yield from flag_entries("".join(g for g in groups if g.startswith(("Options:", "Fleet:"))))


DIRECTIVES: dict[str, Callable[..., Iterator[str]]] = {"page": page, "flags": flags, "verbs": verbs}


def main() -> None:
    for line in Path(sys.argv[1]).read_text().splitlines(keepends=True):
        if line.startswith("@"):
            name, *arguments = line[1:].strip().split(" ", 2)
            parts = DIRECTIVES[name](*arguments)
            line = "".join(parts).rstrip("\n") + "\n"
        sys.stdout.write(line)


main()
