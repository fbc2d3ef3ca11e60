"""Writes the files that are generated from the code. A test fails when one of them is out of date."""

from pathlib import Path

import yaml

from bulkhead.api import crd
from hack import reference

ROOT = Path(__file__).parent.parent
NOTICE = "Generated from the code by `make generate`. Do not edit."


def files() -> dict[Path, str]:
    generated = {}
    for definition in crd.definitions():
        text = f"# {NOTICE}\n" + yaml.safe_dump(definition, sort_keys=False, width=120)
        for folder in ("crds", "charts/bulkhead/files/crds"):
            generated[ROOT / folder / f"{definition['spec']['names']['plural']}.yaml"] = text
    for name, page in (("api", reference.api()), ("metrics", reference.metrics()), ("commands", reference.commands())):
        generated[ROOT / "docs" / "reference" / f"{name}.md"] = f"<!-- {NOTICE} -->\n\n{page}"
    return generated


if __name__ == "__main__":
    for path, text in files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
