"""Replays recordings of Kueue's decisions on the engine in memory: python -m tests.replay FILE..."""

import json
import sys
from pathlib import Path

import yaml

from kwota.api.config import FairSharingConfig
from tests.support import objects
from tests.support.sim import Sim

# Every other recording must replay exactly. Each of these must do so up to its step, and differ there.
KNOWN_DIFFERENCES = {
    "fair-30": (28, "Kueue evicts j0 to give j10 room on f2, and then starts j10 on f1, which was free all along"),
}


def play(sim, verb, s):
    match verb:
        case "flavor":
            return sim.apply(objects.flavor(s["name"], **s.get("spec", {})))
        case "cohort":
            return sim.apply(objects.cohort(s["name"], s.get("quota"), s.get("parent", ""), **s.get("spec", {})))
        case "clusterQueue":
            return sim.queue(s["name"], s["quota"], s.get("cohort", ""), spec=s.get("spec"))
        case "job":
            return sim.submit(s["name"], s["queue"], s.get("priority", 0), s.get("pods", 1), **s["requests"])
        case "finish":
            return sim.finish(s)
    raise ValueError(f"a recording has the unknown step {verb!r}")


def differences(sim, expected):
    for name, want in expected.items():
        want = {"state": want} if isinstance(want, str) else want
        got = {"state": "running", "flavors": sim.flavors(name)} if name in sim.running() else {"state": "pending"}
        if want["state"] != got["state"] or not want.get("flavors", {}).items() <= got.get("flavors", {}).items():
            yield f"{name} should be {want} but is {got}"


def first_difference(scenario):
    fair = scenario.get("config", {}).get("fairSharing")
    sim = Sim(prompt=True, fair_sharing=fair and FairSharingConfig(preemption_strategies=fair["preemptionStrategies"]))
    told = []
    for number, step in enumerate(json.loads(json.dumps(scenario["steps"]).replace("$", "")), 1):
        verb, short = next(iter(step.items()))
        if verb != "expect":
            told = play(sim, verb, short)
        elif faults := list(differences(sim, short)):
            return number, f"{'; '.join(faults)}, after {told}"
    return None


def main(files):
    scenarios = [s for file in files for s in yaml.load_all(Path(file).read_text(), yaml.CSafeLoader) if s]
    different = {s["name"]: fault for s in scenarios if (fault := first_difference(s))}
    known = {s["name"]: KNOWN_DIFFERENCES[s["name"]] for s in scenarios if s["name"] in KNOWN_DIFFERENCES}
    for name, (step, fault) in different.items():
        known_step, why = known.get(name, (None, ""))
        print(f"{name} differs at step {step}: {fault} ({why if step == known_step else 'this is new'})")
    for name in sorted(known.keys() - different.keys()):
        print(f"{name} no longer differs: take it out of KNOWN_DIFFERENCES")
    print(f"{len(scenarios) - len(different)} of {len(scenarios)} recordings replay as Kueue decided them")
    as_known = {name: step for name, (step, _) in different.items()} == {
        name: step for name, (step, _) in known.items()
    }
    return 0 if scenarios and as_known else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
