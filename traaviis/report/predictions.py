"""An evaluation's changes as SWE-bench predictions."""

import json
from collections.abc import Iterator

from traaviis.objects.documents import REPOSITORY
from traaviis.objects.refusal import UsageFault
from traaviis.objects.store import Store
from traaviis.report.contents import ReportData
from traaviis.runs.explaining import Explainer


def render(store: Store, contents: ReportData) -> Iterator[str]:
    if contents.kept.header.substrate_profile != REPOSITORY:
        cause = f"{contents.kept.name} is of worlds, and has no diffs"
        raise UsageFault("KIND_MISMATCH", cause, "write it as .csv")
    explainer = Explainer(store)
    for model, record in contents.each_attempt():
        diff = explainer.explain(record.episode_id).diff if record.episode_id else b""
        fields = {"instance_id": record.name, "model_name_or_path": model}
        yield json.dumps({**fields, "model_patch": diff.decode(errors="surrogateescape")}) + "\n"
