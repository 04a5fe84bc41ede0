"""`verify-bundle`: check a package, its archive, or a packed environment. It runs nothing."""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

import click

from traaviis.formats.admission import PackageFiles, admit_members, admit_package
from traaviis.formats.packages import BUNDLE, is_package
from traaviis.objects.refusal import Disagreement, Refusal, Unsupported
from traaviis.objects.store import Store, Transaction
from traaviis.plumbing.open_environment import open_environment
from traaviis.terminal.console import json_option, print_json, say
from traaviis.terminal.stores import store_for


@dataclass
class BundleCheck:
    env_id: str | None = None
    bundle_id: str | None = None
    faults: list[Refusal] = field(default_factory=list)


def verify_bundle(name: str | Path, store: Store | None = None) -> BundleCheck:
    """A folder or a file needs no store, and is not taken into one."""
    with contextlib.ExitStack() as stack:
        try:
            folder = _open(stack, name, store)
        except Disagreement as fault:
            return BundleCheck(faults=[fault])
        try:
            return BundleCheck(*admit_package(folder))
        except Refusal as fault:
            return BundleCheck(faults=_faults(folder, fault))


def _open(stack: contextlib.ExitStack, name: str | Path, store: Store | None) -> PackageFiles:
    if os.path.isfile(name) or is_package(name) or Path(name, BUNDLE).exists():
        return PackageFiles.open(Transaction(stack.enter_context(Store.temporary())), Path(name))
    store = store or stack.enter_context(store_for(name))
    return PackageFiles.of_bundle(Transaction(store), open_environment(store, name).bundle_id, name)


def _faults(folder: PackageFiles, fault: Refusal) -> list[Refusal]:
    """An altered file is named as a member, and by what it does to the ids."""
    try:
        admit_members(folder)
    except Refusal as as_member:
        return [as_member] if str(as_member) == str(fault) else [as_member, fault]
    if isinstance(fault, Unsupported):
        raise fault
    return [fault]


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
