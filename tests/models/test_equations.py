"""Both papers and `recall`, equation by equation, as float64 loops over one question at a time."""

import numpy as np
import pytest
import torch

from tests.models.building import CHANNELS, EXAMPLES, TEXT_WIDTH, make, random
from vqa.data.example import Example
from vqa.models.balanced import BalancedMemory
from vqa.models.exemplar import Examples, ExemplarMemory

AS_PRINTED = {"normalize": False}


def array(tensor):
    return tensor.detach().double().numpy().copy()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def cosine(a, b):
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))


def close(tensor, expected):
    np.testing.assert_allclose(array(tensor), expected, rtol=0, atol=1e-10)


def lstm_step(lstm, x, h, c):
    w_x, w_h, b_x, b_h = (np.split(array(p), 4) for p in lstm.parameters())  # torch's order: i, f, c, o
    i, f, g, o = (w_x[k] @ x + w_h[k] @ h + b_x[k] + b_h[k] for k in range(4))
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)  # SAN Eq. 3, 4 and 6
    return sigmoid(o) * np.tanh(c), c  # SAN Eq. 5 and 7


def lstm_states(lstm, xs):
    h = c = np.zeros(lstm.hidden_size)
    states = []
    for x in xs:
        h, c = lstm_step(lstm, x, h, c)  # SAN Eq. 9
        states.append(h)
    return states


def inputs(model, batch, n):
    """Question n's word vectors (SAN Eq. 8 and 10) and its image's regions (SAN Eq. 1)."""
    w_e = array(model.network.encoder.embedding.weight).T
    words = batch.questions.tokens[n][batch.questions.mask[n]]
    grids = batch.inputs["grids"]
    return [w_e @ np.eye(w_e.shape[1])[word] for word in words], array(grids.values[grids.index[n]])


def cnn_vector(encoder, xs):
    pooled = []
    for c, bank in enumerate(encoder.filters, 1):
        x = xs + [np.zeros_like(xs[0])] * (c - len(xs))  # the paper has no window for so short a question
        w_c, b_c = array(bank.weight), array(bank.bias)
        h_c = [np.tanh(w_c @ np.concatenate(x[t : t + c]) + b_c) for t in range(len(x) - c + 1)]  # Eq. 11-12
        pooled.append(np.max(h_c, axis=0))  # Eq. 13
    return np.concatenate(pooled)  # Eq. 14


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("encoder", ["cnn", "lstm"])
def test_san(encoder, layers):
    model, batches = make(
        "san", encoder, "stacked", "none", model_keys=AS_PRINTED, attention_keys={"layers": layers}
    )
    batch = batches()
    found = model.eval().predict(batch)
    for n in range(len(batch.texts)):
        xs, f_i = inputs(model, batch, n)
        u = (
            cnn_vector(model.network.encoder, xs)
            if encoder == "cnn"
            else lstm_states(model.network.encoder.lstm, xs)[-1]
        )
        w_i, b_i = map(array, model.network.attention.project.parameters())
        v = [np.tanh(w_i @ f + b_i) for f in f_i]  # Eq. 2
        for k, hop in enumerate(model.network.attention.hops):
            w_ia, w_qa, b_a, w_p = map(array, hop.parameters())
            h_a = [np.tanh(w_ia @ v_i + (w_qa @ u + b_a)) for v_i in v]  # Eq. 15 and 19
            p = softmax(np.array([w_p[0] @ h + 0.37 for h in h_a]))  # Eq. 16 and 20, with any b_P
            u = sum(p_i * v_i for p_i, v_i in zip(p, v, strict=True)) + u  # Eq. 17-18 and 21-22
            close(found.output.attended.regions[n, k], p)
        w_u, b_u = map(array, model.network.head.parameters())
        close(found.answers[n], softmax(w_u @ u + b_u))  # Eq. 23


def coattended(model, batch, n):
    xs, v = inputs(model, batch, n)
    if isinstance(model.network.attention.project, torch.nn.Linear):
        w, b = map(array, model.network.attention.project.parameters())
        v = np.array([w @ v_n + b for v_n in v])
    ahead = lstm_states(model.network.encoder.forwards, xs)  # Eq. 1
    behind = lstm_states(model.network.encoder.backwards, xs[::-1])[::-1]  # Eq. 2
    q = np.concatenate([ahead, behind], axis=1)
    m_0 = np.tanh(sum(v) / len(v)) * (sum(q) / len(q))  # Eq. 3-5

    def attend(scorer, items):
        w_item, w_m, w_h = map(array, scorer.parameters())
        h = [np.tanh(w_item @ item) * np.tanh(w_m @ m_0) for item in items]  # Eq. 6 and 9
        alpha = softmax(np.array([w_h[0] @ h_n for h_n in h]))  # Eq. 7 and 10
        return sum(a * item for a, item in zip(alpha, items, strict=True))

    return np.concatenate(
        [np.tanh(attend(model.network.attention.visual, v)), attend(model.network.attention.textual, q)]
    )  # Eq. 8, 11


def answer(model, o):
    w_o, w_h = map(array, model.network.head.parameters())
    return softmax(w_h @ np.tanh(w_o @ o))  # Eq. 19-20


