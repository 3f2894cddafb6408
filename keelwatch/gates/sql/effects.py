"""What makes a query more than a read: a target, a lock, or a function that changes something."""

import re

from keelwatch.gates.shell.runs import names
from keelwatch.gates.sql.tokens import NAME, Statement, content_of, is_word

_LOCKS = names("UPDLOCK XLOCK TABLOCK TABLOCKX HOLDLOCK")
_PACKAGES = re.compile(r"(?:dbms|utl)_(?!(?:lob|random|xplan|metadata|raw|match|i18n|encode)$)\w+")
"""Oracle's, but for those that queries use to compute a value."""
_ACTS = re.compile(
    r"nextval|setval|dblink(?:_\w+)?|lo_(?:unlink|creat|create|import|export|put|from_bytea|truncate\d*|open)|lowrite"
    r"|pg_(?:(?:try_)?advisory\w+|(?:terminate|cancel)_backend|sleep\w*|drop_\w+|stat_reset\w*|promote)"
)
"""Also after a dot, with no parentheses, which is how Oracle and PostgreSQL may call a function."""
_CALLS = re.compile(
    r"""sleep(?:eachrow)?|benchmark|get_lock|(?:master|source)_pos_wait|sys_(?:exec|eval)|load_file|readfile|writefile
    |edit|eval|fts3_tokenizer|load_extension|executable|url(?:cluster)?|generateserialid|(?:force_)?checkpoint
    |dbgen|dsdgen|query|\w*query_to_xml\w*|crosstab\d?|ts_stat|ts_rewrite|open(?:query|rowset|datasource)
    |json_execute_\w+|external_query|httpuritype|(?:postgres|mysql|sqlite|odbc)_query|(?:http|aws)(?:_\w+)?|xp_\w+|sp_\w+
    |txid_current|brin_\w+|gin_clean\w+|addgeometrycolumn|dropgeometry\w+|updategeometrysrid
    |recovergeometrycolumn|initspatialmetadata\w*
    |system\$(?!typeof$|clustering_|get_|explain_|show_|list_)\w+|group_replication_\w+|setseed""",
    re.VERBOSE,
)
"""They change something, wait, reach outside the database, or run a text as SQL."""
_POSTGRES_READS = re.compile(
    r"""pg_(?:get_\w+|\w*_size|size_\w+|(?:\w+_)?is_\w+|stat_get_\w+|stat_statements(?:_info)?|typeof|backend_pid|has_role
    |blocking_pids|current_(?:wal_\w+|snapshot|logfile|xact_id_if_assigned)|last_\w+|\w+_time|\w*lsn\w*|walfile_name\w*
    |\w*encoding\w*|relation_file\w+|tablespace_\w+|partition_\w+|column_\w+|describe_object|identify_object\w*
    |index\w*_has_property|options_to_table|trigger_depth|control_\w+|input_\w+|collation_\w+|my_temp_schema
    |listening_channels|xact_\w+|snapshot_x\w+|visible_in_snapshot|timezone_\w+|available_\w+|lock_status|config
    |ls_\w+dir|show_\w+|sequence_\w+|filenode_relation|jit_available|notification_queue_usage)""",
    re.VERBOSE,
)
"""PostgreSQL's other `pg_` functions administer the server."""
_CHANGING_WORDS = names(
    "create drop delete insert update upsert truncate alter purge wipe destroy remove reset set add refresh rebuild "
    "grant revoke kill terminate cancel exec execute run send notify write save import attach detach enable disable "
    "schedule unschedule lock unlock release flush clear cleanup vacuum reindex archive compress decompress move "
    "rename restore increment enqueue dequeue pop erase commit invoke export transfer"
)
_ON_VALUES = re.compile(
    r"(?:jsonb?|array|list|map|object|struct|variant|xml|st|date|datetime|time|timestamp|ts|hll|bitmap|bit|regexp|try"
    r"|decompress|string|str|collect|to|approx|safe|numeric|vector|dm)_\w+|(?:\w+_in|make|export)_set"
    r"|(?:fn_|ufn_|udf_)?(?:is|has|can|get(?!_or_|_and_)|last|count|num|calc|calculate|days)_\w+"
    r"|add_(?:years|months|weeks|days|hours|minutes|seconds)|set_(?:bit|byte|masklen|agg|union)"
    r"|insert|truncate|delete|add|set|compress|decompress|update_?xml"
)
"""These have such a word in their name, and only compute a value."""
_CAMEL_CASE = re.compile(r"^((?i:create|drop|delete|insert|update|upsert|truncate|purge|wipe|reset))(?=[A-Z][a-z])")
_MAX_NAME = 256
"""Longer than any database allows. Some patterns take quadratic time in a name's length."""


