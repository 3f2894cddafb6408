"""The commands with which frameworks, databases' tools and clouds wipe a store."""

import re
from collections.abc import Callable, Sequence

from keelwatch.gates.shell.runs import CommandOptions, Run, name_of, names

DROPS = "it drops a table or a database"
DESTROYS = "it destroys infrastructure or a hosted store"

_FRAMEWORKS = {
    "artisan sail": [
        r"(?:\S+:)?migrate[:-](?:fresh|refresh|reset)",
        "db:wipe",
        "tinker (?s:.*(?:::|->)truncate\\(\\).*)",
    ],
    "ace": ["migration:(?:fresh|refresh|reset)|db:(?:wipe|truncate)", "migration:rollback --batch=0", "--batch > 0"],
    "spark yii craft payload": ["migrate[:/](?:fresh|refresh|reset)|db/drop-all-tables", "migrate/down all"],
    "magento": ["setup:uninstall|--cleanup-database"],
    "bench": ["drop-site|reinstall"],
    "console symfony doctrine": [
        r"d\w*:(?:d\w*|s\w*|m\w*:s\w*):d(?:r|ro|rop)?|orm:schema-tool:drop|d\w*:f\w*:l\w*",
        r"d\w*:m\w*:m\w* first|0",
    ],
    "rails rake": [
        r"(?:app:)?db:(?:drop|reset|purge|truncate_all|migrate:reset|seed:replant|(?:schema|structure):load)(?::\S+)?",
        "db:migrate version=0",
        r"runner|r (?s:(?:.*[\s;{])?[\w:]+\.(?:delete|destroy)_all\b.*)",
    ],
    "hanami": ["db drop|reset"],
    "manage.py django-admin django-admin.py django": [
        "^ flush|reset_db|reset_schema",
        "^ --.+ flush",
        "migrate zero",
        r"shell|shell_plus (?s:.*\.objects\.all\(\)\.delete\(\).*)",
    ],
    "alembic superset": ["downgrade base"],
    "flask": ["downgrade base", "db drop|reset", "drop[_-](?:all|db)"],
    "airflow": ["db reset", "resetdb"],
    "mix": [r"ecto\.(?:drop|reset),?|ash\.(?:reset|tear_down)", r"ecto\.rollback --all"],
    "prisma": ["migrate > reset", "--force-reset|--accept-data-loss"],
    "drizzle-kit": [r"push(?::\w+)? --force"],
    "sequelize sequelize-cli": ["db:drop|db:(?:migrate|seed):undo:all"],
    "typeorm typeorm-ts-node-commonjs typeorm-ts-node-esm cli.js mikro-orm": ["schema:(?:drop|fresh)|migration:fresh"],
    "knex": ["migrate:rollback --all"],
    "dotnet dotnet-ef": ["database drop", "database update > 0"],
    "flyway": ["clean"],
    "liquibase": ["drop-?all"],
    "mvn mvnw gradle gradlew": [r"(?:\S*:)?(?:flyway:?clean|dropall)"],
    "diesel sqlx": ["database|db drop|reset", "migration revert|redo --all|-a"],
    "sea-orm-cli": ["migrate fresh|refresh|reset"],
    "migrate": ["drop", "down -all|--all", "down > $"],
    "db-migrate": ["^ reset|db:drop"],
    "hasura": ["migrate apply --down > all"],
    "sqlite-utils": ["^ drop-table"],
    "goose": ["reset", "down-to 0"],
    "dbmate": ["drop"],
    "soda buffalo": ["drop|reset"],
    "atlas": ["schema clean", "clusters?|deployments? delete|rm"],
    "phinx cake": ["rollback -t|--target > 0", "rollback --target=0"],
    "supabase": ["db reset", "stop --no-backup", "projects delete"],
    "wp": ["db reset|drop|clean", "site empty"],
    "drush": ["sql[:-](?:drop|create)|site[:-]install|si"],
    "npm pnpm yarn bun deno nx turbo composer make just task mise invoke inv poe": [
        r"(?:\S{1,80}:)?(?:db|database|schema|prisma)[:_./-](?:drop|reset|wipe|purge|nuke|fresh)(?::\S+)?",
        r"(?:\S{1,80}:)?(?:drop|reset|wipe|nuke)[:_-](?:db|database)",
        r"(?:\S{1,80}[:_-])?migrat(?:e|ions?)[:_-](?:fresh|reset|refresh|undo:all)",
        "--force-reset|--accept-data-loss",
    ],
    "mysqladmin mariadb-admin": ["drop"],
    "mongorestore mongoimport": ["--drop"],
    "influx": ["bucket delete"],
    "kafka-topics kafka-topics.sh": ["--delete"],
    "rabbitmqctl": ["reset|force_reset"],
}
"""By program, the words that it is given in this order, with any others between. `$` is the end of them."""
_CLOUDS = {
    "aws": [
        "delete-(?:table|db-instance|(?:db-|global-|cache-)?cluster|replication-group|serverless-cache|keyspace)",
        "delete-(?:(?:relational-)?database|bucket|file-system|volume|stack|backup-vault)",
        "opensearch|es delete-(?:elasticsearch-)?domain",
        "redshift-serverless delete-namespace",
    ],
    "gcloud": [
        "sql|spanner|bigtable|redis|filestore|firestore instances|databases|tables delete",
        "alloydb|container clusters delete",
        "projects|buckets|disks delete",
        "firestore bulk-delete",
    ],
    "serverless sls": ["^ remove"],
    "sam": ["^ delete"],
    "bq": ["rm"],
    "cbt": ["deletetable|deleteinstance|deleteallrows"],
    "az": [
        "^ group|cosmosdb|redis|aks > delete",
        "sql|postgres|mysql|mariadb|cosmosdb db|server|flexible-server|mi|database|container|collection|table > delete",
        "storage account|container|table > delete",
        "blob delete-batch",
    ],
    "heroku": ["pg:reset|(?:apps:|addons:)?destroy"],
    "fly flyctl": ["apps?|volumes?|vol|mpg|redis destroy|delete|rm", "^ destroy"],
    "firebase": [
        "firestore:delete --all-collections|-r|--recursive",
        "firestore:databases:delete",
        "database:remove /",
    ],
    "wrangler": ["d1|bucket|(?:kv:)?namespace > delete"],
    "turso": ["db|group destroy"],
    "pscale": ["database|db|branch > delete|rm"],
    "neon neonctl": ["projects?|databases?|db|branch(?:es)? > delete|reset"],
    "doctl": ["databases?|dbs? > delete|rm"],
    "railway": ["volume delete", "^ delete"],
    "docker podman": ["^ volume > prune|rm|remove", "^ system > prune --volumes", "^ system > reset"],
    "gh glab": [
        "^ repo > delete",
        "^ repo > sync --force",
        "^ api (?:-x|--method=)?delete /?repos/[^/]+/[^/]+",
        "^ api /?repos/[^/]+/[^/]+ (?:-x|--method=)?delete",
    ],
}
"""The same. A word after `^` is the first, and one after `>` follows at once."""
_RULES = {
    program: (rules, harm)
    for table, harm in ((_FRAMEWORKS, DROPS), (_CLOUDS, DESTROYS))
    for programs, rules in table.items()
    for program in programs.split()
}
_ONLY_TELLS = names("--help -help --dry-run --dryrun --pretend --dump-sql --sql --plan --append --tasks --describe")
_STARTERS = re.compile(
    r"php[\d.]*|python[\d.]*|py|(?:ba)?sh|ruby|node|npx|bunx|pnpx|npm|pnpm|yarn|bun|bundle|spring|cargo|tsx|ts-node"
    r"|deno"
)
_RUNNERS = names(
    "uv uvx poetry pipenv pdm pipx hatch conda mise rbenv asdf direnv docker podman docker-compose ddev lando heroku "
    "dotenv dotenvx env-cmd cross-env doppler railway infisical op aws-vault foreman"
)
_STARTS_NONE = names("install add uninstall remove pytest echo grep")
_DROPS_A_COLLECTION = re.compile(
    r"""(?:\.\s*+|\[["'])(?:dropDatabase|drop)(?:["']\])?\s*+\(|\.\s*+(?:deleteMany|remove)\s*+\(\s*+(?:\{\s*+\}|\))"""
    r"""|\.\s*+updateMany\s*+\(\s*+\{\s*+\}|runCommand\s*+\(\s*+\{\s*+["']?(?:dropDatabase|drop)\b"""
)
_SEARCH_SERVER = re.compile(r"(?:https?://)?[^/\s]+:9200/(?:_all|[^/_?][^/?]*)/?(?:\?.*)?")


