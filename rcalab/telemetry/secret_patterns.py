"""The patterns of credentials and e-mail addresses, and their replacement in a column of text.

The regex engine of polars runs in linear time, and therefore has no lookahead. A first pass inserts `_STOP` where a
value ends and before a value that is no secret, and the patterns do not match across it.
"""

from collections.abc import Sequence

import polars as pl

REDACTION_PLACEHOLDER = "<redacted>"
PRIVATE_KEY_HEADER = r"(?i-u:-*BEGIN [A-Z0-9 ]*PRIVATE KEY)"
PRIVATE_KEY_FOOTER = r"(?i-u:END [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-*)"
# The start of an address or of a URL's password, in text that was truncated before it was redacted.
TRUNCATED_SECRET_PATTERN = r"[A-Za-z0-9_.+-]+@[A-Za-z0-9.-]*\.\.\.|://[^ :/]*:[^ /@0-9][^ /@]*\.\.\."

_STOP = "\ufdd0"  # A noncharacter, which Unicode reserves for internal use.
_BOUNDARY = r"(?-u:\b)"
_ALNUM = "[A-Za-z0-9]"
_BASE64URL = "[A-Za-z0-9_-]"
_TOKEN_CHAR = "[A-Za-z0-9_.~+/=%-]"
_SPACE = r" \t\r\n"
_QUOTE = r"""\\*["']"""

# A prefix also matches in lower case, because metric names are converted to it.
_API_KEY_FORMATS = (
    rf"(?:{_BOUNDARY}(?:sk-|xai-|gsk_|hf_|npm_|AQ\.|aq\.)|sk-(?:proj|ant|or)-){_BASE64URL}*{_ALNUM}{{16}}{_BASE64URL}*",
    rf"(?:sk-(?:proj|ant|svcacct|admin)-|AIza|aiza|GOCSPX-|gocspx-|ya29\.|hvs\.|pypi-(?:AgE|age)){_BASE64URL}{{30,}}",
    rf"(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|[rs]k_(?:live|test)_|whsec_){_BASE64URL}{{16,}}",
    rf"(?:AKIA|ASIA)[A-Z0-9]{{16}}|{_BOUNDARY}(?:akia|asia)[a-z0-9]{{16}}{_BOUNDARY}",  # AWS
    rf"(?:SG|{_BOUNDARY}sg)\.{_BASE64URL}{{16,}}\.{_BASE64URL}{{16,}}",  # SendGrid
    rf"hooks\.slack\.com/services/{_TOKEN_CHAR}{{16,}}",
    # A JWT. Inside a word, as in `SurveyJobRunner.start`, it must begin with one of the usual header fields.
    rf"(?:{_BOUNDARY}ey[Jj]|eyJ(?:hbG|0eX|raW)){_BASE64URL}{{8,}}=*(?:\.+{_BASE64URL}*=*){{1,4}}",
)
_PRIVATE_KEY = rf"""{PRIVATE_KEY_HEADER}(?:(?s:.*?){PRIVATE_KEY_FOOTER}|[^"]*)"""
_URL_USER = rf"""://[^{_SPACE}:/"\[]*:"""
_URL_PASSWORD = rf"""[^{_SPACE}"{_STOP}][^{_SPACE}"]*"""
_LETTER = r"A-Za-z\x{c0}-\x{52f}"  # Latin, Greek and Cyrillic. Scripts without spaces would extend a match.
_EMAIL_ADDRESS = rf"[{_LETTER}0-9_][{_LETTER}0-9_.+'%-]*(?:@|%40)(?:[{_LETTER}0-9-]+\.)+[{_LETTER}]{{2,}}"

_SECRET_NAME = (
    r"(?i-u:pass(?:word|wd|phrase)|pwd|(?:\b|_)pass|secret|token|credentials?|authorization|(?:\b|_)auth"
    r"|(?:api|app|access|account|secret|private|signing|encryption|master|subscription|license)[_. -]?key)"
)
_ASSIGNMENT = rf"{_SECRET_NAME}(?:{_QUOTE})?(?: ?=> ?| ?: *| = |=|%3[Dd])"
_AUTH_SCHEME = "(?i-u:bearer|basic|token) +"
# Longer than the word "authentication", or with a digit or an inner capital.
_AUTH_VALUE = rf"{_TOKEN_CHAR}{{15,}}|{_TOKEN_CHAR}*[0-9]{_TOKEN_CHAR}{{5,}}|{_TOKEN_CHAR}{{5,}}[0-9A-Z]{_TOKEN_CHAR}*"
_UNQUOTED_VALUE = rf"""(?:[^{_SPACE}"'<{_STOP}]|<[^{_SPACE}"r{_STOP}])[^{_SPACE}"{_STOP}]{{2,}}"""

