"""A statement is the same from every store, and from any distance."""

from support.environment import run_json
from support.statements import hospitals, statement_of


def test_each_store_gives_the_statement_of_the_pure_code(deployment, federation):
    batches = hospitals(federation).batches
    deployment.feed(batches[::2])
    assert deployment.get(federation, "statement") != statement_of(batches, federation)
    deployment.feed(batches[1::2])
    expected = statement_of(batches, federation)
    assert deployment.get(federation, "statement") == expected
    assert run_json("statement", federation, env=deployment.env) == expected
    remote = run_json("statement", federation, "--site", "lagos", env={"FEDGAUGE_URL": deployment.url})
    assert remote == statement_of(batches, federation, site="lagos")