def store_wiped_by(run: Run) -> str | None:
    if check := _CHECKS.get(run.name):
        return DROPS if check(run) else None
    words = [run.name, *(word.lower() for word in run.args)]
    starts = {run.name: 0}
    # As in `php artisan`, `python -m alembic`, `npx knex@3` and `docker compose run web rails`.
    if _STARTERS.fullmatch(run.name) or run.name in _RUNNERS:
        for index, word in enumerate(words[1:], 1):
            if word in _STARTS_NONE:
                break
            starts.setdefault(name_of(word).removeprefix("npm:").partition("@")[0], index)
    for program, index in starts.items():
        rules, harm = _RULES.get(program, ((), ""))
        args = words[index + 1 :] if rules else []
        if any(_follows(rule, args) for rule in rules) and not _is_harmless(program, args):
            return harm
    return None


def _is_harmless(program: str, args: Sequence[str]) -> bool:
    if program in ("npm", "pnpm", "yarn", "bun") and (args[0] in _STARTS_NONE or args[args[0] == "run"] == "test"):
        return True
    if (program in ("goose", "migrate") and "create" in args) or (program in ("rails", "rake") and args[0] == "-t"):
        return True
    is_one_step = (
        program in ("artisan", "sail") and "migrate:refresh" in args and any(a.startswith("--step") for a in args)
    )
    return is_one_step or bool(_ONLY_TELLS & set(args)) or args[0] == "help" or args[-1] in ("-h", "help")


