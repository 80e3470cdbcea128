import os
import socket
from contextlib import closing

import pytest

import edgec
from edgec.workers import Pool
from tests.support.needs import need_module
from tests.support.tuning import sampled_schedule


def test_a_process_that_dies_or_raises_costs_one_job():
    with closing(Pool(1)) as builder:
        first = builder.run(os.getpid)
        with pytest.raises(edgec.CompileError, match="ValueError"):
            builder.run(int, "x")
        assert builder.run(os.getpid) == first != os.getpid()
        with pytest.raises(edgec.CompileError, match="status 7"):
            builder.run(os._exit, 7)
        assert builder.run(os.getpid) != first


def test_a_dask_cluster_with_two_workers_gives_the_records_of_local_processes(tmp_path):
    distributed = need_module("distributed")
    local, remote = tmp_path / "local.jsonl", tmp_path / "remote.jsonl"
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings, local_directory=tmp_path) as cluster, cluster.get_client() as client:
        edgec.tune(sampled_schedule(), "cortex-a76", records=remote, trials=10, cluster=cluster.scheduler_address)
        counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(counts) == 2 and all(counts.values())
    edgec.tune(sampled_schedule(), "cortex-a76", records=local, trials=10, jobs=1)
    assert remote.read_bytes() == local.read_bytes()


def test_an_absent_scheduler_is_explained(tmp_path, monkeypatch):
    need_module("distributed")
    monkeypatch.setattr("edgec.tuning.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(edgec.UsageError, match="cannot reach a Dask scheduler"):
            edgec.tune(sampled_schedule(), "cortex-a76", records=tmp_path / "r.jsonl", cluster=address)
