"""Format 3 keeps a model's layers in its `network`, and records the settings of its training."""

from typing import Any

_NETWORK_MEMBERS = {
    *("encoder", "attention", "memory", "controller", "head", "fuse", "gates", "bias", "others"),
    *("word_groundings", "word_centre", "answer_ids", "answer_embeddings", "caption_embeddings"),
    *("answer_tokens", "text_centre", "whitening", "grid_centre", "match_scale", "trained_on_choices"),
}
_COATTENTION = ("vqa.models.memvqa.CoAttention", "vqa.nn.attention.CoAttention")

# What `load_from_checkpoint` trained with in formats 1 and 2, where it differs from SAN's.
_RECALL = {"answers": 3000, "optim": {"lr": 2e-3}}
_CLASS_TRAINING: dict[str, dict[str, Any]] = {
    "MemVQA": {
        "answers": 3000,
        "targets": "consensus",
        "optim": {
            "name": "adam",
            "lr": 3e-4,
            "question_lr": 3e-3,
            "weight_decay": 0.0,
            "schedule": "exponential",
            "warmup": 0.0,
            "clip": 0.1,
            "noise": 1e-10,
        },
    },
    "Recall": _RECALL,
    "Ensemble": _RECALL,
    "VLM": {"answers": None, "targets": "consensus", "optim": {"lr": 5e-4, "weight_decay": 0.0}},
}


def upgrade_network(contents: dict[str, Any]) -> None:
    """The parameters keep their order, by which an optimiser's state is stored."""
    parts = contents["vqa"]["parts"]
    state = contents["state_dict"]
    name = parts["model"]["_target_"].rpartition(".")[2]
    contents["vqa"]["training"] = _training(contents, _CLASS_TRAINING.get(name, {}))
    if (parts.get("attention") or {}).get("_target_") in _COATTENTION:
        _drop_word_grounding(contents)
    if parts.get("encoder"):  # SAN, MemVQA, Recall and their subclasses
        contents["state_dict"] = {
            f"network.{key}" if key.partition(".")[0] in _NETWORK_MEMBERS else key: value
            for key, value in state.items()
        }
    if name == "Guess" and state["_extra_state"]:
        words = {word: number for number, word in enumerate(contents["vqa"]["vocabulary"]["words"])}
        state["_extra_state"] = {_digest(key, words): rule for key, rule in state["_extra_state"].items()}


def _training(contents: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """The class's settings, but for those that a last.ckpt shows."""
    plan = contents.get("run", {}).get("plan", {})
    optim = dict(defaults.get("optim", {}))
    groups = [group for item in contents.get("optimizer_states", ()) for group in item["param_groups"]]
    for group in groups:
        if "peak_lr" in group:
            optim["lr" if group["name"] == "answering" else f"{group['name']}_lr"] = group["peak_lr"]
            optim["weight_decay"] = max(other["weight_decay"] for other in groups)
            optim |= {key: group[key] for key in ("betas", "momentum") if key in group}
    if "optim.name" in plan:
        optim["name"] = plan["optim.name"]
    return defaults | {key: plan[key] for key in ("seed", "targets") if key in plan} | {"optim": optim}


def _drop_word_grounding(contents: dict[str, Any]) -> None:
    """Co-attention never read it, so it has no optimiser state. Its parameters came last in their groups."""
    state = contents["state_dict"]
    unused = [state.pop(key).ndim > 1 for key in list(state) if key.startswith("word_groundings.")]
    for optimizer in contents.get("optimizer_states", ()) if unused else ():
        vectors, matrices = (group for group in optimizer["param_groups"] if group["name"] == "answering")
        del matrices["params"][-unused.count(True) :]
        del vectors["params"][-unused.count(False) :]


def _digest(phrase: str, words: dict[str, int]) -> str:
    """As guess.py digests an opening or a word pair."""
    first, *rest = phrase.split(" ")
    digest, phrase_words = (1, rest) if first == "<start>" else (2, [first, *rest])
    for word in phrase_words:
        digest = (digest * 524_309 + words[word]) % (2**43 - 57)
    return f"{digest:x}"
