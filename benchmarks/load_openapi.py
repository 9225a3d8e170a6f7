"""Time and peak memory of loading a large OpenAPI description, beside those of just parsing its JSON.

npm pack @octokit/openapi && tar xzf octokit-openapi-*.tgz package/generated/api.github.com.json
uv run python benchmarks/load_openapi.py package/generated/api.github.com.json
"""

import argparse
import json
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path

from refraction.catalog import Catalog


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_megabytes() -> float:
    """Of the whole process. macOS counts bytes, and Linux kilobytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="an OpenAPI description in JSON")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    path: Path = options.path

    catalog = Catalog.load(path)
    print(f"{path.stat().st_size / 2**20:.1f} MB, {len(catalog)} tools, {len(catalog.warnings)} warnings")
    print(f"peak memory after one load: {peak_megabytes():.0f} MB")
    del catalog
    parsing = min(seconds(lambda: json.loads(path.read_bytes())) for _ in range(options.runs))
    loading = min(seconds(lambda: Catalog.load(path)) for _ in range(options.runs))
    print(f"best of {options.runs}: json.load {parsing:.2f} s, Catalog.load {loading:.2f} s")
    print(f"ratio: {loading / parsing:.1f}")


if __name__ == "__main__":
    main()
