import re

from tests.docs.pages import PAGES, ROOT, anchors_of, every_page, links_of, prose_of


@every_page
def test_every_link_and_anchor_resolves(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    assert [link for link in links_of(page) if "://" not in link and not resolves(link)] == []


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert {str(page.relative_to(ROOT)) for page in others} <= set(links_of(readme))


def test_only_the_developers_page_names_source_files():
    source = re.compile(r"\b(?:gateway/\w+/|gateway/\w+\.py|tests/|harness/)")
    assert [page.name for page in PAGES if source.search(prose_of(page))] == ["development.md"]
