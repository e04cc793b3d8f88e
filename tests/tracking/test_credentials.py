import pytest
import yaml

from rlplat.system.credentials import redact, redact_literal, redact_yaml, says_secret

FILE = """\
# @package _global_
# api_key: hunter2-old
env:
  kwargs:
    level: 3  # see https://hunter2@example.org/levels
    first: &shared hunter2-shared
    token: *shared
    password: 123
    from_outside: {api_key: "${oc.env:KEY}", secret: "${oc.env:OTHER,hunter2}"}
    arguments: [--token, hunter2, --fast]
    private_key: |
      hunter2
      hunter2
    key: works
"""


def test_names_that_say_secret_are_told_from_those_that_do_not():
    secret = "api_key apiKey APIKEY HF_TOKEN PGPASSWORD client_secret api_keys db_passwd pwd auth"
    secret += " X-Api-Key AWS_SECRET_ACCESS_KEY agent_token credentials db_pass token_2"
    plain = "key keys obs_key cost_key max_tokens monkey tokenizer key_file token_file pad_token"
    plain += " secret_word render_pass author compass"
    assert [x for x in f"{secret} {plain}".split() if says_secret(x)] == secret.split()


def test_another_key_is_a_secret_only_if_it_looks_random():
    given = {"vendor_key": "sk-4f9Zq81LmW0cXb72Ra", "sort_key": "observation_of_camera_2"}
    assert redact(given) == given | {"vendor_key": "***"}


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("https://t0ken@host/x.git", "https://***@host/x.git"),
        ("postgres://me@corp:p/w@host/db", "postgres://***@host/db"),
        ("https://host/blob?sv=1&sig=abc#top", "https://host/blob?***#top"),
        ("https://host/?sig=abc&u=${oc.env:U}", "https://host/?***&u=${oc.env:U}"),
        ("Server=h;Password=abc;Pool=2", "Server=h;Password=***;Pool=2"),
        ("run --api-key abc --token=def -v", "run --api-key *** --token=*** -v"),
        ("ALL,HF_TOKEN=abc", "ALL,HF_TOKEN=***"),
        ("export API_KEY='a b'", "export API_KEY='***'"),
        ("Authorization: Bearer abc", "Authorization: Bearer ***"),
        ('{"a": 1, "token": "abc"}', '{"a": 1, "token": "***"}'),
    ],
)
def test_a_secret_is_found_inside_a_text(text, hidden):
    assert redact(text) == hidden


@pytest.mark.parametrize(
    "text",
    [
        "http://host:80/a/@b",
        "ssh://git@host/x.git",
        "sqlite:///mlflow.db?timeout=5",
        "ftp://me:${oc.env:PASSWORD}@host",
        "Guess the secret: it is a number",
        "key=3",
    ],
)
def test_other_text_is_left_alone(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("agent=ppo +env.kwargs.api_key=a,b seed=1", "agent=ppo +env.kwargs.api_key=*** seed=1"),
        ("env.kwargs.auth=[me,abc]", "env.kwargs.auth=***"),
        ("env.kwargs.args=['--api-key','abc']", "env.kwargs.args=['--api-key',***]"),
        ("callbacks.n={_target_:a.B,token:abc,n:1}", "callbacks.n={_target_:a.B,token:***,n:1}"),
        ("env.kwargs.x='Authorization: Bearer abc'", "env.kwargs.x='Authorization: Bearer ***'"),
        ("env.kwargs.token=${oc.env:HF_TOKEN}", "env.kwargs.token=${oc.env:HF_TOKEN}"),
        ("Your token=X moves first", "Your token=X moves first"),
    ],
)
def test_overrides_in_a_program_lose_their_secrets(text, hidden):
    assert redact_literal(text) == hidden


def test_a_config_file_loses_its_secrets_and_nothing_else():
    hidden = redact_yaml(FILE)
    assert "hunter2" not in hidden
    assert hidden.startswith("# @package _global_\n# api_key: ***\n")
    assert yaml.safe_load(hidden)["env"]["kwargs"] == {
        "level": 3,
        **dict.fromkeys(("first", "token", "password", "private_key"), "***"),
        "from_outside": {"api_key": "${oc.env:KEY}", "secret": "${oc.env:OTHER,***}"},
        "arguments": ["--token", "***", "--fast"],
        "key": "works",
    }
    assert redact_yaml(hidden) == hidden


def test_a_file_that_is_not_valid_yaml_loses_its_secrets_too():
    assert redact_yaml("a: [\n  token: hunter2\n") == "a: [\n  token: ***\n"
