"""Steps of the site's build: add the figures and changelog, set mathematics, and fence doctests."""

import html
import re
from pathlib import Path

import griffe
from latex2mathml.converter import convert
from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent


def on_files(files, config):
    for picture in sorted(ROOT.glob("paper_figures/*.png")):
        name = picture.relative_to(ROOT).as_posix()
        files.append(File.generated(config, name, abs_src_path=str(picture)))
    files.append(File.generated(config, "CHANGELOG.md", abs_src_path=str(ROOT / "CHANGELOG.md")))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("](../CHANGELOG.md", "](CHANGELOG.md")


def on_page_content(page_html, **_):
    def as_mathml(match):
        return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")

    marked = r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>'
    return re.sub(marked, as_mathml, page_html, flags=re.DOTALL)


class FencedDoctests(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            example = r"^>>> .*(?:\n.+)*"
            fenced = r"```pycon\n\g<0>\n```"
            obj.docstring.value = re.sub(example, fenced, obj.docstring.value, flags=re.MULTILINE)