def read(h, slots, sharpness=1.0, allowed=1.0):
    weights = softmax(sharpness * np.array([cosine(h, slot) for slot in slots])) * allowed  # Eq. 13-14
    weights /= weights.sum()
    return weights, sum(w * slot for w, slot in zip(weights, slots, strict=True))  # Eq. 15


@pytest.mark.parametrize("project", [False, True])
def test_memvqa_as_printed(project):
    keys = {"model_keys": AS_PRINTED, "attention_keys": {"project": project}, "memory_keys": {"slots": 9}}
    model, batches = make("memvqa", "bilstm", "coattention", "literal", **keys)
    memory = model.network.memory
    memory.alpha.data.fill_(0.3)
    slots, w_u, w_r, gate = array(memory.slots), array(memory.usage), array(memory.last_read), sigmoid(0.3)
    h = c = np.zeros(6)
    for rows in ([0, 1, 2, 3], [4, 5, 0]):  # time runs on from one batch to the next
        batch = batches(rows)
        output, loss = model.train()(batch), 0
        for n in range(len(rows)):
            h, c = lstm_step(model.network.controller.cell, coattended(model, batch, n), h, c)  # Eq. 12
            w_w = gate * w_r + (1 - gate) * (w_u <= np.sort(w_u)[4 - 1])  # Eq. 17, n = 4
            slots = np.array([slot + w * h for slot, w in zip(slots, w_w, strict=True)])  # Eq. 18
            w_r, r = read(h, slots)
            w_u = 1e-4 * w_u + w_r + w_w  # Eq. 16
            p = answer(model, np.concatenate([h, r]))
            close(output.logits[n].softmax(-1), p)
            loss -= np.eye(len(p))[batch.labels[n]] @ np.log(p)  # Eq. 21
        close(model.output_loss(batch, output).sum(), loss)
        memory.write(output.query.detach(), batch.labels, batch.image_ids)
        close(memory.slots, slots)
        close(memory.usage, w_u)

    found = model.eval().predict(batch)  # every question starts where training stopped, and writes nothing
    for n in range(len(rows)):
        query, _ = lstm_step(model.network.controller.cell, coattended(model, batch, n), h, c)
        close(found.answers[n], answer(model, np.concatenate([query, read(query, slots)[1]])))


def test_lrua_follows_its_definition():
    keys = {"model_keys": AS_PRINTED, "memory_keys": {"slots": 8, "sharpness": 4.0}}
    model, batches = make("memvqa", "bilstm", "coattention", "lrua", **keys)
    memory, sharpness = model.network.memory, np.exp(array(model.network.memory.log_sharpness))
    shut = opened = array(memory.slots)
    usage, owners = array(memory.usage), [None] * 8
    for step, rows in enumerate(([0, 1, 3], [2, 5, 4], [1, 3], [0, 2, 5], [4, 1, 3])):
        memory.alpha.data.fill_(0.4 * step - 1)  # as an optimiser would move it
        gate, batch = sigmoid(0.4 * step - 1), batches(rows)
        slots = gate * opened + (1 - gate) * shut
        output, images, queries, reads = model.train()(batch), batch.image_ids.tolist(), [], []
        for n, image in enumerate(images):
            h, _ = lstm_step(
                model.network.controller.cell,
                coattended(model, batch, n),
                *array(model.network.controller.state),
            )
            weights, r = read(h, slots, sharpness, np.array([owner != image for owner in owners]))
            close(output.logits[n].softmax(-1), answer(model, np.concatenate([h, r])))
            queries.append(h)
            reads.append(weights)

        targets, shut, opened = list(np.argsort(usage)[: len(rows)]), slots.copy(), slots.copy()
        for i in range(8):
            read_here = sum(weights[i] for weights in reads)
            if i in targets:
                shut[i], opened[i], owners[i] = queries[targets.index(i)], 0, images[targets.index(i)]
            opened[i] = (opened[i] + sum(w[i] * h for w, h in zip(reads, queries, strict=True))) / (
                1 + read_here
            )
            usage[i] = 0.95 * usage[i] + read_here + gate * read_here + (1 - gate) * (i in targets)
        memory.write(output.query.detach(), batch.labels, batch.image_ids)
        close(memory.slots, gate * opened + (1 - gate) * shut)
        close(memory.usage, usage)


def test_normalised_grids_have_a_mean_square_of_one():
    model, batches = make("san", "cnn", "stacked", "none", model_keys={"normalize": True})
    close(model(batches()).regions.values.square().mean(-1), 1)


def unit(x):
    return x / np.linalg.norm(x)


