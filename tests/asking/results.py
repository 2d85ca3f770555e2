"""Hand-made results and rows, for testing what is drawn from them."""

import numpy as np

from vqa.result import Result

MARKUP = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'> {{ 7 * 7 }} ${7 * 7} \"&amp;"


def peak(row, column, shape=(7, 7)):
    weights = np.full(shape, 0.1 / (shape[0] * shape[1] - 1))
    weights[row, column] = 0.9
    return weights


def result(*layers, answer="red", words=(), **fields):
    attention = np.stack(layers) if layers else np.zeros((0, 7, 7))
    return Result(answer, [(answer, 0.75), ("other", 0.25)], attention, list(words), **fields)


def row(number, truth="red", answer="red", **fields):
    return {
        "question_id": number,
        "image": f"{number}.png",
        "question": f"What is number {number}?",
        "answer": answer,
        "truth": truth,
        "score": float(truth == answer),
        "seen": 500,
        "question_type": "color",
        "answer_type": "other",
        **fields,
    }
