"""Writes tables in each format, as other programs would."""

import csv
import json

import openpyxl

FORMATS = ("csv", "tsv", "json", "jsonl", "xlsx")


def write_table(path, records, above=(), encoding="utf-8", **csv_options):
    """`records` are dicts; `above` holds the rows that come before the header."""
    if path.suffix == ".json":
        path.write_text(json.dumps(records, indent=1), encoding=encoding)
        return path
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(r, ensure_ascii=False) + "\n" for r in records), encoding=encoding)
        return path
    header = list(records[0])
    cells = [[json.dumps(v) if isinstance(v, list) else v for v in record.values()] for record in records]
    rows = [*above, header, *cells]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        with path.open("w", encoding=encoding, newline="") as file:
            csv.writer(file, **{"delimiter": "\t" if path.suffix == ".tsv" else ","} | csv_options).writerows(
                rows
            )
    return path