# Each rule is the text before a secret, the secret, and the text after it.
_URL_RULE = (_URL_USER, _URL_PASSWORD, "@")
_CONTEXT_RULES = (
    (rf'{_ASSIGNMENT}"', rf'(?:[^"\\\n{_STOP}]|\\.)(?:[^"\\\n]|\\.)*', ""),
    (rf'{_ASSIGNMENT}\\+"', rf'[^"\n{_STOP}](?:[^"\\\n]|\\+[^"\\])*', ""),
    (rf"{_ASSIGNMENT}\\*'", rf"""[^'\n{_STOP}][^'\n]*""", ""),
    (rf"{_ASSIGNMENT}(?:{_STOP}?\[?{_AUTH_SCHEME})", _AUTH_VALUE, ""),
    (_ASSIGNMENT, _UNQUOTED_VALUE, ""),
    (rf"--[a-z-]*(?:password|token|secret|api-key) +(?:{_QUOTE})?", rf"""[^{_SPACE}"'<.-][^{_SPACE}"']+""", ""),
    (rf"<{_SECRET_NAME}>", "[^<\n]+", "</"),
    ("[?&](?i-u:key|sig|signature|x-amz-signature)=", rf"{_TOKEN_CHAR}{{16,}}", ""),
    (rf"(?i-u:cookie)(?:{_QUOTE})?[:=] ?(?:{_QUOTE})?", rf"""{_TOKEN_CHAR}+=(?:; |[^{_SPACE}"'])+""", ""),
    ("(?i-u:bearer)(?: +|%20)", _AUTH_VALUE, ""),
    ("://", rf"{_ALNUM}{{20,}}", "@"),
    (rf"{_BOUNDARY}[a-z_]+:", rf"[^{_SPACE}<][^{_SPACE}]*", r"@(?:tcp|unix)\("),  # The DSN of Go's MySQL driver
    ("", _EMAIL_ADDRESS, ""),
)

_VALUE_END = rf"""[,;&][A-Za-z_][A-Za-z0-9_.-]*=|\]\[|[,;)\]}}']+(?:[{_SPACE}"]|$)"""
_STATUS_WORD = (
    "(?i-u:null|none|nil|true|false|yes|undefined|empty|unset|eof|timeout|expired|invalid|missing|required|revoked"
    "|failed|denied|unauthorized|forbidden|enabled|disabled)"
)
_NO_VALUE = r"<redacted|<?\.\.\.|\*{3}|\$?\{[A-Za-z_]+\}|\$[A-Z_]+(?-u:\b)"
# Each exemption is the text before `_STOP`, and the text after it.
_EXEMPTIONS = (
    (rf"{_ASSIGNMENT}(?:{_QUOTE})?", rf"""{_NO_VALUE}|\[?{_STATUS_WORD}\.?(?:[{_SPACE}"'\\{_STOP},]|$)|\{{["'\\]"""),
    # An error chain, as in "cannot refresh token: connection refused".
    (rf"{_SECRET_NAME}: ", r"[A-Za-z][a-z/]{0,14}:? |x509:|https?://|[A-Za-z.]+(?:Exception|Error)"),
    (r"(?i-u:token|pass|auth)(?:=|: )", rf"[0-9]{{1,3}}(?:[{_SPACE}{_STOP}]|$)"),
    (rf"(?i-u:unexpected token): (?:{_QUOTE})?", ""),
    ("PWD=", "/"),
    ("://[A-Za-z0-9_.-]{1,19}", rf"@[A-Za-z0-9.-]+(?::[0-9]+)?(?:[/{_SPACE}]|$)"),
    (_URL_USER, rf"""[0-9]{{1,5}}[/?,']|{_NO_VALUE}"""),
    ("@", r"[A-Za-z0-9.-]+_[A-Za-z]+::"),  # An AWS X-Ray node, as in "orders@db.example.com_Database::SQL".
    # A systemd unit, a cluster node or an image file.
    ("@", r"(?:[A-Za-z0-9-]+\.)+(?:service|socket|slice|svc|cluster\.local|png|jpe?g|svg|webp)(?:[^A-Za-z0-9.]|$)"),
)

