import torch


def assert_same_model(run, other, name, tolerance):
    ours, theirs = (
        torch.load(folder / "checkpoints" / f"{name}.ckpt")["state_dict"] for folder in (run, other)
    )
    assert ours.keys() == theirs.keys()
    for key, value in ours.items():
        if torch.is_tensor(value):
            torch.testing.assert_close(value, theirs[key], rtol=tolerance, atol=tolerance, msg=key)
        else:
            assert value == theirs[key]
