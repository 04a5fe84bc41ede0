"""`push` and `pull`, through a folder, an S3 server and a web server, all on loopback."""

import functools
import http.server
import threading

import boto3
import pytest
from moto.server import ThreadedMotoServer
from objects.test_store import overwrite
from support import ANSWER, read_tree, sh

from traaviis import Store
from traaviis.objects import ids
from traaviis.sharing.remotes import place_of_object

SOLUTION = ids.object_id(b"yes, the solution")


@pytest.fixture
def source(bench):
    bench.shell_lab("a", "b", extra='solution = "s"').write(
        {"lab/s/answer.txt": "yes, the solution"}
    )
    bench.packed().evaluate("--name=fïrst run", *sh(ANSWER))
    return bench


@pytest.fixture(params=["folder", "s3", "http"])
def addresses(request, bench, stranger):
    """Where to push, and where to pull."""
    folder = bench / "remote dir"
    if request.param == "folder":
        yield folder, folder
    elif request.param == "http":
        handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=bench.path)
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            server.socket.listen(64)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            yield folder, f"http://127.0.0.1:{server.server_address[1]}/remote%20dir/"
            server.shutdown()
    else:
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        client = boto3.client(
            "s3", "us-east-1", endpoint_url=url, aws_access_key_id="a", aws_secret_access_key="b"
        )
        client.create_bucket(Bucket="results")
        for place in (bench, stranger):
            place.env |= {
                "AWS_ENDPOINT_URL": url,
                "AWS_ACCESS_KEY_ID": "a",
                "AWS_SECRET_ACCESS_KEY": "b",
            }
            place.env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}
        yield "s3://results/team", "s3://results/team"
        server.stop()


def test_only_missing_objects_travel_and_what_arrives_verifies(source, stranger, addresses):
    there, back = addresses
    first = source.run("push", there, "lab", "fïrst run", "--json").json
    assert stranger.run("pull", back, "--json").json == first
    assert stranger.run("show-ref").out == source.run("show-ref").out
    stranger.run("verify-eval", "fïrst run")
    stranger.run("check", "lab", "--repeat=1")
    source.evaluate("--name=second", *sh("true"))
    second = source.run("push", there, "second", "lab", "--json").json
    assert 0 < second["objects"] < first["objects"] / 2
    assert stranger.run("pull", back, "second", "--json").json["objects"] == second["objects"]
    stranger.refuses("NAME_UNKNOWN", "pull", back, "third")


def test_pulling_heals_a_damaged_object(source, stranger):
    source.run("push", "remote", "lab")
    stranger.run("pull", source / "remote")
    with Store(stranger / ".trvs") as store:
        overwrite(store, SOLUTION, store.record(SOLUTION)[:-1])
    stranger.run("fsck", code=1)
    assert stranger.run("pull", source / "remote", "--json").json["objects"] == 1
    stranger.run("fsck")


@pytest.mark.parametrize("damage", ["missing", "flipped", "swapped"])
def test_a_broken_transfer_moves_no_ref_and_the_next_goes_on(source, stranger, damage):
    whole = source.run("push", "remote", "lab", "--json").json["objects"]
    file = source / "remote" / place_of_object(SOLUTION)
    other = (source / "remote" / place_of_object(ids.object_id(b"no\n"))).read_bytes()
    file.write_bytes(other if damage == "swapped" else file.read_bytes()[:-40] + bytes(40))
    if damage == "missing":
        file.unlink()
    assert file.name in stranger.refuses("REMOTE_CORRUPT", "pull", source / "remote").err
    assert (stranger.run("show-ref").out, stranger.run("fsck").code) == ("", 0)
    file.unlink(missing_ok=True)
    assert source.run("push", "remote", "lab", "--json").json["objects"] == 1
    assert 0 < stranger.run("pull", source / "remote", "--json").json["objects"] < whole


def test_a_push_that_fails_midway_publishes_no_name(source, stranger):
    source.write({f"remote/{place_of_object(SOLUTION)[:10]}": "in the way"})
    source.refuses("REMOTE_UNREACHABLE", "push", "remote", "lab")
    assert stranger.run("pull", source / "remote", "--json").json["names"] == []


def test_names_are_not_replaced_unasked_and_solutions_can_stay_home(source, stranger):
    source.run("push", "remote", "lab", "--no-solutions")
    assert not (source / "remote" / place_of_object(SOLUTION)).exists()
    stranger.run("pull", source / "remote")
    stranger.run("verify-bundle", "lab")
    before = read_tree(source / "remote")
    source.shell_lab("c").packed().refuses("REF_CONFLICT", "push", "remote", "lab")
    assert read_tree(source / "remote") == before
    source.run("push", "remote", "lab", "--force")
    stranger.refuses("REF_CONFLICT", "pull", source / "remote")
    stranger.run("pull", source / "remote", "--force")
    assert list(stranger.run("show-ref", "tasks/", "--json").json) == ["tasks/lab/c"]


def test_what_is_no_remote_is_refused(source):
    source.refuses("REMOTE_MISSING", "pull", "lab")
    source.refuses("REMOTE_UNSUPPORTED", "pull", "zip://a::b")
    source.refuses("REMOTE_READ_ONLY", "push", "http://127.0.0.1:9/x", "lab")
    source.write({"newer/trvs-remote.json": '{"remote_version": "traaviis.remote.v9"}'})
    source.refuses("REMOTE_FORMAT", "push", "newer", "lab")
