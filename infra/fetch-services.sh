#!/usr/bin/env bash
# Fetches what the tests run as plain processes: Kafka, Redis, SeaweedFS, docker-compose, Helm, etcd,
# kube-apiserver, Alertmanager, promtool and Chromium.
# With the argument `node`, it fetches Node instead, which the TypeScript SDK needs before anything is built.
# They go into .services/ where they can, and otherwise come from Debian, which needs root.
# What cannot be had is named, and its tests are skipped. In CI that is a failure.
set -uo pipefail
cd "$(dirname "$0")/.."
services="$PWD/.services"
mkdir -p "$services"
lacking=()

# Debian starts a server when it is installed, on every interface, and again at each boot. The tests start their own.
from_debian() (
    local package=$1 policy=/usr/sbin/policy-rc.d
    if [ ! -e "$policy" ]; then
        trap 'rm -f "$policy"' EXIT
        printf '#!/bin/sh\nexit 101\n' >"$policy" && chmod +x "$policy"
    fi
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$package" || exit
    if [ -e "/lib/systemd/system/$package.service" ] && command -v systemctl >/dev/null; then
        systemctl disable "$package"
    elif [ -e "/etc/init.d/$package" ]; then
        update-rc.d "$package" disable
    fi
)

# Finds a program here or on PATH, or else installs it from conda-forge or Debian.
have() {
    local program=$1 conda=$2 debian=$3
    PATH="$services/$program/bin:$PATH"
    command -v "$program" >/dev/null && return
    echo "Fetching $program"
    if [ -n "$conda" ] && command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$services/$program" --channel conda-forge "$conda" >&2
    fi
    if ! command -v "$program" >/dev/null && [ -n "$debian" ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        from_debian "$debian" >&2
    fi
    command -v "$program" >/dev/null
}

fetch_kafka() {
    have java "openjdk=17" default-jre-headless || return
    cmp -s infra/kafka/pom.xml "$services/kafka/pom.xml" && return
    have mvn maven maven || return
    echo "Fetching Kafka"
    rm -rf "$services/kafka"
    mvn --quiet --batch-mode --file infra/kafka/pom.xml dependency:copy-dependencies \
        -DincludeScope=runtime -DoutputDirectory="$services/kafka" && cp infra/kafka/pom.xml "$services/kafka/"
}

has_node() {
    command -v npm >/dev/null && node -e 'process.exit(parseInt(process.versions.node) >= 20 ? 0 : 1)' 2>/dev/null
}

# Not by `have`, since the one on PATH may be too old.
fetch_node() {
    PATH="$services/node/bin:$PATH"
    has_node && return
    echo "Fetching Node"
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$services/node" --channel conda-forge "nodejs>=20" >&2
        hash -r
    fi
    if ! has_node && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        from_debian npm >&2
    fi
    has_node
}

if [ "${1:-}" = node ]; then
    fetch_node && exit
    echo "Could not get Node 20 or later with npm (needs them on PATH, micromamba, or root on Debian 13)" >&2
    exit 1
fi

fetch_kafka || lacking+=("Kafka (needs Java 17 and Maven, or micromamba)")
have redis-server redis-server redis-server || lacking+=("Redis (needs redis-server, or micromamba)")
have weed seaweedfs "" || lacking+=("SeaweedFS (needs weed on PATH, or micromamba)")
have docker-compose docker-compose "" || lacking+=("docker-compose (needs it on PATH, or micromamba)")
have helm kubernetes-helm "" || lacking+=("Helm (needs helm on PATH, or micromamba)")
have etcd etcd "" || lacking+=("etcd (needs it on PATH, or micromamba)")
have kube-apiserver kubernetes-server "" || lacking+=("kube-apiserver (needs it on PATH, or micromamba)")
command -v alertmanager >/dev/null || have prometheus-alertmanager "" prometheus-alertmanager ||
    lacking+=("Alertmanager (needs it on PATH, or root on Debian)")
have promtool "" prometheus || lacking+=("promtool (needs it on PATH, or root on Debian)")
have chromium-headless-shell "" chromium-headless-shell || have chromium "" chromium ||
    lacking+=("Chromium (needs chromium on PATH, or root on Debian)")

if [ ${#lacking[@]} -gt 0 ]; then
    printf '\n%s\n' "================ TESTS WILL BE SKIPPED. This machine could not get: ================" >&2
    printf '  %s\n' "${lacking[@]}" >&2
    [ -z "${CI:-}" ]
fi