def test_recall_scores_answers_by_its_formula():
    examples = [*EXAMPLES, Example(6, "c", "is it the big table or the door", "big table")]
    model, batches = make("recall", "pretrained", "dot", "none", examples, model_keys=AS_PRINTED)
    for parameter in (model.network.bias, model.network.gates.bias):
        torch.nn.init.normal_(parameter, std=0.2)
    answers = model.vocabulary.answers
    texts = array(random(len(answers), TEXT_WIDTH, seed=3))
    captions = array(random(len(answers), CHANNELS, seed=4))
    grids = array(random(3, 6, CHANNELS, seed=1).half())

    variances, axes = np.linalg.eigh(np.cov(texts.T, bias=True))
    whitening = axes @ np.diag((variances + variances.mean() / 10) ** -0.25) @ axes.T
    centred = grids - grids.mean((0, 1))
    scale = 1 / (centred @ captions.T).std(ddof=1)

    batch = batches()
    found = model.eval().predict(batch)
    w, b = map(array, model.network.head.parameters())
    w_g, b_g = map(array, model.network.gates.parameters())
    for n, example in enumerate(examples):
        z = array(found.output.query[n])
        p = array(found.output.attended.regions[n, -1])
        g = 3 * (w_g @ z + b_g)
        logits = []
        for a, text in enumerate(answers):
            m = scale * centred["abc".index(example.image)] @ captions[a]
            is_in_question = set(text.split()) <= set(example.question.split())
            logit = (
                4 * (w @ z + b) @ unit((texts[a] - texts.mean(0)) @ whitening) + array(model.network.bias)[a]
            )
            logit += (g[0] - 1) * is_in_question
            logits.append(logit + (g[1] + 0.5) * p @ m + (g[2] + 0.2) * m.max() + (g[3] + 0.5) * m.mean())
        expected = softmax(np.array(logits) - 0.1 * np.log(model.vocabulary.counts))
        np.testing.assert_allclose(array(found.answers[n]), expected, atol=1e-5)  # initialised in float32


def test_exemplars_vote_by_their_formula():
    keys = {"neighbours": 3, "temperature": 0.5, "weight": 0.3, "cue_weights": [3, 2, 1]}
    memory = ExemplarMemory(4, **keys).double()
    features = [random(9, width, seed=width).double() for width in (4, 5, 6)]  # 6 trained, 1 taught, 2 asked
    encoded = memory.encode(features)
    labels = torch.tensor([0, 1, 2, 0, 3, 4, 2])
    pictures = torch.tensor([0, 1, 0, 2, 0, 1, 7, 0, 8])
    memory.refresh(Examples(encoded[:6], labels[:6], pictures[:6], [("", "")] * 6))
    memory.append(Examples(encoded[6:7], labels[6:], pictures[6:7], [("", "")]))
    classifier = random(2, 5, seed=0).double().softmax(-1)
    votes = memory.vote(encoded[7:], pictures[7:], classifier)

    parts = [np.array([unit(row) for row in array(part)]) for part in features]
    parts = [part - part[:6].mean(0) for part in parts]
    for n in (7, 8):
        s = [np.average([cosine(part[n], part[i]) for part in parts], weights=[3, 2, 1]) for i in range(7)]
        nearest = sorted((i for i in range(6) if pictures[i] != pictures[n]), key=lambda i: -s[i])[:3]
        expected = 0.7 * array(classifier[n - 7])
        for i, share in zip(nearest, softmax(np.array([s[i] for i in nearest]) / 0.5), strict=True):
            expected[labels[i]] += 0.3 * share
        expected[labels[6]] += 0.15 * ((1 - s[nearest[0]]) / (1 - s[6])) ** 4
        np.testing.assert_allclose(array(votes.probabilities[n - 7]), expected / expected.sum(), atol=1e-3)


def test_the_balanced_memory_follows_its_formula(monkeypatch):
    monkeypatch.setattr("vqa.models.exemplar.SEARCH_CHUNK", 4)
    memory = BalancedMemory(4, temperature=0.5, weight=0.7).double()
    features = [random(11, width, seed=width).double() for width in (4, 5)]  # 9 trained, 2 asked
    encoded = memory.encode(features)
    labels = torch.tensor([0, 0, 0, 0, 0, 1, 1, 2, 3])
    pictures = torch.tensor([0, 1, 2, 3, 4, 0, 5, 6, 0, 0, 9])
    memory.refresh(Examples(encoded[:9], labels, pictures[:9], [("", "")] * 9))
    classifier = random(2, 4, seed=0).double().softmax(-1)
    votes = memory.vote(encoded[9:], pictures[9:], classifier)

    parts = []
    for part in map(array, features):
        variances, axes = np.linalg.eigh(np.cov(part[:9].T, bias=True))
        parts.append((part - part[:9].mean(0)) @ axes / (variances + variances.mean() / 10) ** 0.25)
    for n in (9, 10):
        kernel = np.exp([np.mean([cosine(part[n], part[i]) for part in parts]) / 0.5 for i in range(9)])
        others = [(labels == answer) & (pictures[:9] != pictures[n]) for answer in range(4)]
        logs = {answer: np.log(kernel[rows].mean()) for answer, rows in enumerate(others) if rows.any()}
        p = array(classifier[n - 9])
        typical = np.average(list(logs.values()), weights=p[list(logs)])
        expected = p * np.exp([0.7 * logs.get(answer, typical) for answer in range(4)])
        np.testing.assert_allclose(array(votes.probabilities[n - 9]), expected / expected.sum(), atol=1e-3)
