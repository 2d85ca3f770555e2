"""Does attention fall on the shape? `python -m experiments.shapes CHECKPOINT`, for a model of easy-VQA."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from vqa import Answerer
from vqa.data.easy_vqa import EasyVQA

PICTURES, QUESTION = 200, "What color is the shape?"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    answerer, dataset = Answerer.load(parser.parse_args().checkpoint), EasyVQA(Path())
    on_shape, by_chance = [], []
    for number in range(PICTURES):
        picture = Image.open(dataset.image_path(f"easy_vqa/test/{number}")).convert("RGB")
        pixels, attention = np.asarray(picture), answerer.ask(picture, QUESTION).attention
        colours, counts = np.unique(pixels.reshape(-1, 3), axis=0, return_counts=True)
        background = colours[counts.argmax()]  # a shape never covers half of its picture
        shape = Image.fromarray((pixels != background).any(-1).astype(np.float32))
        touched = np.asarray(shape.resize(attention.shape[:0:-1], Image.Resampling.BOX)) > 0
        on_shape.append((attention * touched).sum((1, 2)))
        by_chance.append(touched.mean())
    layers = ", ".join(f"{100 * share:.0f}%" for share in np.mean(on_shape, 0))
    print(f"Attention on the shape, by layer: {layers}. By chance: {100 * np.mean(by_chance):.0f}%.")


if __name__ == "__main__":
    main()
