"""Measure what masking changes in text that has no personal data, and its speed.

    python -m benchmarks.masking FILE.jsonl ...

Each line of a file is masked as one record. `--show` prints the changed words of each record.
"""

import json
import secrets
import time
from pathlib import Path

import click

from evaluators.traces.masking.masker import Masker


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--show", is_flag=True)
def main(paths: tuple[Path, ...], show: bool) -> None:
    # Load the libraries and the key formats before anything is timed.
    Masker(b"").mask("090-1234-5678 4111111111111111 ghp_" + secrets.token_urlsafe(27))
    for path in paths:
        records = [json.loads(line) for line in path.read_text("utf-8").split("\n") if line.strip()]
        masker, started_at = Masker(secrets.token_bytes(32)), time.process_time()
        masked_records = [masker.mask(record).record for record in records]
        megabytes_per_second = path.stat().st_size / 1e6 / (time.process_time() - started_at)
        changed = [pair for pair in zip(records, masked_records, strict=True) if pair[0] != pair[1]]
        print(f"{path.name}: {len(changed)} of {len(records)} records changed, {megabytes_per_second:.1f} MB/s")
        if show:
            for pair in changed:
                real_words, masked_words = (json.dumps(record, ensure_ascii=False).split() for record in pair)
                print("   ", *sorted(set(real_words) - set(masked_words)))


if __name__ == "__main__":
    main()
