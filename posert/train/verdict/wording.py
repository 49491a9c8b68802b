"""The verdict in words: a table, a plain answer, and a cure for each cause of failure."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from posert.geometry import rotations
from posert.geometry.symmetry import Symmetry
from posert.onboarding.scoring import RIGHT_DEG
from posert.train.verdict.frames import LEAST_VISIBLE
from posert.train.verdict.trial import Record

_GOOD_FOUND, _GOOD_RIGHT, _GOOD_FALSE_PER_FRAME = 0.9, 0.9, 0.1
_FEWEST_VIEWS = 8
_NEAR_VIEW_DEG = 12.0
_SYMMETRIES = (  # the smallest first
    *(axis + "2" for axis in "zxy"),
    *(axis + "3" for axis in "zxy"),
    "z2+x2",
    *(axis + order for order in ("4", "6", "") for axis in "zxy"),
    *("z+x2", "x+y2", "y+z2"),
)


def verdict(records: Sequence[Record], minutes: float, *, had_backgrounds: bool) -> str:
    """Say whether the model is good enough, given how long it trained and whether it saw real backgrounds."""
    lines = ["Held-out pictures, run as pose-run would:", *_table(records), ""]
    cures: dict[str, list[str]] = defaultdict(list)
    for record in records:
        for cure in _cures(record, minutes, had_backgrounds=had_backgrounds):
            cures[cure] += [record.obj.label] * (record.obj.label not in cures[cure])
    if failed := list(dict.fromkeys(record.obj.label for record in records if _is_judged(record) and _faults(record))):
        lines.append(
            f"Verdict: not good enough for {', '.join(failed)}. The bar is {_GOOD_FOUND:.0%} found, "
            f"{_GOOD_RIGHT:.0%} right, and one false find in {1 / _GOOD_FALSE_PER_FRAME:.0f} frames."
        )
    elif unjudged := [record.obj.label for record in records if not _is_tested(record.obj.label, records)]:
        lines.append(f"Verdict: unknown for {', '.join(dict.fromkeys(unjudged))}, for lack of held-out pictures.")
    else:
        lines.append("Verdict: good enough on these pictures.")
    lines += [f"- {', '.join(labels)}: {cure}" for cure, labels in cures.items()]
    if any(record.is_rendered for record in records):
        lines.append(
            f"Renders flatter a model: they are made as its training pictures were, and count only objects that are "
            f"{LEAST_VISIBLE:.0%} visible. Expect less from a camera, and check with pose-run --show or pose-eval."
        )
    if not all(record.is_rendered for record in records):
        lines.append("Held-out photographs flatter it too, if they were taken with the rest. Try it in a new place.")
    return "\n".join(lines)


def _table(records: Sequence[Record]) -> list[str]:
    def share(marks: Sequence[bool]) -> str:
        return f"{np.mean(marks):.0%} of {len(marks)}" if marks else "-"

    rows = [("object", "on", "found", "pose right", "false finds")]
    for record in records:
        false = f"{record.false_finds} in {record.searched_frames} frames" if record.searched_frames else "-"
        found = share(record.found) if record.searched_frames or not record.right else "box given"
        kind = "renders" if record.is_rendered else "photographs"
        rows.append((record.obj.label, kind, found, share(record.right), false))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _is_judged(record: Record) -> bool:
    return max(len(record.found), len(record.right)) >= _FEWEST_VIEWS


def _is_tested(label: str, records: Sequence[Record]) -> bool:
    return any(record.obj.label == label and _is_judged(record) for record in records)


def _faults(record: Record) -> set[str]:
    checks = {
        "misses": sum(record.found) < _GOOD_FOUND * len(record.found),
        "wrong poses": sum(record.right) < _GOOD_RIGHT * len(record.right),
        "false finds": record.false_finds > _GOOD_FALSE_PER_FRAME * record.searched_frames,
    }
    return {fault for fault, is_there in checks.items() if is_there}


def _cures(record: Record, minutes: float, *, had_backgrounds: bool) -> Iterator[str]:
    """Yield a cure for each fault. Longer training is the one for whatever has no other cause."""
    obj, faults = record.obj, _faults(record)
    longer = 5 * math.ceil(max(3 * minutes, 10) / 5)
    if not _is_judged(record):
        yield "a sixteenth of the photographs is held out, which is too few to judge by. Give it 150 or more."
        return
    if "wrong poses" in faults and (spec := _missed_symmetry(record)):
        faults.remove("wrong poses")
        yield (
            "its wrong poses are turns that it barely shows. If those are the same pose to you, "
            f"pass --symmetry {shlex.quote(f'{obj.label}={spec}')}. If not, --minutes {longer}."
        )
    if faults and record.is_rendered and obj.mesh and obj.mesh.colours_bgr is None:
        yield "the mesh has no colour, so it had to be learnt in all colours. If the real one has one, pass --colour."
    if "wrong poses" in faults and not record.is_rendered and _lacks_near_views(record):
        faults.remove("wrong poses")
        yield "it fails at views that no training photograph is near. Add photographs from more directions, or --mesh."
    if "misses" in faults and not record.is_rendered:
        yield "the detector misses it in new photographs. Add more of them, in varied places and light."
    if "false finds" in faults and not record.is_rendered:
        yield "other things are taken for it. Check that every instance in the photographs has a row."
    if "false finds" in faults and obj.mesh and not had_backgrounds:
        yield "clutter is taken for it. Pass --backgrounds, with photographs of the workplace that do not show it."
    if faults:
        yield f"too many {', '.join(sorted(faults))}. Train for longer: --minutes {longer}."


def _missed_symmetry(record: Record) -> str | None:
    """Return the smallest symmetry under which most of the wrong poses would be right, if there is one."""
    estimated, true = np.array(record.wrong_xyzw).swapaxes(0, 1)
    is_turned = record.obj.symmetry.angle_deg(estimated, true) >= RIGHT_DEG
    mended = {}
    for spec in _SYMMETRIES:
        wider = Symmetry.parse(spec, np.zeros(3))
        # The option replaces the symmetry that was found, so it must include it.
        if wider.angle_deg(record.obj.symmetry.sampled_xyzw, rotations.IDENTITY).max() < 1:
            count = (is_turned & (wider.angle_deg(estimated, true) < RIGHT_DEG)).sum()
            if count >= max(2 + math.log2(len(wider.sampled_xyzw)), 0.6 * len(true)):  # large groups mend some by luck
                mended[spec] = count
    return next((spec for spec, count in mended.items() if count >= 0.85 * max(mended.values())), None)


def _lacks_near_views(record: Record) -> bool:
    obj = record.obj
    trained = np.array([sample.quaternion_xyzw for sample in obj.photographs])[~obj.held_out]
    gaps_deg = [obj.symmetry.angle_deg(trained, true).min() for _, true in record.wrong_xyzw]
    return bool(np.median(gaps_deg) > _NEAR_VIEW_DEG)
