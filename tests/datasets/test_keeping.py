"""Data sets on real servers: who may do what, and what operators can."""

import json
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pymoose as pm
import pytest
from raw_client import RawClient
from servers import until
from survey_site import KEEPERS, analyst, secret, staff, survey, total_of

THREE = {"firm1": staff(1, 2), "firm2": staff(10), "firm3": staff(100)}


def opened(first, second):
    """The floats that the shares of the placement's first two parties add up to."""
    return (first[0] + first[1] + second[0]).view(np.float64).tolist()


def test_the_commands_submit_list_close_and_delete(site):
    pay = survey(min_contributors=2)
    site.serve(pay, total_of(pay))
    (site.folder / "staff.csv").write_text("\ufeffName;Pay;Grade\r\nA;1200,5;junior\r\n")
    (site.folder / "bad.csv").write_text("grade,pay\njunior,5\njunior,1e31\n")
    submit = ["submit", "0.json", "staff.csv", "--role"]
    receipt = json.loads(site.command(*submit, "firm1", "--json").stdout)
    assert "bad.csv" in (refusal := site.refusal("submit", "0.json", "bad.csv", "--role", "firm1"))
    assert 'column "pay", row 2' in refusal
    assert "no contributor" in site.refusal(*submit, "analyst")
    assert "1 of the 2 contributors" in site.refusal("run", "1.json", "--role", "analyst")
    assert "has 1 row in pay" in site.command(*submit, "firm2").stdout

    own = site.command("datasets", "--role", "firm1").stdout
    assert own.count(receipt["id"]) == 3 and "firm2" not in own
    assert "only for this server's operator" in site.refusal(
        "datasets", "list", "pay", "--role", "analyst"
    )
    assert "only a server's operator" in site.refusal("datasets", "close", "pay", "--role", "firm1")
    site.command("datasets", "close", "pay", "--role", "p2")
    assert "is closed" in site.refusal(*submit, "firm3")
    assert site.listing("p1")["summary"]["standing"]["state"] == "closed"
    assert "read version 2" in site.command("run", "1.json", "--role", "analyst").stdout
    assert np.load(site.folder / "analyst/total.npy") == pytest.approx(2401)
    runs = until(lambda: [it for it in site.servers["p3"].log("run") if it.get("read")])
    assert runs[0]["read"] == "pay@2:2"
    first = site.servers["p3"].log("run")[0]
    assert (first["rows"], first["written"], first["receipt"]) == (1, "pay@1:1", receipt["id"])

    share = site.shares("p1")[0, 0].tobytes()
    assert any(share in file.read_bytes() for file in (site.folder / "p1").iterdir())
    site.command("datasets", "delete", "pay", "--role", "p1")
    assert not any(share in file.read_bytes() for file in (site.folder / "p1").iterdir())
    site.start("p1")
    assert "has been deleted" in site.refusal("run", "1.json", "--role", "analyst")


def test_a_budget_outlasts_a_restart_and_no_run_saves_over_what_it_bought(site):
    pay = survey(epsilon=100, unit="row", pad_to=2)

    @pm.computation
    def count():
        with secret:
            return pm.output("n", pay.read().private(40).size(), analyst)

    site.serve(pay, count)
    site.submit(pay, **THREE)
    assert "an epsilon of 60 is left" in site.command("run", "1.json", "--role", "analyst").stdout
    assert "n.npy exists" in site.refusal("run", "1.json", "--role", "analyst")
    assert "!! An epsilon of 100 hides next to nothing" in site.command("inspect", "0.json").stdout
    site.start(*KEEPERS)
    results = site.client("analyst").run(count)
    assert (results["n"], results.read["pay"].epsilon_left) == (4, 20)
    with pytest.raises(pm.MooseError, match="has an epsilon of 20 left"):
        site.client("analyst").run(count)