# Every secret contains one of these, or follows one. The regex engine searches a list of up to 64 literals with SIMD
# instructions, at a speed that depends on the shortest, so they are grouped by length.
_PREFILTERS = (
    "@",
    r"pwd|Pwd|PWD|key|Key|KEY|%40|eyJ|eyj|sk-|sk_|rk_|hf_|AQ\.|aq\.|SG\.|sg\.|xox",
    r"pass|Pass|PASS|ecret|ECRET|oken|OKEN|redential|REDENTIAL|auth|Auth|AUTH|ookie|OOKIE|earer|EARER|sig=|ature="
    r"|xai-|npm_|AIza|aiza|GOCSPX|gocspx|ya29|hvs\.|pypi-|gh[pousr]_|hub_pat|glpat|xapp|whsec|AKIA|akia|ASIA|asia"
    r"|hooks\.",
)
SECRET_BYTES = b" %.:<=@_AXkpx"  # Every match of a pattern has one of these, and a UUID in lower case has none.


def _join_rules(rules: Sequence[tuple[str, str, str]]) -> str:
    return "|".join(f"({before})(?:{secret})({after})" for before, secret, after in rules)


_RULES = (_URL_RULE, *_CONTEXT_RULES)
_RULES_PATTERN = _join_rules(_RULES)
_KEY_PATTERN = "|".join([_PRIVATE_KEY, *_API_KEY_FORMATS])


def redact_texts(texts: pl.Series) -> pl.Series:
    """Return a copy of `texts` with REDACTION_PLACEHOLDER in place of each secret, or `texts` if it has none."""
    rows = _find_candidate_rows(texts)
    if rows.is_empty():
        return texts
    candidates = texts.gather(rows)
    redacted = candidates.str.replace_all(_KEY_PATTERN, REDACTION_PLACEHOLDER)
    # Capture groups are much slower than a plain search, so they are used only on the rows that match.
    rule_rows = redacted.str.contains(_RULES_PATTERN).arg_true()
    if not rule_rows.is_empty():
        replaced = _insert_stops(redacted.gather(rule_rows))
        replaced = replaced.str.replace_all(_RULES_PATTERN, _build_replacement(REDACTION_PLACEHOLDER, len(_RULES)))
        redacted.scatter(rule_rows, replaced.str.replace_all(_STOP, "", literal=True))
    return texts if redacted.equals(candidates) else texts.clone().scatter(rows, redacted)


def find_secrets(texts: Sequence[str], *, formats_only: bool = False) -> set[str]:
    """Return the secrets in `texts`, each with the context that identifies it.

    `formats_only` selects those that source code and prose do not imitate: keys, JWTs and passwords in URLs.
    """
    pattern = f"{_KEY_PATTERN}|{_join_rules([_URL_RULE]) if formats_only else _RULES_PATTERN}"
    column = pl.Series(texts, dtype=pl.String)
    candidates = column.gather(_find_candidate_rows(column))
    candidates = candidates.filter(candidates.str.contains(pattern))
    return set(_insert_stops(candidates).str.extract_all(pattern).explode().drop_nulls())


def _find_candidate_rows(texts: pl.Series) -> pl.Series:
    is_candidate = pl.any_horizontal(pl.first().str.contains(pattern) for pattern in _PREFILTERS)
    return texts.to_frame().select(is_candidate.arg_true()).to_series()


def _insert_stops(texts: pl.Series) -> pl.Series:
    exemptions = "|".join(f"({before})({after})" for before, after in _EXEMPTIONS)
    texts = texts.str.replace_all(_VALUE_END, f"{_STOP}$0")
    return texts.str.replace_all(exemptions, _build_replacement(_STOP, len(_EXEMPTIONS)))


def _build_replacement(middle: str, pair_count: int) -> str:
    """Return a template that puts `middle` between the pair of groups that matched. All other groups are empty."""
    groups = [f"${{{number}}}" for number in range(1, 2 * pair_count + 1)]
    return "".join([*groups[::2], middle, *groups[1::2]])
