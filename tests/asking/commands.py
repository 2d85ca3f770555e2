"""Running `vqa-ask`, `vqa-teach` and `vqa-serve` in this process."""

import pytest


def output(capsys, command, *arguments):
    capsys.readouterr()
    command.main(list(map(str, arguments)))
    return capsys.readouterr().out


def refusal(capsys, command, *arguments):
    with pytest.raises(SystemExit) as stop:
        output(capsys, command, *arguments)
    assert stop.value.code in (1, 2)
    return capsys.readouterr().err
