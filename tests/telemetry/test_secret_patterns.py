import random

import polars as pl
import pytest

from rcalab.telemetry.secret_patterns import SECRET_BYTES, find_secrets, redact_texts
from tests.support.made_up_secrets import TEMPLATES, find_disclosed, generate_secret


def redact_text(text):
    return redact_texts(pl.Series([text])).item()


@pytest.mark.parametrize("kind", TEMPLATES)
@pytest.mark.parametrize("context", ["{}", "failed for {} after 3 tries", "[a][{}][b]", "x=1,{},y=2", "('{}')"])
def test_secret_is_redacted(kind, context):
    secret = generate_secret(random.Random(0), kind)
    assert find_disclosed([secret], redact_text(context.format(secret.text))) == []


@pytest.mark.parametrize("kind", TEMPLATES)
def test_secret_is_found(kind):
    assert find_secrets([generate_secret(random.Random(0), kind).text])


@pytest.mark.parametrize("kind", TEMPLATES)
def test_redacted_text_has_no_secret(kind):
    assert not find_secrets([redact_text(generate_secret(random.Random(0), kind).text)])


@pytest.mark.parametrize("kind", TEMPLATES)
def test_secret_passes_id_prefilter(kind):
    assert set(TEMPLATES[kind].replace("{}", "").encode()) & set(SECRET_BYTES)


@pytest.mark.parametrize(
    "template",
    [
        "dial amqp://app:{}@broker.internal:5672/jobs: connection refused",
        "GET /login?user=7&password={}&next=/cart",
        "Server=db;Pwd={};Timeout=30",
        "[password: {}][status: 401]",
        '{{"token":"{}","status":401}}',
        "login(password='{}', retries=3)",
        "Authorization: Bearer {} was rejected",
        "token={}&secret={}",
    ],
)
def test_context_of_secret_is_kept(template):
    assert redact_text(template.format(*["Zq81xv7Lm2"] * 2)) == template.format(*["<redacted>"] * 2)


@pytest.mark.parametrize(
    "text",
    [
        "trace 4bf92f3577b34da6a3ce929d0e0e4736 order 4d2a46c7-71cb-4cf1-b5bb-b68406d9da6f",
        "task-4bf92f3577b34da6a3ce929d0e0e4736 on disk-0123456789abcdef01",
        'password authentication failed for user "app"',
        "Access denied for user 'root'@'10.0.0.7' (using password: YES)",
        "cannot refresh token: connection refused",
        'cannot get token: Post "https://idp/oauth": context deadline exceeded',
        "cannot get token: 401 Unauthorized",
        "invalid token: io.jsonwebtoken.ExpiredJwtException",
        "open /etc/passwd: permission denied",
        "Unexpected token: 'else'",
        "max_tokens=4096 token_count=12 token=null auth=disabled password=**** PWD=/srv/app",
        'secret "db-login" not found; cache key=cart:42',
        "missing Bearer authentication",
        "at com.shop.SurveyJobController.start in asia-southeast1",
        "com.shop.Order@1b6d3586 java.base@17.0.2/Thread.run nginx@sha256:0d17b565 lodash@4.17.21",
        "user@1000.service rabbit@mq-0.mq.shop.svc.cluster.local logo@2x.png",
        "orders@db.us-west-2.example.com_Database::SQL",
        "postgres://app@db.internal:5432/shop http://registry:8080/@scope/name",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert redact_text(text) == text