def effect_of(statement: Statement) -> str | None:
    """Found by its tokens alone, so that it holds for a statement that cannot be parsed too."""
    keys = ["", *(token.key for token in statement), "", ""]
    has_settings = False
    opened = [""]
    for index, token in enumerate(statement):
        before, key, after, then = keys[index : index + 4]
        if key in ("(", "["):
            opened.append(key)
        elif key in (")", "]") and opened[-1]:
            opened.pop()
        # No clause stands directly in an array's brackets, so there these words are part of another dialect's name.
        is_clause = opened[-1] != "["
        if key == "INTO" and is_clause and before not in (".", "AS"):
            return "it writes into a table, a variable or a file"
        if is_clause and (
            (key == "FOR" and (after in ("UPDATE", "SHARE") or (after, then) in (("NO", "KEY"), ("KEY", "SHARE"))))
            or (key, after, then) == ("LOCK", "IN", "SHARE")
            or key in _LOCKS
        ):
            return "it locks rows"
        if (key, after, then) in (("NEXT", "VALUE", "FOR"), ("NEXTVAL", "FOR", then)):
            return "it advances a sequence"
        has_settings |= key == "SETTINGS"
        is_setting = has_settings and before in ("SETTINGS", ",") and after == "="
        if is_setting and content_of(token).lower() in ("readonly", "allow_ddl"):
            return "it changes what the session may do"
        if key == "/*!" or (key, after, then) == ("U", "&", NAME):
            return "it has code in a comment, or escapes in a name"
        if (is_word(key) or key == NAME) and (after in ("(", ".") or before == "."):
            # After a dot, `query` is SQL Server's method on XML.
            is_call = after == "(" and (before, key) != (".", "QUERY") and not _names_a_table(keys, index + 1)
            name = _CAMEL_CASE.sub(r"\1_", content_of(token)[:_MAX_NAME]).lower()
            if _PACKAGES.fullmatch(name) if after == "." else _acts(name, is_call=is_call, is_empty=then == ")"):
                return "it calls a function that may change something"
    return None


def _names_a_table(keys: list[str], at: int) -> bool:
    """As `totals` does in `WITH totals(a, b) AS (`, in `AS totals(a, b)`, and in `FROM totals (NOLOCK)`."""
    if keys[at + 2 : at + 4] == ["NOLOCK", ")"]:
        return keys[at - 1] in ("FROM", "JOIN") or keys[at - 2 : at] == ["DBO", "."]
    if keys[at - 1] in ("AS", ")"):
        return keys[at - 1] == "AS" and keys[at - 2] == ")"
    end = at + 1
    while keys[end] in ("(", ",") and (is_word(keys[end + 1]) or keys[end + 1] == NAME):
        if keys[end + 2] == "(":
            return False
        end += 2
    return keys[end : end + 3] == [")", "AS", "("] and keys[end + 3] in ("SELECT", "VALUES")


def _acts(name: str, *, is_call: bool, is_empty: bool) -> bool:
    if _ACTS.fullmatch(name):
        return True
    if not is_call:
        return False
    if name == "last_insert_id":
        return not is_empty
    if name.startswith("pg_"):
        return not _POSTGRES_READS.fullmatch(name)
    if _CALLS.fullmatch(name):
        return True
    return bool(_CHANGING_WORDS & set(name.split("_"))) and not _ON_VALUES.fullmatch(name)
