"""Write docs/glossary.md from the glossary that the report uses."""

from pathlib import Path

from routebench_dataset.report.glossary import glossary_markdown

PAGE = Path(__file__).parents[1] / "docs" / "glossary.md"

if __name__ == "__main__":
    PAGE.write_text(glossary_markdown(), encoding="utf-8")
