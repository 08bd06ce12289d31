"""The one function that builds a sweep's subject, whether Python, YAML or `raysweep cmd` wrote the sweep."""

from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.plan.axes import blamed, texts_among
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.grid import as_values, optional_axes, values_of
from orchestrator.plan.options import Options
from orchestrator.plan.subject import GridAxes, Subject
from orchestrator.subjects.command.subject import Command, CommandSubject
from orchestrator.subjects.command.variants import Variants, VariantsSubject
from orchestrator.subjects.function.subject import FunctionSubject
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.subject import LoadSubject, ServedSubject, server_subject


def subject_of(sweep: SweepDefinition, options: Options) -> Subject:
    task, origin, grid = sweep.task, sweep.origin, grid_axes(sweep, options)
    folder = origin.file.parent if origin.file else Path.cwd()
    with blamed(origin.places.get("server")):
        home = origin.server_folder or folder
        server = None if sweep.server is None else server_subject(sweep.server, grid, home, options)
    subject: Subject
    minimize, maximize = sweep.goals(options.quick)
    with blamed(origin.places.get("task")):
        if isinstance(task, Command):
            subject = CommandSubject(task, grid, folder, minimize or maximize)
        elif isinstance(task, Variants):
            subject = VariantsSubject(task, grid, folder, minimize or maximize)
        elif not isinstance(task, Load):
            subject = FunctionSubject(task, grid, origin.python_file, folder)
        elif server:
            subject = LoadSubject(task, grid, home, server.server.reset)
        else:
            raise BadInput("a load needs a server to send its requests to; add `server`")
        return ServedSubject(server, subject) if server else subject


def grid_axes(sweep: SweepDefinition, options: Options) -> GridAxes:
    """Return the axes that have values. The command line's come last, so that their spelling wins."""
    grid = sweep.chosen_grid(options.quick)
    written = {axis: [v for part in values_of(grid, axis) for v in texts_among(part)] for axis in grid.axes()}
    given = {axis: texts_among(as_values(axis, values)) for axis, values in options.overrides.items()}
    texts = {
        axis: [[text.unquoted for text in part.get(axis, ())] for part in (written, given)]
        for axis in written | given
    }
    return GridAxes(texts, optional_axes(grid))