def test_a_member_keeps_its_contribution_when_its_key_changes(site):
    pay = survey(contributors="firms", max_runs=9, min_contributors=2)
    site.serve(pay, total_of(pay))
    cluster = site.folder / "cluster.toml"
    others = cluster.read_text()

    def enrol(**keys):
        for member, key in keys.items():
            if not (site.folder / key).exists():
                entry = site.command("keygen", "firms", "--member", member, "--key", key).stdout
                (site.folder / f"{key}.toml").write_text(entry)
        entries = [(site.folder / f"{key}.toml").read_text() for key in keys.values()]
        cluster.write_text("\n".join([others, *entries]))
        for server in site.servers.values():
            server.reload()
        return [site.client("firms", key=site.folder / key) for key in keys.values()]

    acme, bolt = enrol(acme="a1", bolt="b1")
    assert acme.submit(pay, staff(1)).contributor == "firms/acme"
    bolt.submit(pay, staff(10))
    renewed, _ = enrol(acme="a2", bolt="b1")
    with pytest.raises(pm.MooseError, match="nobody in the cluster file"):
        acme.withdraw(pay)
    assert renewed.submit(pay, staff(2)).version == 2
    assert site.total(pay) == 12


def test_a_contributor_cannot_submit_on_terms_of_its_own(site):
    pay = survey(bounds={"pay": (0, 9)}, pad_to=2)
    site.serve(pay)
    for loose in survey(pad_to=2), survey(bounds={"pay": (0, 9)}, pad_to=3):
        with pytest.raises(pm.MooseError, match="does not serve the data set"):
            site.submit(loose, firm1=staff(5))
    site.submit(pay, firm1=staff(5))
    survey(bounds={"pay": (0, 9)}).save(site.folder / "0.json")
    site.servers["p1"].kill()
    assert "kept on other terms" in site.refusal("serve", "--role", "p1", "0.json")
    assert "another server is using it" in site.refusal("serve", "--role", "p2", "0.json")


def test_a_server_that_was_rolled_back_stops_runs_and_changes_nothing(site):
    pay = survey(max_runs=2)
    site.serve(pay, total_of(pay))
    site.submit(pay, **THREE)
    backup = site.copy_disk("p1", "backup")
    site.submit(pay, firm1=staff(5))
    site.servers["p1"].kill()
    (site.folder / "p1").rename(site.folder / "current")
    backup.rename(site.folder / "p1")
    site.start("p1")
    with pytest.raises(pm.MooseError, match=r"p2 has version 4.* p1 has version 3"):
        site.total(pay)
    with pytest.raises(pm.MooseError, match="differ on the past"):
        site.submit(pay, firm1=staff(7))
    site.servers["p1"].kill()
    shutil.rmtree(site.folder / "p1")
    (site.folder / "current").rename(site.folder / "p1")
    site.start("p1")
    assert [site.total(pay), site.total(pay)] == [115, 115]


def test_a_refresh_makes_a_stolen_copy_useless(site):
    pay = survey()
    site.serve(pay, total_of(pay))
    site.submit(pay, **THREE)
    stolen = site.shares("p2")
    assert opened(stolen, site.shares("p3")) == [1, 2, 10, 100]
    site.command("datasets", "refresh", "pay", "--role", "p1")
    assert not set(opened(stolen, site.shares("p3"))) & {1, 2, 10, 100}
    old = stolen[0, 0].tobytes()
    assert not any(old in file.read_bytes() for file in (site.folder / "p2").iterdir())
    site.submit(pay, firm4=staff(1000))
    assert site.total(pay) == 1113


@pytest.mark.parametrize("lost", KEEPERS)
def test_a_lost_disk_is_rebuilt_on_both_operators_commands_under_a_new_key(site, lost):
    pay = survey(max_runs=2, pad_to=3)
    site.serve(pay, total_of(pay))
    site.submit(pay, **THREE, firm4=staff())
    site.total(pay)
    receipts, (first, *others, second) = site.receipts(), [it for it in KEEPERS if it != lost]
    site.servers[lost].kill()
    shutil.rmtree(site.folder / lost)
    site.start(lost)
    with pytest.raises(pm.MooseError, match=f"{lost} has another database"):
        site.submit(pay, firm4=staff(9))
    assert "must make a new key" in site.refusal("datasets", "rebuild", lost, "--role", first)

    site.replace(lost)
    for role in [*others, first]:
        waiting = site.command("datasets", "rebuild", lost, "--role", role).stdout
    assert f"once the operator of {second}" in waiting
    assert site.listing(lost)["summary"]["latest"]["rows"] == 0
    site.command("datasets", "rebuild", lost, "--role", second)
    summary = site.listing(lost)["summary"]
    assert site.receipts() == receipts and summary["standing"]["runs"] == 1 and summary["refreshed"]
    for role, other in (first, lost), (lost, first):
        assert "must make a new key" in site.refusal("datasets", "rebuild", other, "--role", role)
    site.submit(pay, firm4=staff(1000))
    assert site.total(pay) == 1113
    with pytest.raises(pm.MooseError, match="all of its 2 runs"):
        site.total(pay)


