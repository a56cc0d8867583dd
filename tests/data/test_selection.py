from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drim_dist.data import events, filters, selection
from drim_dist.errors import InputError

SHOP = """customer;sku;date;Quantity;price;kind
1;a;30.01.2024;1;2,5;buy
1;b;31.01.2024;-1;2,5;buy
;c;31.01.2024;1;1;buy
1;;01.02.2024;1;1;buy
;;;;;
1;d;;1;1;buy
1;e;02.02.2024;10;0,5;it's seen
1;f;03.02.2024;2;3;buy
"""


def test_every_row_is_accounted_for(prepared, saved):
    result = prepared(saved(SHOP), where="quantity > 0", until="2024-02-03")
    assert result.histories == {1: ["a", "e"]}
    reasons = ("blank", "where", "no_user", "no_item", "no_time", "window")
    assert (result.account["rows"], result.dropped) == (8, dict.fromkeys(reasons, 1))


@pytest.mark.parametrize(
    ("choice", "items"),
    [
        ({"where": "Quantity >= 2"}, "ef"),
        ({"where": "price > 2 AND kind = 'buy' -- paid"}, "abf"),
        ({"where": "kind = 'it''s seen'"}, "e"),
        ({"where": "date >= '2024-02-01' AND sku <> 'f'"}, "e"),
        ({"since": "2024-01-31", "until": "2024-02-03T01:00+02:00"}, "be"),
    ],
)
def test_conditions_see_numbers_and_dates(prepared, saved, choice, items):
    assert prepared(saved(SHOP), **choice).histories == {1: list(items)}


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"where": "amount > 0"}, "amount.*not found.*'Quantity'"),
        ({"where": "kind > 0"}, "'kind' is text, since .*line 2 holds 'buy'"),
        ({"where": "true; DROP TABLE log"}, "cannot be used"),
        ({"where": "true) OR (true"}, "cannot be used"),
        ({"where": "sku IN (SELECT 'a')"}, "no query of its own"),
        ({"where": "Quantity > 99"}, "No event is left of 8 rows: 1 are blank, 7 do not meet"),
        ({"since": "01/02/2024"}, "--since '01/02/2024' does not fit"),
        ({"min_count": 2}, "--min-count 2 leaves none"),
        ({"mincount": 2}, "no setting 'mincount'"),
        ({"test_from": "2024-01-01"}, "--test-from needs --split time"),
    ],
)
def test_mistakes_name_their_remedy(prepared, saved, choice, message):
    with pytest.raises(InputError, match=message):
        prepared(saved(SHOP), **choice)


def test_many_bad_rows_stop_the_run_at_their_line(prepared, saved):
    files = [
        saved("user,item\n1,2\n"),
        saved('Title\nuser,item\n\n1,"a\nb"\n' + "1,\n" * 4, "bad.csv"),
    ]
    with pytest.raises(InputError, match=r"4 of 6 rows have no item.*bad\.csv, line 6.*'item'"):
        prepared(files)
    assert prepared(files, max_bad_share=1).dropped == {"no_item": 4}


def brute_force(rows, repeats, cap, min_count):
    histories = {}
    for user, item, _ in sorted(rows, key=lambda row: row[2]):
        histories.setdefault(user, []).append(item)
    rules = {
        "keep": lambda items, place: True,
        "collapse": lambda items, place: not place or items[place] != items[place - 1],
        "first": lambda items, place: items[place] not in items[:place],
        "last": lambda items, place: items[place] not in items[place + 1 :],
    }
    for user, items in histories.items():
        histories[user] = [each for n, each in enumerate(items) if rules[repeats](items, n)][-cap:]
    while True:
        counts = Counter(item for items in histories.values() for item in items)
        kept = {u: [i for i in items if counts[i] >= min_count] for u, items in histories.items()}
        kept = {user: items for user, items in kept.items() if len(items) >= min_count}
        if kept == histories:
            return kept
        histories = kept


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.integers(0, 5), st.integers(0, 7), st.integers(0, 4)), min_size=20, max_size=50
    ),
    st.sampled_from(["keep", "collapse", "first", "last"]),
    st.integers(3, 12),
    st.integers(1, 3),
)
def test_filters_equal_brute_force_across_chunks(prepared, rows, repeats, cap, min_count):
    table = pa.table(list(zip(*rows, strict=True)), names=["user", "item", "time"])
    choice = {"repeats": repeats, "max_user_events": cap, "min_count": min_count}
    with pytest.MonkeyPatch.context() as patch:
        for module in (events, selection):
            patch.setattr(module, "CHUNK_SIZE", 7)
        if expected := brute_force(rows, repeats, cap, min_count):
            result = prepared(table, **choice)
            assert result.histories == expected
            assert result.account["events"] + sum(result.dropped.values()) == len(rows)
        else:
            with pytest.raises(InputError, match="leaves none"):
                prepared(table, **choice)


def test_a_chain_unravels_to_its_end_or_to_the_limit(prepared, monkeypatch):
    chain = [(n, n + step) for n in range(10) for step in (0, 1)]
    core = [(user, item) for user in (50, 51) for item in (50, 51)]
    table = pa.table(list(zip(*chain, *core, strict=True)), names=["user", "item"])
    assert prepared(table, min_count=2).histories == {50: [50, 51], 51: [50, 51]}
    monkeypatch.setattr(filters, "MAX_ROUNDS", 3)
    with pytest.raises(InputError, match="after 3 rounds"):
        prepared(table, min_count=2)
