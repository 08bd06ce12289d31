"""Telling from a function's exception, a command's output or a server's log that it ran out of memory."""

import re
from collections.abc import Sequence

SIGNS = re.compile(
    "|".join(
        [
            # Python, numpy, torch, CuPy and Java, as an exception is printed
            r"(?<![\w\[-])(OutOf|_?Array)?MemoryError: ",
            r"(^|[-:\])] +|^E +)([\w.]+\.)?(OutOf)?MemoryError$",
            # CUDA, its libraries, NCCL and their like for other GPUs
            r"\b(CUDA|HIP|XPU|MPS backend) ((runtime |driver )?error ?(\(?\d+\)?)? ?: )?out of memory",
            r"(?i:(cuda|hip) failure (\d+ )?'out of memory')|\[(CUDA|HIP)\]: out of memory",
            r"(CUDA|HIP)_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|hipErrorOutOfMemory",
            r"_STATUS_(\w+_)?ALLOC(ATION)?_FAILED|cudaMalloc\w* failed: out of memory",
            r"Failed to CUDA (host |calloc )?c?alloc",
            # JAX, TensorFlow and Paddle
            r"RESOURCE_EXHAUSTED: .*(Out of memory|[Ff]ailed to allocate)|OOM when allocating",
            r"ResourceExhaustedError: *$|Out of memory error on",
            r"ResourceExhaustedError: .*([Mm]emory|alloc)",
            # the host: torch, C, C++, Rust, Go and Node
            r"can't allocate memory|Cannot allocate memory(?! in static TLS)|std::bad_alloc",
            r"memory allocation of \d+ bytes failed|runtime: out of memory|heap out of memory",
            # llama.cpp, vLLM and SGLang
            r"(failed|unable) to allocate .*buffer",
            r"No available memory for the cache blocks|larger than the available KV cache memory",
            r"is less than desired GPU memory utilization|Not enough memory\. Please try to increase",
            r"Loaded weights leave no GPU memory|(Prefill|Decode) out of memory\. Try",
        ]
    )
)
# A logger's or a rank's labels, such as "(Worker pid=7) ERROR 01-02 10:00:00 [core.py:9] ".
LABELS = r"^(?:[\[(][^\])]*[\])]:? *|(?:ERROR|E) [\d:. -]*|[>|] *)*"
EXCEPTION = re.compile(LABELS + r"[\w.]*(Error|Exception)(: |$)")
OTHER_FAILURE = re.compile(r"^(?i:error|fatal): |^panic: |[Aa]ssertion .*failed")
# Lines that only quote a sign: source code, a test's name or expectation, and limits on locked memory.
QUOTES = re.compile(
    LABELS + r"(raise|except|assert|if|elif|with|def|return|print)\b"
    r"|\b(Assertion|Attribute|Key|Name|Syntax|Type)Error: |\b(PASSED|XFAIL|SKIPPED)\b|\.\.\. ok$|mlock|ibv_"
)
FRAME = re.compile(r'File ".*", line \d+')  # the next line is source code
SURVIVED = re.compile(
    r"(?<!NCCL )\bwarn|Warning: |\bretry|\bfall(ing|s)?[ -]?back"
    r"|\b(caught|recovered|ignor(ed|ing)|skipping)\b",
    re.IGNORECASE,
)
# What the rest of a program reports once a part of it has failed.
CONSEQUENCE = re.compile(
    r"Engine|Worker|Child|Process(Exited|Raised)|CalledProcess|Scheduler|\brank \d+|\bpeer\b|Connection|NCCL"
    r"|DistBackend|DistNetwork|EOFError|BrokenPipe|Cancelled|CUDA|captur|Initialization failed"
    r"|(failed|unable) to (load|init|create)",
    re.IGNORECASE,
)
CHAINED = "The above exception was the direct cause"


def cause(lines: Sequence[str], is_raised: bool = False) -> str | None:
    """Return the first line that tells of a lack of memory, unless something else failed later.

    With `is_raised`, the lines are an exception's message, so nothing in them was survived.
    """
    found, is_chained, before = None, False, ""
    for line in map(str.strip, lines):
        is_exception = bool(EXCEPTION.search(line))
        is_source, before = bool(FRAME.search(before)) and not is_exception, line
        if is_source:
            continue
        if SIGNS.search(line) and not QUOTES.search(line):
            if is_raised or is_exception or not SURVIVED.search(line):
                found = found or line
        elif (is_exception or OTHER_FAILURE.search(line)) and not (is_chained or CONSEQUENCE.search(line)):
            found = None
        is_chained = CHAINED in line or (is_chained and not is_exception)
    return found
