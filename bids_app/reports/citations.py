"""The works that a methods text can cite, as ``[@key]``."""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path

REFERENCES = tomllib.loads(Path(__file__).with_name("references.toml").read_text(encoding="utf-8"))
_CITATION = re.compile(r"\[(@\w+(?:; @\w+)*)\]")


def resolve_citations(sentences: Iterable[str]) -> tuple[str, list[str]]:
    """Join sentences into a paragraph with author-year citations, and list its references."""
    cited: set[str] = set()

    def in_text(match: re.Match[str]) -> str:
        keys = re.findall(r"\w+", match[1])
        if not REFERENCES.keys() >= set(keys):  # a user's label that only looks like a citation
            return match[0]
        cited.update(keys)
        return "(" + "; ".join(REFERENCES[key][0] for key in keys) + ")"

    text = _CITATION.sub(in_text, " ".join(dict.fromkeys(sentences)))
    return text, sorted(REFERENCES[key][1] for key in cited)
