"""The benchmark's checks and verdicts. Its times are no test's business."""

import sys
from xml.etree import ElementTree

import pytest

from harness import ROOT

sys.path.append(str(ROOT / "bench"))

import output  # noqa: E402
from report import Below, Bench, Faster, NearFloor, Row  # noqa: E402


@pytest.fixture
def bench(daemon):
    running = Bench(peers=False)
    running.daemon = daemon
    with running.stack:
        yield running


@pytest.mark.parametrize(
    "workload, size, count", [("burst", 0, 9), ("json", 64, 1), ("stream_pinned", 1024, 5)]
)
def test_a_wrong_result_gives_no_time(bench, workload, size, count):
    terms = {"size": size, "count": count, "seconds": 0}
    assert len(bench.kjit(workload, **terms)) == 1
    source = bench.folder / "basic.cu"
    source.write_text(source.read_text().replace("+= k", "-= k").replace("+ 1;", "- 1;"))
    with pytest.raises(RuntimeError, match="ended with status 1"):
        bench.kjit(workload, **terms)


def test_each_target_is_judged_against_its_own_reference():
    targets = Faster(3, "slow"), NearFloor(1.5), Below(2)
    row = Row("a < b", [1, 2, 9], floor=1, peers={"slow": 8, "quick": 1}, targets=targets)
    assert [target["met"] for target in output.record(row)["targets"]] == [True, False, True]
    assert "met; MISSED by 33%; met" in output.table([row])
    assert "0.50× quick" in "".join(ElementTree.fromstring(output.chart("", [row])).itertext())

    row.peers.pop("slow")
    row.by_tail = True
    assert [target["met"] for target in output.record(row)["targets"]] == [None, False, False]
