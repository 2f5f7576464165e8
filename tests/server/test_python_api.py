"""`serve_ratings` and `back_up_server`."""

import pytest

from cntrl.common.errors import InputError
from evalkit.api.server import back_up_server, serve_ratings
from evalkit.collection.mturk import MTurkClient
from tests.server.hits import HIT_PARAMETERS, HIT_TYPE, open_preview


def test_serving_and_backup_return_results_and_print_nothing(tmp_path, capfd):
    with serve_ratings(str(tmp_path / "data"), port=0) as server:
        client = MTurkClient(server.url, server.credentials)
        hit = client.call_operation("create_hit", **HIT_TYPE | HIT_PARAMETERS)["HIT"]
        open_preview(server, hit).post_action("agree").submit_form(word="hello")
        backup = back_up_server(str(tmp_path / "data"), str(tmp_path / "backup.sqlite"))
    assert (server.key_file, server.warnings) == (None, [])
    assert backup.to_dict() == {"path": str(tmp_path / "backup.sqlite"), "hits": 1, "answers": 1}
    assert capfd.readouterr() == ("", "")


def test_generated_keys_are_reused_after_close_and_hidden_from_repr(tmp_path, monkeypatch):
    monkeypatch.delenv("EVALKIT_ACCESS_KEY")
    monkeypatch.delenv("EVALKIT_SECRET_KEY")
    with serve_ratings(tmp_path, port=0) as first_server, pytest.raises(InputError, match="Another server"):
        serve_ratings(tmp_path, port=0)
    first_server.wait_until_stopped()
    with serve_ratings(tmp_path, port=0) as second_server:
        assert (first_server.has_new_keys, second_server.has_new_keys) == (True, False)
        assert (second_server.credentials, second_server.key_file) == (first_server.credentials, tmp_path / "keys.env")
        assert second_server.credentials.secret_key not in repr(second_server)


def test_short_secret_key_is_a_warning_on_loopback(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("EVALKIT_SECRET_KEY", "short")
    with serve_ratings(tmp_path, port=0) as server:
        (warning,) = server.warnings
    assert "EVALKIT_SECRET_KEY could be guessed" in warning
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("port", [-1, 65536, "8000"])
def test_invalid_port_is_rejected_before_the_directory_is_created(tmp_path, port):
    with pytest.raises(InputError, match="port must be an integer"):
        serve_ratings(tmp_path / "data", port=port)
    assert not (tmp_path / "data").exists()
