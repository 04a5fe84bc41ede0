"""A scripted stand-in for a real agent: it sets the rotor, clears the fault, and waits."""

import json
import sys

TARGET = [0, 256, 0, 0]


def send(message):
    print(json.dumps(message), flush=True)
    return json.loads(sys.stdin.readline())["observation"]


def claim(sequence, operation, target, **payload):
    event = {"writer_id": 1, "sequence": sequence}
    return {**event, "operation": operation, "target": target, "payload": payload}


greeting = json.loads(sys.stdin.readline())
print("objective:", greeting["objective"], file=sys.stderr)

claims = [claim(1, "SetRotor", "sp", rotor=TARGET), claim(2, "ResetFault", "ob")]
seen = send({"op": "step", "claims": claims})
while seen["poses"]["ob"] != TARGET and seen["epochs_left"]:
    seen = send({"op": "step"})
send({"op": "finish"})
