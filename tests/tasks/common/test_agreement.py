from contextlib import closing

from orchestrator.store.results import result_rows
from tests.kit import Bench, sweep_of

BODY = """
    import torch
    from tasks.common.agreement import output_error
    from tasks.encoder.accuracy import Reference
    from tasks.encoder.batches import Batch
    from tasks.offload.study import accuracy

    def model(input_ids, attention_mask):
        return type("Result", (), {"logits": input_ids.float()})

    def work(study: str, fault: str):
        expected = torch.randn(4 if fault == "none" else 8, 16)
        found = expected.bfloat16()
        if fault in ("row", "dropout"):
            found[3] += 9
        if study == "offload":
            errors = accuracy.errors([(found, expected)])
            output_error("error", errors["scaled_error"], accuracy.ALLOWED["bf16"])
            return errors
        reference = Reference(model, [Batch(expected, expected)])
        errors = reference.errors([found, found])
        reference.check(errors["logits_max_error"], "bf16", fault == "dropout")
        return errors

    faults = grid(study=["encoder", "offload"], fault=["none", "other batch", "row", "dropout"])
    sweep = Sweep(work, faults, baseline={"fault": "none"}, minimize="trial__task_s")
"""


def test_a_wrong_row_fails_and_another_batch_does_not(tmp_path):
    with closing(Bench(sweep_of(tmp_path, BODY), repeats=1)) as bench:
        list(bench.run())
    rows = result_rows(bench.state)
    assert [row["status"] for row in rows] == ["ok", "ok", "wrong", "ok", "ok", "ok", "wrong", "wrong"]
    assert [row.get("output__note") for row in rows[1:4]] == [None, None, "dropout is on"]
    assert "and the limit 0.5" in rows[2]["error"]