def writer(*datasets):
    @pm.computation(fixed=pm.fixed(12, 16))
    def write(w: pm.Argument(analyst, pm.float64)):
        with secret:
            return [save for it in datasets for save in it.write_tensors({"w": w})]

    return write


def test_a_rebuild_keeps_what_any_operator_had_closed_or_deleted(site):
    pay, model = survey(), pm.Dataset("model", secret)
    site.serve(pay, writer(model))
    site.submit(pay, **THREE)
    for _ in range(2):
        site.client("analyst").run(writer(model), {"w": np.ones(2)})
    site.approve(survey("draft"))
    site.start("p1")
    site.files.pop()
    site.command("datasets", "close", "pay", "--role", "p3")
    site.command("datasets", "delete", "model@2", "--role", "p2")
    site.replace("p3")
    for role in "p2", "p1":
        site.command("datasets", "rebuild", "p3", "--role", role)
    assert site.listing("p3")["summary"]["standing"]["state"] == "closed"
    assert [it["kind"] for it in site.listing("p3", "model")["changes"]] == ["stored", "deleted"]


def test_a_run_writes_both_of_two_data_sets_or_neither(site):
    both = writer(pm.Dataset("a", secret), pm.Dataset("b", secret))
    site.serve(both)
    site.client("analyst").run(both, {"w": np.ones(2)})
    backup = site.copy_disk("p3", "backup")
    site.command("datasets", "refresh", "a", "--role", "p1")
    site.servers["p3"].kill()
    shutil.rmtree(site.folder / "p3")
    backup.rename(site.folder / "p3")
    site.start("p3")
    with pytest.raises(pm.MooseError, match="differ on the past"):
        site.client("analyst").run(both, {"w": np.ones(2)})
    site.receipts("b")
    assert [site.listing(it, "b")["summary"]["standing"]["version"] for it in KEEPERS] == [1] * 3


def test_refreshes_and_submissions_do_not_fail_each_other(site):
    pay, is_over = survey(), threading.Event()
    site.serve(pay, total_of(pay))
    site.submit(pay, **THREE)

    def keep_submitting(firm):
        client = site.client(firm)
        while not is_over.is_set():
            client.submit(pay, THREE[firm])

    with ThreadPoolExecutor() as pool:
        firms = [pool.submit(keep_submitting, firm) for firm in THREE]
        try:
            for role in KEEPERS * 2:
                site.command("datasets", "refresh", "pay", "--role", role)
        finally:
            is_over.set()
    assert [firm.result() for firm in firms] == [None] * 3
    assert site.total(pay) == 113


