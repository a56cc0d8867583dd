"""What `prepare` read, kept and dropped, in words. This module is light, like the options."""

from typing import Any

DROPPED = {
    "blank": "are blank",
    "where": "do not meet --where",
    "no_user": "have no user",
    "no_item": "have no item",
    "no_time": "have no time",
    "unreadable_time": "have an unreadable time",
    "window": "lie outside --since and --until",
    "repeat": "repeat an item (--repeats)",
    "user_cap": "are beyond --max-user-events",
    "min_count": "have a user or an item below --min-count",
}


def dropped_lines(dropped: dict[str, int]) -> list[str]:
    return [f"{count:,} {DROPPED[reason]}" for reason, count in dropped.items() if count]


def account_lines(result: dict[str, Any]) -> list[str]:
    lengths, split = result["history_length"], result["split"]
    lines = [
        f"Read     {result['rows']:,} rows",
        *(f"Dropped  {line}" for line in dropped_lines(result["dropped"])),
        f"Kept     {result['events']:,} events of {result['users']:,} users "
        f"on {result['items']:,} items",
        "History  " + ", ".join(f"{name} {length:,}" for name, length in lengths.items()),
        f"Time     {result['first_time']} to {result['last_time']} ({result['time_format']})",
        f"Split    {split['name']}: {split['train_events']:,} events to train on, "
        f"{split['validation_users']:,} users to validate and {split['test_users']:,} to test",
    ]
    if "test_from" in split:
        lines.append(
            f"         validation from {split['validation_from']}, test from {split['test_from']}"
        )
    for title, report in {"Items": result["attributes"], "Users": result["profiles"]}.items():
        lines += _feature_lines(title, report) if report else []
    if result["items_without_events"]:
        lines.append(f"Added    {result['items_without_events']:,} items that have no events")
    if result["items_of_another_type"]:
        lines.append(
            f"Left out {result['items_of_another_type']:,} items that have no events, "
            "and whose ids do not fit the type of the log's"
        )
    return lines


def _feature_lines(title: str, report: dict[str, Any]) -> list[str]:
    columns = [
        f"{each} (the category)" if each == report.get("category") else each
        for each in report["columns"]
    ]
    return [
        f"{title:<9}{report['described']:,} have {report['values']:,} values of "
        + ", ".join(columns),
        *(f"{'':<9}not using {column}: {reason}" for column, reason in report["skipped"].items()),
    ]
