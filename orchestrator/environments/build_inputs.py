"""What can change a build, beside its command and its checkout."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from glob import escape, glob
from hashlib import sha256
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from orchestrator.model.config import identity

# Variables that differ between sessions, jobs or slots, and say nothing about how to build. All others count.
OF_SESSIONS = re.compile(
    # shells and terminals
    r"_|_P9K_.*|P9K_.*|PWD|OLDPWD|SHLVL|PS[1-4]|PROMPT_COMMAND|HIST(FILE|SIZE|FILESIZE|CONTROL|TIMEFORMAT)"
    r"|TERM|TERM(CAP|INFO|_.*|INATOR_.*)|COLORTERM|COLORFGBG|(NO|FORCE)_COLOR|LS_COLORS|COLUMNS|LINES|STY"
    r"|WINDOW(ID|PATH)|TMUX.*|ZELLIJ.*|(KITTY|ITERM|WEZTERM|ALACRITTY|GHOSTTY|KONSOLE|GNOME|VTE)_.*|WT_PROFILE_ID"
    r"|(VSCODE|JPY|STARSHIP|ATUIN|DIRENV|LC_TERMINAL)(_.*)?|GIT_ASKPASS|BROWSER|(.*_)?SESSION(_?ID|_MANAGER)?"
    # logins and services
    r"|SSH_.*|GPG_(TTY|AGENT_INFO)|(WAYLAND_)?DISPLAY|XAUTHORITY|DBUS_.*|XDG_(SESSION_.*|RUNTIME_DIR|SEAT|VTNR)"
    r"|KRB5CCNAME|SUDO_.*|MOTD_SHOWN|WSL_INTEROP|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|MANAGERPID"
    r"|TMPDIR|TMP|TEMP|HOSTNAME"
    # schedulers and CI
    r"|(SLURMD?|SRUN|SBATCH|SALLOC|PMIX?|PBS|LSB|LSF|SGE|_CONDOR|KUBERNETES)_.*|JOB_(ID|NAME|URL)"
    r"|.*_SERVICE_(HOST|PORT.*)|.*_PORT_\d+_(TCP|UDP).*|(GITHUB|RUNNER|ACTIONS|GITLAB|BUILDKITE|CIRCLE)_.*"
    r"|CI_(JOB|PIPELINE|COMMIT|MERGE_REQUEST|RUNNER|CONCURRENT|BUILD|REGISTRY|REPOSITORY|DEPENDENCY)_.*"
    r"|BUILD_(ID|NUMBER|URL|TAG|DISPLAY_NAME)|EXECUTOR_NUMBER|JENKINS_.*|PYTEST_(CURRENT_TEST|XDIST_.*)"
    # slots
    r"|.*_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK|_RAY_.*|TUNE_ORIG_WORKING_DIR"
)
# Variables whose folders a compiler reads, and those whose folders fill up as programs run.
NAMES_FOLDERS = re.compile(r"FLAGS|_ARGS|^CPATH|INCLUDE|LIBRARY_PATH|PREFIX_PATH|PKG_CONFIG")
NAMES_OUTPUT = re.compile(r"^(HF_)?HOME$|^XDG_|^PYTHONPATH$|CACHE|TMP|SCRATCH|LOG|OUTPUT|RESULT|^WANDB_")
VARIABLE = re.compile(r"\$\{?(\w+)\}?")
# A whole path: in quotes, or up to the next space. It may follow an option such as -I, or be a file's URL.
PATH = re.compile(
    r"""(?<=")/[^"]+|(?<=')/[^']+|(?:(?<![\w.*/)}-])(?:-[A-Za-z]+|file://)?)(/[^/\s][^\s"';:,&|<>()#]*)"""
)
# These change with the system's libraries and headers, or choose among the compilers behind one program.
OF_SYSTEM = (
    "/etc/ld.so.cache",
    "/var/lib/dpkg/status",
    "/var/lib/rpm/Packages",
    "/var/lib/rpm/rpmdb.sqlite",
    "/usr/local/cuda/version.json",
    "~/.rustup/settings.toml",
    "~/.rustup/update-hashes/*",
    "~/.cargo/config.toml",
    "~/.config/go/env",
    "~/.config/uv/uv.toml",
    "~/.pyenv/version",
    "~/.bazelrc",
)
OF_HARDWARE = ("/proc/cpuinfo", "/proc/driver/nvidia/version", "/proc/driver/nvidia/gpus/*/information")
MODEL = re.compile(r"^(?:model name|flags|Features|CPU part|Model|NVRM version)\s*:.*", re.MULTILINE)
LARGEST_READ = 2**20  # a larger file is known by its size and time
MOST_FILES = 50_000  # of one folder
MOST_FILES_OF_OTHERS = 2_000  # a larger folder in any other variable is an installation, or data


