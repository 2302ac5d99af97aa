"""Runs whose intake would void whatever a model answered."""


def test_a_review_that_is_for_a_person_is_not_given_to_a_model(bench, vendor, review):
    review("person")
    assert "--reviewer collect" in bench.ask(vendor, code=1).err
    assert vendor.seen == []


def test_a_review_is_refused_to_what_cannot_show_that_it_had_no_tools(bench, review):
    review("collect")
    assert "had no tools" in bench.collect("r", "--command", "cat", code=1).err
    flags = ["--provider", "openai", "--model", "m", "--ledger", bench.folder]
    assert "had no tools" in bench.cli("batch", "r", bench.root / "out", *flags, code=1).err
    assert bench.events("trial.started") == []


def test_an_invalid_review_s_reserve_is_collected_too_and_the_run_is_not_sealed(
    bench, vendor, review
):
    review("collect")
    assert "blind finish" in bench.ask(vendor, "--score", code=1).err
    ran = bench.ask(vendor)
    assert "all 2 trials ended" in ran.out
    assert "blind finish r" in ran.err
    assert [seen.text for seen in vendor.seen] == [t["input"]["packet"] for t in bench.trials()]


def test_an_adopted_run_is_not_filled_with_a_model_s_replies(bench, vendor, shared):
    log = shared / "formats/inspect/popularity_cancelled.json"
    bench.cli("adopt", log, "--run", "r", "--ledger", bench.folder)
    assert "evidence-ledger adopt" in bench.ask(vendor, code=1).err
