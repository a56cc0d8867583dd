"""Print settings.md from the declarations: `python docs/make_settings.py > docs/settings.md`."""

import json

from drim_dist.config import LARGE_LOG, LARGE_LOG_EVENTS, PRESETS, Settings

HEAD = f"""# Settings

Change one with `--set KEY=VALUE`, in a `--config` file, or as a keyword of `drim_dist.train`.
A large log has over {LARGE_LOG_EVENTS:,} events. `paper-books` is `paper-ours` with a history
of 10. `docs/make_settings.py` writes this page.

| Setting | Default | Large log | `paper-ours` | Meaning |
|---|---|---|---|---|
"""


def page() -> str:
    lines = []
    for name, field in Settings.model_fields.items():
        recipes = {name: field.default}, LARGE_LOG, PRESETS["paper-ours"]
        values = [json.dumps(each[name]).strip('"') if name in each else "" for each in recipes]
        lines.append(f"| `{name}` | {' | '.join(values)} | {field.description} |\n")
    return HEAD + "".join(lines)


if __name__ == "__main__":
    print(page(), end="")
