"""Each job of the product, once. A workflow neither prints nor prompts: it talks through a `Dialogue`."""
