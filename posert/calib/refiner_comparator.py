"""Measuring how far a variant of the refiner moves the step that it takes."""

import numpy as np

from posert.arrays import Array, Network, sigmoid
from posert.calib.deviation import MOST_CHANGED, Deviation
from posert.runtime.refine.pairs import PAIR_PX, cells_of, drawing_in
from posert.runtime.refine.solve import solve_cells

# A pair has no scale, so millimetres are those of an object 100 mm across at 600 mm.
_DISTANCE_MM, _FOCAL_PX = 600.0, 6 * PAIR_PX / 1.25
# A third of a typical error, which that raises by a twentieth.
_MOST_MEDIAN_DEG, _MOST_P95_DEG, _MOST_MEDIAN_MM, _MOST_P95_MM = 0.5, 2.0, 2.0, 6.0
_CHANGED_CHANCE = 0.25


class RefinerComparator:
    """Counts the pairs that the reference takes for a match or, with `everything`, all."""

    def __init__(self, images: Array, reference: Network, *, everything: bool) -> None:
        self.inputs = [images]
        self._cells = np.array([cells_of(drawing_in(image, _FOCAL_PX)) for image in images])
        self._change, self._chance = self._step(reference)
        self._sure = (self._chance > 0.5) | everything
        self.evidence = int(self._sure.sum())

    def _step(self, network: Network) -> tuple[Array, Array]:
        outputs = network(*self.inputs)
        step = solve_cells(self._cells, np.full(len(self._cells), _FOCAL_PX), outputs, self._cells[:, 3] > 0)
        return step.change, sigmoid(outputs["fit"][:, 0])

    def __call__(self, network: Network) -> Deviation:
        change, chance = self._step(network)
        moved = np.nan_to_num(change - self._change, nan=1.0)[self._sure if self.evidence else ~self._sure]
        median_deg, p95_deg = np.percentile(np.degrees(np.linalg.norm(moved[:, :3], axis=1)), [50, 95]).tolist()
        shifts_mm = np.linalg.norm(moved[:, 3:] / [_FOCAL_PX, _FOCAL_PX, 1], axis=1) * _DISTANCE_MM
        median_mm, p95_mm = np.percentile(shifts_mm, [50, 95]).tolist()
        changed = float((~(np.abs(chance - self._chance) < _CHANGED_CHANCE)).mean())
        note = f"median {median_mm:.1f} mm, 95th percentile {p95_mm:.1f} mm"
        faults = [f"median change {median_deg:.1f} deg"] * (median_deg > _MOST_MEDIAN_DEG)
        faults += [f"95th percentile {p95_deg:.1f} deg"] * (p95_deg > _MOST_P95_DEG)
        faults += [note] * (median_mm > _MOST_MEDIAN_MM or p95_mm > _MOST_P95_MM)
        faults += [f"{changed:.0%} of matches changed"] * (changed > MOST_CHANGED)
        return Deviation(median_deg, p95_deg, changed, faults, note)
