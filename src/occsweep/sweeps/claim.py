"""Whether a sweep may use a folder, and which of the files there it can keep."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from occsweep.rows.files import INCOMPLETE, SUCCESS
from occsweep.sweeps import format1
from occsweep.sweeps.plan import Part, Plan
from occsweep.sweeps.stamps import Stored
from occsweep.sweeps.survey import LOCK, Contents, Place


@dataclass
class Claim:
    contents: Contents
    published: dict[Place, Stored] = field(default_factory=dict)  # these stay where they are
    staged: dict[Place, Stored] = field(default_factory=dict)
    missing: list[Part] = field(default_factory=list)
    # Whether readers now see a whole sweep, which they must go on seeing until ours is whole.
    shows_a_sweep: bool = False
    # Whether the parts' names hold the sweep's identity. A reader that listed the files of the
    # sweep before then fails, where under the same names it would get some rows of each.
    is_tagged: bool = False
    is_format_1: bool = False

    @property
    def is_done(self) -> bool:
        found = self.contents
        leftovers = found.guards or found.stages or found.debris
        is_tidy = found.markers - {LOCK} == {SUCCESS} and not leftovers
        return is_tidy and not self.missing and len(self.published) == len(found.parts) > 0


def claim(
    plan: Plan, found: Contents, files: Mapping[str, Stored], overwrite: bool, name: str
) -> Claim:
    """`files` has each part in `found`, by its path. Raises if the folder is not ours to use."""
    parts = [(each.place, files[each.file.path]) for each in found.parts]
    staged = [(each.place, files[each.file.path]) for each in found.staged]
    is_finished = SUCCESS in found.markers
    _check_it_is_a_sweep(found, [part for _, part in parts], name)
    # Beside a finished sweep, staged parts are only an attempt to replace it that was given up.
    sweeps = {p.stamp["sweep"] for _, p in (parts if is_finished else parts + staged) if p.stamp}
    own = {plan.identity, format1.identity_of(plan)} if sweeps else set()
    if sweeps - own and not overwrite:
        raise FileExistsError(
            f"{name} holds a different sweep; choose another folder,"
            " or replace it with `overwrite=True`"
        )
    targets = {target.name for _, group in plan.groups for target in group}
    for place, part in parts:
        if part.stamp and part.stamp["sweep"] in own:
            is_copy = place.target not in targets or place.number >= part.stamp["parts"]
            if is_copy:
                raise _foreign(name, _within(part))

    if is_finished and not overwrite and format1.is_whole(plan, [(p.target, s) for p, s in parts]):
        return Claim(found, dict(parts), shows_a_sweep=True, is_format_1=True)
    planned = list(plan.parts())
    contents = {Place(t, part.number): part.content for part in planned for t in part.targets}

    def current(candidates: list[tuple[Place, Stored]]) -> dict[Place, Stored]:
        return {
            place: part
            for place, part in candidates
            if part.stamp and place in contents and part.stamp.get("content") == contents[place]
        }

    made = Claim(found, current(parts))
    made.shows_a_sweep = is_finished and bool(parts) and not found.guards
    made.shows_a_sweep &= overwrite or len(made.published) == len(contents) == len(parts)
    shown = {part.stamp["sweep"] for _, part in parts if part.stamp}
    replaces_another = bool(shown - own or (shown and is_finished and not made.published))
    made.is_tagged = replaces_another or any(each.is_tagged for each in found.parts)
    if overwrite and is_finished:
        made.published = {}
    made.staged = {k: part for k, part in current(staged).items() if k not in made.published}
    have = made.published.keys() | made.staged.keys()
    for each in planned:
        if lacking := [target for target in each.targets if (target, each.number) not in have]:
            made.missing.append(each._replace(targets=lacking))
    return made


def _check_it_is_a_sweep(found: Contents, parts: list[Stored], name: str) -> None:
    foreign = found.intruders + [_within(part) for part in parts if part.is_foreign]
    # Other programs write `_SUCCESS` too, so alone it proves nothing.
    is_marked = INCOMPLETE in found.markers or (SUCCESS in found.markers and bool(parts))
    if not is_marked and not any(part.stamp for part in parts):
        foreign += found.others + [_within(part) for part in parts]
    if foreign:
        raise _foreign(name, min(foreign))


def _within(part: Stored) -> str:
    return "/".join(part.path.split("/")[-2:])


def _foreign(name: str, path: str) -> FileExistsError:
    return FileExistsError(
        f"{name} holds {path!r}, which no sweep wrote there; choose an empty or new folder"
    )
