"""Generates one launch: a grid-stride loop that gives each team its rows."""

from __future__ import annotations

from typing import Any

from tensorweld.backends.cuda.codegen import intrinsics
from tensorweld.backends.cuda.codegen.iterations import run_nest
from tensorweld.backends.cuda.codegen.nest import Nest
from tensorweld.backends.cuda.codegen.scope import ERRORS, Scope
from tensorweld.backends.cuda.codegen.statements import Generator
from tensorweld.backends.cuda.codegen.team import Team
from tensorweld.backends.cuda.operations import ENTRY, Schedule
from tensorweld.backends.cuda.schedule import exchange_bytes, padded_bytes
from tensorweld.backends.llvm.builder import I8, I64, PTR, Function, Module, Reg


def generate(schedule: Schedule, capability: int) -> Module:
    stage = schedule.stage
    module = Module(has_fma=True, has_f16_conversion=True)
    module.to_bfloat16 = intrinsics.to_bfloat16 if capability >= 80 else None
    fn = _define(module, schedule)
    values: dict[Any, Reg] = dict(zip((ERRORS, *stage.buffers), fn.params))
    values |= zip(reversed(stage.sizes), reversed(fn.params))
    scope = Scope(fn, values, schedule.aligned)

    thread, block, block_count = (
        intrinsics.register(fn, name) for name in (intrinsics.THREAD, intrinsics.BLOCK, intrinsics.BLOCK_COUNT)
    )
    teams = schedule.teams_per_block
    is_interleaved = schedule.is_across and schedule.team > 1
    team = Team(fn, schedule.team, teams if is_interleaved else 1, thread)
    own = (thread % teams if is_interleaved else thread // schedule.team).to(I64)
    first, stride = block.to(I64) * teams, block_count.to(I64) * teams
    _place_scratch(scope, schedule, own if schedule.has_shared_scratch else first + own)

    rows = Nest(scope, stage.loop, schedule.lanes, schedule.is_huge)
    # Interleaved teams share their barriers, so a block goes round together even where it runs out of rows.
    with fn.loop(first if is_interleaved else first + own, rows.count, stride) as position:
        row = position + own if is_interleaved else position
        has_row = row < rows.count if is_interleaved else None
        if stage.is_nest:
            run_nest(rows.enter(row), schedule, row)
        else:
            Generator(schedule, team, has_row).run(rows.enter(row), stage.loop.body)
        if stage.scratch:
            team.barrier()
    fn.ret()
    return module


def _define(module: Module, schedule: Schedule) -> Function:
    """What is only read overlaps nothing that is written, so it can come through the read-only cache."""
    stage = schedule.stage
    promises = ["", *("" if each in stage.written else "noalias readonly" for each in stage.buffers)]
    if stage.scratch and not schedule.has_shared_scratch:
        promises.append("")
    params = [*((PTR, promise) for promise in promises), *((I64, "") for _ in stage.sizes)]
    return module.define_kernel(ENTRY, params, schedule.block)


def _place_scratch(scope: Scope, schedule: Schedule, team_number: Reg) -> None:
    fn, stage = scope.fn, schedule.stage
    if not stage.scratch:
        return
    sizes = [padded_bytes(*each) for each in stage.scratch]
    if schedule.has_shared_scratch:
        room = intrinsics.shared_memory(fn).offset(exchange_bytes(schedule), I8)
    else:
        room = fn.params[1 + len(stage.buffers)]
    room = room.offset(team_number * scope.first_index(sum(sizes)), I8)
    for number, (buffer, _) in enumerate(stage.scratch):
        scope.values[buffer] = room.offset(scope.first_index(sum(sizes[:number])), I8)
