"""Random worlds agree across the verifiers, and random input is only ever refused."""

import contextlib
import json
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT

from traaviis.engine.scenario import default_scenario, make_scenario, scenario_id
from traaviis.engine.verifiers import NAMES, films
from traaviis.engine.world import lower
from traaviis.objects.refusal import Refusal

VECTORS = json.loads((ROOT / "tests/vectors/worlds.json").read_text("utf-8"))
SOURCES = [case["source"] for case in VECTORS["cases"] + VECTORS["invalid"]]
TOKENS = [
    *"[](){}:;,.=*-_ \n\t\x85\ufeff\ud800é²٣019",
    *["--sig-->", "--socket-->", "~~t~~>", "rotor=", "n=", "every ", "once at ", "phase "],
    *["profile ", "identity", "mode=", "body=", "*2", "9" * 4400],
]


def lanes(width):
    top = 1 << width
    lane = st.sampled_from([0, 1, top // 2 - 1, top // 2, top - 1]) | st.integers(0, top - 1)
    return st.lists(lane, min_size=4, max_size=4)


def dotted(numbers):
    return ".".join(map(str, numbers))


@st.composite
def runs(draw):
    """The lines of a world inside every verifier's domain, its faults and its batches."""

    def names(stem, least, most):
        return [f"{stem}{number * 5}" for number in range(draw(st.integers(least, most)))]

    def pick(choices):
        return draw(st.sampled_from(choices))

    once = {name: draw(st.integers(1, 3)) for name in names("once", 1, 2)}
    lines = [f"[pulser:{name}](once at {epoch})" for name, epoch in once.items()]
    periodic, relays, doors = names("P", 1, 2), names("r", 0, 3), names("d", 0, 2)
    for name in periodic:
        period = draw(st.integers(1, 4))
        lines.append(f"[pulser:{name}](every {period}, phase {pick(range(period))})")
    lines += [f"[relay:{name}]" for name in relays] + [f"[door:{name}]" for name in doors]
    widths = {name: draw(st.integers(1, 9) | st.integers(1, 130)) for name in names("s", 0, 3)}
    orbs = draw(st.permutations(names("o", len(widths), 4)))
    lines += [f"[orb:{name}]" for name in orbs]
    for (name, w), orb in zip(widths.items(), orbs, strict=False):
        shape = f"w={w}, n={pick(range(w + 1))}, {pick(['configurable', 'configurable', ''])}"
        lines.append(f"[spinner:{name}]({shape}, rotor={dotted(draw(lanes(w)))})")
        lines.append(f"[{name}] --socket--> [{orb}]")
    for name in [*widths, *relays, *doors]:
        if name in widths or pick([True, True, False]):
            lines.append(f"[{pick([*periodic, *once, *relays])}] --sig--> [{name}]")
    boxes, sends = names("m", 0, 2), Counter()
    lines += [f"[mailbox:{name}](w=5, cap={pick([1, 2, 3])}){{}}" for name in boxes]
    for tag in names("t", 0, 4 if boxes else 0):
        source = pick(list(once))
        sends[once[source]] += 1
        lines.append(f"[{source}] ~~{tag}~~> [{pick(boxes)}] (body={dotted(draw(lanes(5)))})")

    def claim():
        target = pick([*widths, *orbs, "né"])
        event = {"writer_id": pick([0, 14 if sends else 15]), "sequence": pick([0, 1, 2])}
        if (target in orbs) == pick([True, True, False]):
            return event | {"operation": "ResetFault", "target": target, "payload": {}}
        rotor = draw(lanes(widths.get(target, 4)))
        rotor[0] += pick([0, 0, 0, -1, 1])
        return event | {"operation": "SetRotor", "target": target, "payload": {"rotor": rotor}}

    batches = [
        [claim() for _ in range(min(pick([0, 0, 1, 2, 4]), 4 - sends[epoch]))]
        for epoch in range(1, draw(st.integers(4, 12)))
    ]
    return lines, [orb for orb in orbs if pick([False, True])], batches


@st.composite
def damaged_sources(draw):
    text = draw(st.sampled_from(SOURCES))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        end = start + draw(st.integers(0, 4))
        text = text[:start] + draw(st.sampled_from(TOKENS)) + text[end:]
    return text


@settings(max_examples=150)
@given(runs())
def test_the_three_verifiers_agree(run):
    lines, faults, batches = run
    world = lower("\n".join(lines))
    scenario = make_scenario(world, faults, batches)
    reference, native, oracle = (list(films(name, world, scenario)) for name in NAMES)
    assert len(reference) == len(batches)
    assert reference == native
    assert reference == oracle


@given(runs())
def test_the_order_of_lines_and_of_a_batch_changes_nothing(run):
    lines, faults, batches = run
    world, mirrored = lower("\n".join(lines)), lower("\n".join(lines[::-1]))
    assert (world.id, world.formatted) == (mirrored.id, mirrored.formatted)
    one = make_scenario(world, faults, batches)
    other = make_scenario(world, faults[::-1], [batch[::-1] for batch in batches])
    assert scenario_id(one) == scenario_id(other)
    assert list(films("reference", world, one)) == list(films("reference", mirrored, other))


@settings(max_examples=500)
@given(damaged_sources() | st.text() | st.lists(st.sampled_from(TOKENS)).map("".join))
def test_any_text_is_a_world_or_a_refusal(text):
    try:
        world = lower(text)
    except Refusal as refusal:
        assert refusal.code.startswith("WRL_")
        assert refusal.cause.startswith("line ")
        assert (refusal.cause + refusal.hint).isprintable()
    else:
        assert lower(world.formatted).id == world.id


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda values: st.lists(values, max_size=4) | st.dictionaries(st.text(max_size=3), values),
    max_leaves=4,
)


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@settings(max_examples=200)
@given(st.data(), JSON)
def test_any_damage_to_a_scenario_runs_or_is_refused(data, junk):
    world = lower(SOURCES[0])
    scenario = default_scenario(world)
    holder, key = data.draw(st.sampled_from(list(places(scenario))))
    holder[key] = junk
    with contextlib.suppress(Refusal):
        assert list(films("reference", world, scenario)) == list(films("oracle", world, scenario))