def of(command: str, python: str, env: Mapping[str, str]) -> list[object]:
    """Return the variables, tools and hardware that a command builds with. The variables may be secret."""
    sees_gpu = bool(env.get("CUDA_VISIBLE_DEVICES"))
    return [variables(command, env), python, stamp(python), toolchain(python, env), hardware(), sees_gpu]


def variables(command: str, env: Mapping[str, str]) -> dict[str, str]:
    named = set(VARIABLE.findall(command)) - {"PWD", "TMPDIR"}
    return {name: value for name, value in env.items() if name in named or not OF_SESSIONS.fullmatch(name)}


def toolchain(python: str, env: Mapping[str, str]) -> list[object]:
    """Return the state of every program on PATH, and of the libraries that come with them."""
    folders = [os.path.dirname(python), *env.get("PATH", "").split(os.pathsep)]
    files = [file for pattern in OF_SYSTEM for file in sorted(glob(os.path.expanduser(pattern)))]
    packages = []
    for folder in map(escape, filter(os.path.isabs, dict.fromkeys(folders))):
        files += [file for file in sorted(glob(f"{folder}/*")) if is_program(file)]
        for pattern in ("lib/python*/*-packages/*-info", "conda-meta/*.json"):
            packages += sorted(glob(f"{folder}/../{pattern}"))
    return [[[file, stamp(file)] for file in files], packages]


def is_program(file: str) -> bool:
    return os.path.isfile(file) and os.access(file, os.X_OK)


def hardware() -> list[str]:
    """Return the models of CPU and GPU, which `-march=native` and its like build for."""
    found = set()
    for file in (file for pattern in OF_HARDWARE for file in glob(pattern)):
        with suppress(OSError):
            found.update(MODEL.findall(Path(file).read_text(errors="replace")))
    return sorted(found)


def paths(command: str, env: Mapping[str, str]) -> list[str]:
    """Return the files and folders outside the checkout that a command or its variables name."""
    counted = variables(command, env)
    text = VARIABLE.sub(lambda match: counted.get(match[1], "unknown"), command)
    found = paths_in(re.sub(r"(?<![\w/])~(?=/)", lambda _: env.get("HOME", "~"), text))
    for name, value in counted.items():
        found += [path for path in [value, *paths_in(value)] if name != "PATH" and may_be_read(name, path)]
    found = [path for path in found if os.path.isabs(path) and os.path.exists(path)]
    return sorted({path for path in found if not re.match(r"/+(dev|proc|sys|$)(/|$)", path)})


def may_be_read(name: str, path: str) -> bool:
    """Return whether to watch a path that a variable names."""
    if NAMES_FOLDERS.search(name) or os.path.isfile(path):
        return True
    if NAMES_OUTPUT.search(name) or not os.path.isabs(path):
        return False
    return not list(islice(files_in(path), MOST_FILES_OF_OTHERS, MOST_FILES_OF_OTHERS + 1))


def paths_in(text: str) -> list[str]:
    found = []
    for match in PATH.finditer(text):
        path = match[1] or match[0]
        if not match[1]:  # the quotes may hold several
            found += paths_in(path)
        found += [path, unquote(path), os.path.dirname(path) if "*" in path else path]
    return found


def stamp(file: str) -> list[int] | None:
    with suppress(OSError):
        about = os.stat(file)
        return [about.st_size, about.st_mtime_ns]
    return None


def state(path: str) -> str:
    """Return a digest that changes when a file does, or any file in a folder."""
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= LARGEST_READ:
            return sha256(Path(path).read_bytes()).hexdigest()
    files = islice(files_in(path), MOST_FILES) if os.path.isdir(path) else [path]
    return identity([[file, stamp(file)] for file in files])


def files_in(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        if "journal.jsonl" in files:  # a run folder
            folders.clear()
            continue
        folders[:] = sorted(set(folders) - {".git", "__pycache__"})
        yield from (os.path.join(parent, name) for name in sorted(files))
