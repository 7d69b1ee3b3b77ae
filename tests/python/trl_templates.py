"""The makers' chat templates that come with TRL, read in place."""

import importlib.util
from pathlib import Path

TRL_TEMPLATES = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