def stopped(site, *words):
    """A command that has been stopped while it holds memory on p3."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    process = subprocess.Popen([site.moose.path, *words], cwd=site.folder, **pipes)
    site.stack.callback(process.kill)
    until(lambda: site.servers["p3"].metric("moose_reserved_bytes") > 0)
    process.send_signal(signal.SIGSTOP)
    return process


def test_rows_that_were_checked_on_old_terms_are_not_stored_on_new_ones(site):
    site.serve(survey())
    staff(*[5e6] * 500_000).to_parquet(site.folder / "staff.parquet")
    firm = stopped(site, "submit", "0.json", "staff.parquet", "--role", "firm1")
    survey(bounds={"pay": (0, 100)}).save(site.folder / "0.json")
    for server in site.servers.values():
        server.reload()
    firm.send_signal(signal.SIGCONT)
    assert "declared on other terms" in firm.communicate()[0]
    assert site.receipts() == {}


def test_an_analyst_who_stalls_holds_up_no_submission(site):
    pay = survey(max_runs=1)
    site.serve(pay, total_of(pay), options=["--max-idle", 600])
    site.submit(pay, **THREE)
    with RawClient(site, role="analyst", graph="1.json", servers=KEEPERS) as client:
        streams = client.start().values()
        for stream in streams:
            stream.send(client.opening()[0])
        assert all(b'"version":3' in stream.control() for stream in streams)
        site.submit(pay, firm4=staff(1000))
        assert site.total(pay) == 1113


def test_a_contributor_can_withdraw_from_what_is_no_longer_served(site):
    pay = survey()
    site.serve(pay)
    site.submit(pay, firm1=staff(1))
    site.files.clear()
    site.serve(survey("other"))
    assert site.client("firm1").withdraw(pay).kind == "withdrawn"


def test_a_model_is_replaced_under_load_and_served_by_version(site):
    model = pm.Dataset("model", secret)

    @pm.computation(fixed=pm.fixed(12, 16))
    def train(w: pm.Argument(analyst, pm.float64)):
        with secret:
            return model.write_tensors({"w": w, "opposite": -w})

    def query(version):
        @pm.computation(fixed=pm.fixed(12, 16))
        def answer():
            with secret:
                w, opposite = (model.tensor(it, version=version) for it in ("w", "opposite"))
                return pm.output("w", w, analyst), pm.output("zero", w + opposite, analyst)

        return answer

    latest, first = query(None), query(1)
    site.serve(train, latest, first)
    client, seen, is_over = site.client("analyst"), [], threading.Event()
    with pytest.raises(pm.MooseError, match="has not been written yet"):
        client.run(latest)
    client.run(train, {"w": np.ones(3)})

    def ask():
        while not is_over.is_set():
            results = client.run(latest)
            seen.append((results.read["model"].version, results["w"][0], results["zero"].any()))

    askers = [threading.Thread(target=ask) for _ in range(3)]
    for asker in askers:
        asker.start()
    for version in range(2, 12):
        assert client.run(train, {"w": np.full(3, version)}).written["model"].version == version
        if version == 6:
            site.command("datasets", "refresh", "model", "--role", "p3")
    until(lambda: seen and seen[-1][0] == 11)
    assert all(asker.is_alive() for asker in askers)
    is_over.set()
    for asker in askers:
        asker.join()
    assert all(version == w and not is_mixed for version, w, is_mixed in seen)
    assert client.run(first)["w"][0] == 1
    for role in KEEPERS:
        if role != "p1":
            with pytest.raises(pm.MooseError, match=r"^(?!.*gave up).*p1 has version 10"):
                client.run(latest)
        site.command("datasets", "delete", "model@11", "--role", role)
    assert client.run(latest)["w"][0] == 10


def test_a_query_is_a_frame_or_a_file_and_its_quota_outlasts_a_restart(site):
    @pm.computation
    def score(
        rows: pm.Table(analyst, {"a": int}), x: pm.Argument(analyst, pm.float64, columns=["b", "a"])
    ):
        with secret:
            return pm.output("y", x @ np.array([10.0, 1.0]) + rows["a"].sum(), analyst)

    options = ["--max-daily-runs", 3]
    site.serve(score, options=options)
    frame, file = pd.DataFrame({"a": [1], "name": ["A"], "b": [2.0]}), site.folder / "query.csv"
    frame.to_csv(file, index=False)
    for table in frame, file:
        got = site.client("analyst").run(score, {"rows": table, "x": table})["y"]
        assert got == pytest.approx([22])
    (site.folder / "analyst").mkdir()
    for name in "rows", "x":
        shutil.copy(file, site.folder / f"analyst/{name}.csv")
    site.command("run", "0.json", "--role", "analyst")
    assert np.load(site.folder / "analyst/y.npy") == pytest.approx([22])
    site.start(*KEEPERS, options=options)
    assert "quota of 3 runs" in site.refusal("run", "0.json", "--role", "analyst")


def test_databases_of_format_1_open(site):
    pay = survey(pad_to=3, max_runs=2)
    for role in KEEPERS:
        (site.folder / role).mkdir()
        shutil.copy(Path(__file__).parents[1] / f"data/databases/{role}.db", site.folder / role)
        (site.folder / role / f"{role}.db").rename(site.folder / role / "moose.db")
    site.serve(pay, total_of(pay))
    assert site.total(pay) == 113
    with pytest.raises(pm.MooseError, match="all of its 2 runs"):
        site.total(pay)
