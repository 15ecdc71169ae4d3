"""Shows a caller what the model sees and says: three routes, and a page that uses them."""

from importlib import resources

# By the path that each is served at.
PAGE_FILES = {
    "/" + file.name.removesuffix("index.html"): file for file in resources.files(__name__).joinpath("page").iterdir()
}
