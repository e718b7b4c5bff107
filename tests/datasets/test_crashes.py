"""A submission is wholly in or wholly out, whoever dies at whichever step.

MOOSE_KILLS=500 runs that many, where the usual number reaches each step at each party once.
"""

import itertools
import os
import random
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pymoose as pm
import pytest
from servers import FOURTH, until
from survey_site import FIRMS, KEEPERS, staff, survey, total_of

STEPS = ["ready", "checked", "turn", "prepared", "agreed", "committed", "told", "any time"]
STEPS += ["noted"] * len(FOURTH)
DEATHS = [*itertools.product(KEEPERS, STEPS), *itertools.product(["client"], ["ready", "told"])]
DEATHS += [("client", "any time"), ("all", "prepared"), ("all", "agreed"), ("all", "any time")]
KILLS = int(os.environ.get("MOOSE_KILLS", len(DEATHS)))


def test_killing_anyone_at_any_step_loses_nothing_and_tears_nothing(site):
    pay = survey(max_runs=10**6, min_contributors=1)
    site.serve(pay, total_of(pay))
    rng, outcomes = random.Random(0), set()
    held = dict.fromkeys(FIRMS, 0)
    site.submit(pay, **dict.fromkeys(FIRMS, staff(0)))
    for value, (victim, step) in zip(range(1, KILLS + 1), itertools.cycle(DEATHS)):
        firm, dying = rng.choice(FIRMS), KEEPERS if victim == "all" else {victim} - {"client"}
        is_withdrawal = firm != "firm1" and rng.random() < 0.2
        before, die_at = site.listing("p1")["changes"], step.replace("any time", "")
        site.start(*(dying if die_at else ()), die_at=die_at)
        staff(value, value).to_csv(site.folder / "staff.csv", index=False)
        command = [site.moose.path, "submit", "0.json", "--role", firm, "--connect-timeout", "0"]
        client = subprocess.Popen(
            [*command, "--withdraw" if is_withdrawal else "staff.csv"],
            cwd=site.folder,
            env=os.environ | {"MOOSE_DIE_AT": die_at if victim == "client" else ""},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        if not die_at:
            time.sleep(rng.uniform(0, 0.06))
            for process in [site.servers[it].process for it in dying] or [client]:
                process.kill()
        status = client.wait(60)
        if die_at:
            assert status != 0, "nobody reached the step"
        site.start(*dying)

        # Now and then the servers are left to settle it with no run to prompt them.
        if value % 5 == 0:
            site.receipts()
        total, receipts = site.total(pay), site.receipts()
        is_in = receipts != {it["slot"]: it["receipt"] for it in before}
        # Status 1 says that nothing has changed, and 0 that it has.
        assert is_in == {0: True, 1: False}.get(status, is_in), (victim, step, status)
        if is_in:
            held[firm] = 0 if is_withdrawal else 2 * value
        assert total == sum(held.values()), (victim, step)
        outcomes.add((status, is_in))
    assert {(3, True), (3, False)} <= outcomes


def test_closing_is_on_every_disk_before_anything_is_opened(site):
    pay = survey(min_contributors=1)
    site.serve(pay, total_of(pay))
    site.submit(pay, firm1=staff(1))
    site.start(*KEEPERS, die_at="spent")
    with pytest.raises(pm.MooseError):
        site.total(pay)
    site.start(*KEEPERS)
    with pytest.raises(pm.MooseError, match="is closed"):
        site.submit(pay, firm2=staff(2))
    assert site.total(pay) == 1


@pytest.mark.parametrize(
    ("victim", "step"), [("p1", "prepared"), ("p1", "agreed"), ("p3", "prepared")]
)
def test_a_refresh_is_made_by_all_or_by_none(site, victim, step):
    pay = survey(min_contributors=1)
    site.serve(pay, total_of(pay))
    site.submit(pay, firm1=staff(1, 2))
    site.start(victim, die_at=step)
    site.refusal("datasets", "refresh", "pay", "--role", "p1")
    site.start(victim)
    site.submit(pay, firm2=staff(10))
    assert site.total(pay) == 13
    refreshed = {site.listing(role)["summary"]["refreshed"] is not None for role in KEEPERS}
    assert refreshed == {(victim, step) != ("p1", "prepared")}


@pytest.mark.skipif(sys.platform != "linux", reason="it limits another process's files")
def test_a_full_disk_loses_nothing_and_the_server_carries_on_once_there_is_room(site):
    pay = survey(max_runs=99, min_contributors=1)
    site.serve(pay, total_of(pay))
    site.submit(pay, firm1=staff(1))
    total, statuses = 1, set()
    limit = lambda size: resource.prlimit(  # noqa: E731
        site.servers["p2"].process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
    )
    # Each has a page more of room, so that the disk fills at each write of the commit.
    for pages in itertools.count():
        log = site.folder / "p2/moose.db-wal"
        site.start("p2")
        site.listing("p2")
        limit(log.stat().st_size + 4120 * pages + 3000)
        staff(pages + 2).to_csv(site.folder / "staff.csv", index=False)
        done = site.command("submit", "0.json", "staff.csv", "--role", "firm1", check=False)
        assert done.returncode == 0 or "database failed" in done.stderr
        limit(resource.RLIM_INFINITY)
        before, total = total, site.total(pay)
        assert total == (before if done.returncode == 1 else pages + 2)
        statuses.add(done.returncode)
        if done.returncode == 0:
            break
    assert statuses == {0, 1, 3}


def test_runs_at_once_see_whole_versions_and_spend_no_more_than_the_cap(site):
    pay = survey(max_runs=6, min_contributors=1)
    site.serve(pay, total_of(pay))
    site.submit(pay, firm1=staff(1))

    def contribute(firm):
        client = site.client(firm)
        for _ in range(15):
            client.submit(pay, staff(1))

    def analyse(_):
        try:
            results = site.client("analyst").run(total_of(pay))
        except pm.MooseError as error:
            assert "all of its 6 runs" in str(error)
            return False
        assert results["total"] == pytest.approx(results.read["pay"].contributors)
        return True

    with ThreadPoolExecutor(12) as pool:
        submitting = [pool.submit(contribute, firm) for firm in FIRMS]
        until(lambda: site.servers["p1"].log("run")[5:])
        assert sum(pool.map(analyse, range(8))) == 6
        for each in submitting:
            each.result()
    assert site.listing("p3")["summary"]["standing"]["version"] == 61
