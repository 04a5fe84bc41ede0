"""`verify-bundle`: check a package, its archive, or a packed environment. It runs nothing."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import click

from traaviis.objects.refusal import Disagreement, Refusal
from traaviis.objects.store import Batch, Store
from traaviis.plumbing.console import json_option, print_json, say
from traaviis.plumbing.open_environment import is_package, open_environment, store_for
from traaviis.substrates.admission import Folder, admit_members, admit_package


@dataclass
class BundleCheck:
    env_id: str | None = None
    bundle_id: str | None = None
    faults: list[Refusal] = field(default_factory=list)


def verify_bundle(name: str | Path, store: Store | None = None) -> BundleCheck:
    """A folder or a file needs no store, and is not taken into one."""
    found = BundleCheck()
    with contextlib.ExitStack() as stack:
        try:
            if (
                os.path.isfile(name)
                or is_package(name)
                or Path(name, "TRAAVIIS_BUNDLE.json").exists()
            ):
                folder = Folder.open(Batch(stack.enter_context(Store.temporary())), Path(name))
            else:
                store = store or stack.enter_context(store_for(name))
                bundle_id = open_environment(store, name).labels.bundle_id
                if bundle_id is None:
                    raise Refusal(
                        "ENV_MISSING", f"{name} has no package here", "pack it, or pull it"
                    )
                folder = Folder.of_bundle(Batch(store), bundle_id, name)
        except Disagreement as fault:
            return BundleCheck(faults=[fault])
        # Both, so that an altered file is named as a member and by what it does to the ids.
        for admit in (admit_members, admit_package):
            try:
                found.env_id, found.bundle_id = admit(folder)
            except Refusal as fault:
                if fault.code == "SUBSTRATE_NOT_EVALUABLE" and not found.faults:
                    raise
                if str(fault) not in map(str, found.faults):
                    found.faults.append(fault)
    return BundleCheck(faults=found.faults) if found.faults else found


@click.command("verify-bundle")
@click.argument("environment", metavar="ENV")
@json_option
def command(environment: str, as_json: bool) -> int:
    """Derive every id of a package again, and check that no file is missing, extra or altered.

    \b
    Example:
      trvs verify-bundle lab-pkg
    """
    found = verify_bundle(environment)
    for fault in found.faults:
        say(str(fault), err=True)
    if found.faults:
        say(f"next: {found.faults[0].hint}", err=True)
    if as_json:
        faults = [{"code": fault.code, "cause": fault.cause} for fault in found.faults]
        print_json({**vars(found), "outcome": "mismatch" if faults else "closed", "faults": faults})
    elif not found.faults:
        say(f"closed\n{found.env_id}\n{found.bundle_id}")
    return int(bool(found.faults))
