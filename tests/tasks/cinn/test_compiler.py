import pytest

pytestmark = pytest.mark.slow  # needs Paddle's environment


@pytest.fixture(scope="module")
def found(in_paddle, tiny):
    return in_paddle("graphs", tiny["bert"], FLAGS_prim_all="true")


def test_paddles_silent_fallback_is_caught_in_the_graph(found):
    assert found["fallback"].startswith("Unsupported: Paddle fell back to a plain static graph")
    assert "FLAGS_prim_all=true" in found["fallback"] and "tasks.cinn.setup --gpu" in found["fallback"]


def test_kernels_are_counted_in_both_programs_and_refused_in_static_mode(found):
    count, as_cinn, as_static = found["with_kernels"]
    assert (count, as_cinn) == (3, None)
    assert as_static.startswith("Unsupported: Paddle used CINN in static mode")


def test_operators_inside_branches_are_seen(found):
    assert {"pd_op.if", "pd_op.sin", "pd_op.cos"} <= set(found["branches"])


def test_a_second_trace_is_refused(found):
    assert found["retraced"].startswith("Unsupported: Paddle traced the model again")


def test_a_graph_that_ignored_autocast_is_refused(found):
    assert found["no_autocast"] == "Unsupported: Paddle traced the graph without bf16"
    assert found["types_are_spelt_so"] == [True, True]
