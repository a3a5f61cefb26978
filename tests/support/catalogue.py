import random

from tests.support.data import as_csv

_PRODUCT_TYPES = "Tent Jacket Stove Pack Lantern Boot Kayak Hammock Filter Compass"
_NAME_PREFIXES = "Alpine Coastal Desert Forest Glacier Harbour Island Meadow River Summit"
_WORDS = (
    "light sturdy quiet warm packs folds dries lasts weight price colour material trail camp rain wind seam zip strap"
)


def build_product_catalogue(row_count):
    """Return a CSV of similarly named products, whose descriptions contain column labels and other names."""
    rng = random.Random(row_count)
    names = [
        f"{_NAME_PREFIXES.split()[index % 10]} {_PRODUCT_TYPES.split()[index // 10 % 10]} {index // 100 + 1}"
        for index in range(row_count)
    ]

    def build_description():
        sentences = [" ".join(rng.choices(_WORDS.split(), k=12)).capitalize() + "." for _ in range(25)]
        return " ".join([*sentences, f"It goes well with the {rng.choice(names)}."])

    def build_row(name):
        colour, material = (rng.choice(["red", "slate", "moss green"]), rng.choice(["nylon", "steel", "merino wool"]))
        return name, f"${rng.randint(20, 900)}", build_description(), f"{rng.randint(50, 4000)} g", colour, material

    return as_csv(map(build_row, names), ["name", "price", "description", "weight", "colour", "material"])
