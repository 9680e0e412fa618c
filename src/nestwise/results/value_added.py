"""A unit's effect at given values of the predictors, with the words that say what it is relative to."""

from dataclasses import replace
from typing import Any

from nestwise.engine.numerics.compiled import computing
from nestwise.errors import InputError, listed, some, unknown
from nestwise.inference.effects import Predicted
from nestwise.inference.model import Effect


def added_value(fit: Any, wanted: Effect) -> Predicted:
    """Its remark says what the effects are relative to, and where they are taken."""
    levels = fit.sample.groupings
    if not levels or (len(levels) == fit.sample.repeated and wanted.group is None):
        raise InputError("Value added needs a cluster-level random term, such as (time | school).")
    own = levels[fit.sample.level(wanted.group)]
    above = fit.sample.above(own)
    if wanted.total and not above:
        raise InputError(f"total adds the effects of the units above, and there are none above {own.name}.")
    designs = fit.model.random_designs(wanted)
    varying = list(dict.fromkeys(name for design in designs for column in design.columns for name in column.inputs))
    at = wanted.at or {}
    for name in at.keys() - set(varying):
        raise unknown(f"predictor with a random slope at the level of {own.name} named", name, varying)
    with computing():
        found = fit.effects(wanted)

    if wanted.total:
        parents = some(level.name for level in above)
        sentences = [
            f"Effects include that of the {parents}, are relative to the average {own.name} of all, and are shrunk."
        ]
    else:
        peers = f" in the same {above[0].name}" if above else ""
        sentences = [f"Effects are relative to the average {own.name}{peers}, and shrunk towards it."]
    if others := [level.name for level in levels if level is not own and level not in above and fit.sample.crossed]:
        sentences.append(f"They are net of the effects of {listed(others)}.")
    if not own.single:
        sentences.append("Each is that on a row in which the unit has a weight of 1.")
    only_own_slope = {column.name for design in designs for column in design.columns if column.pieces} == {wanted.term}
    if varying and not only_own_slope:
        places = [f"{name} = {at[name]}" if name in at else f"the average {name}" for name in varying]
        sentences.append(f"They are those at {some(places, 12)}.")
    return replace(found, remark=" ".join([*sentences, found.remark]).strip())
