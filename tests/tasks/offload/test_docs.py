import re
from pathlib import Path


def test_the_examples_in_the_manual_run(capsys):
    manual = (Path(__file__).parents[3] / "docs" / "offload.md").read_text()
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    for example in examples:
        exec(example, {})
    assert len(examples) == 3 and "overflows=0" in capsys.readouterr().out