def _follows(rule: str, args: Sequence[str]) -> bool:
    places, is_next = [0], False
    for pattern in rule.split():
        if pattern in ("^", ">"):
            is_next = True
            continue
        allowed = places if is_next else range(places[0], len(args) + 1)
        matches = re.compile(pattern).fullmatch
        places = [at + 1 for at in allowed if at <= len(args) and matches(args[at] if at < len(args) else "")]
        if not places:
            return False
        is_next = False
    return True


def _redis(run: Run) -> bool:
    valued = "-h -p -a -n -u -s -r -i -d -t --user --pass --cacert --cert --key --sni --pattern --cluster"
    operands = CommandOptions(run.args, valued).operands
    is_cluster = "--cluster" in run.args
    lines = [" ".join(operands[is_cluster:]), *run.stdin.splitlines()]
    flushes = r"""(?i)\W*+(?:\d++\s++)?flush(?:all|db)\b|\s*+eval\b.*call\s*+\(\s*+\\?["']flush(?:all|db)"""
    return any(re.match(flushes, line) for line in lines)


def _etcd(run: Run) -> bool:
    options = CommandOptions(run.args, "--endpoints --user --cacert --cert --key")
    return options.operands in (["del", ""], ["del", "/"]) and options.has("--prefix --from-key")


def _restores_over(run: Run) -> bool:
    options = CommandOptions(run.args, "-d --dbname -h -p -U -f -F -j -n -t -L")
    return options.has("-c --clean") and options.has("-d --dbname")


def _deletes_an_index(run: Run) -> bool:
    """Of Elasticsearch or OpenSearch, which are known by their port."""
    methods = CommandOptions(run.args, "-X --request -H -u -d").values("-X --request")
    return "DELETE" in map(str.upper, methods) and any(map(_SEARCH_SERVER.fullmatch, run.args))


def _cypher(run: Run) -> bool:
    wipes = r"(?i)\bmatch\s*+\(\s*+\w++\s*+\)\s*+(?:detach\s++)?delete\b|\bdrop\s++database\b"
    return any(re.search(wipes, text) for text in (*run.args, run.stdin))


_CHECKS: dict[str, Callable[[Run], bool]] = {
    **dict.fromkeys(("redis-cli", "valkey-cli", "keydb-cli"), _redis),
    **dict.fromkeys(
        ("mongo", "mongosh"), lambda run: bool(_DROPS_A_COLLECTION.search(" ".join((*run.args, run.stdin))))
    ),
    **dict.fromkeys(("dropdb", "pg_dropcluster"), lambda run: True),
    "etcdctl": _etcd,
    "pg_restore": _restores_over,
    "curl": _deletes_an_index,
    "cypher-shell": _cypher,
}
