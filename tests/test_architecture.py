import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_dependencies_point_down_the_table_of_crates_and_only_query_names_datafusion():
    crates = re.findall(r"^\| `(\w+)` \|", (ROOT / "ARCHITECTURE.md").read_text(), re.MULTILINE)
    assert sorted(crates) == sorted(folder.name for folder in (ROOT / "crates").iterdir())
    for place, crate in enumerate(crates):
        needs = tomllib.loads((ROOT / "crates" / crate / "Cargo.toml").read_text())["dependencies"]
        assert {name.removeprefix("pando-") for name in needs if name.startswith("pando-")} <= set(crates[place + 1 :])
        assert any(name.startswith("datafusion") for name in needs) == (crate == "query")
