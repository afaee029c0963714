"""Made-up secrets. They are assembled at run time, so that no scanner reports this repository."""

from string import ascii_letters, ascii_uppercase, digits
from typing import NamedTuple

PEM_LABEL = "RSA PRIVATE " + "KEY-----"
# Each {} is a random value that must not be disclosed.
TEMPLATES = {
    "openai": "sk-" + "proj-{}{}",
    "anthropic": "sk-" + "ant-api03-{}-{}",
    "google": "AI" + "za{}{}",
    "github": "gh" + "p_{}{}",
    "slack": "xo" + "xb-12345-{}",
    "stripe": "sk_" + "live_{}",
    "aws": "AK" + "IA{}",
    "jwt": "ey" + "J{}.{}.{}",
    "bearer": "Bearer {}",
    "basic": "Authorization: Basic {}==",
    "url": "postgres:/" + "/app:{}@db:5432/shop",
    "url_with_symbols": "redis:/" + "/:{}@/#{}@cache:6379",
    "dsn": "app:{}@tcp(db:3306)/shop",
    "assignment": "password={}",
    "assignment_with_symbols": "DB_PASSWORD={}&;!{}",
    "colon": "X-Api-Key: {}",
    "json": '{{"client_secret": "{} {}"}}',
    "escaped_json": '{{\\"accessToken\\":\\"{}\\"}}',
    "query": "/maps?q=1&key={}&z=2",
    "flag": "--password {}",
    "xml": "<password>{}</password>",
    "cookie": "Cookie: a={}; b={}",
    "private_key": f"-----BEGIN {PEM_LABEL}\n{{}}\n{{}}\n-----END {PEM_LABEL}",
    "email": "{}@{}.org",
    "encoded_email": "{}%40example.org",
}
FRAGMENT_LENGTH = 8


class Secret(NamedTuple):
    text: str
    values: list[str]


def generate_secret(rng, kind):
    template = TEMPLATES[kind]
    alphabet = (ascii_uppercase if kind == "aws" else ascii_letters) + digits
    values = ["".join(rng.choices(alphabet, k=15)) + rng.choice(digits) for _ in range(template.count("{}"))]
    return Secret(template.format(*values), values)


def find_disclosed(secrets, text):
    """Return the `secrets` that have the start or the end of a value in `text`, in any letter case."""
    text = text.lower()
    return [
        secret.text
        for secret in secrets
        if any(
            value[:FRAGMENT_LENGTH] in text or value[-FRAGMENT_LENGTH:] in text
            for value in map(str.lower, secret.values)
        )
    ]
