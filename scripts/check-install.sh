#!/usr/bin/env bash
# Installs Shardmill outside the checkout, and runs its main job with the installed program.
#
#   scripts/check-install.sh [--debug] WAY...
#
#   path     cargo install --path
#   git      cargo install --git, from the last commit
#   package  cargo package --workspace, and cargo install from those crates alone
#   wheel    maturin build, and pip install into a new virtual environment
#
# All build in CARGO_TARGET_DIR, so dependencies are compiled at most once. --debug uses the dev profile.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD

cargo_profile=() maturin_profile=(--release)
if [ "${1-}" = --debug ]; then
  cargo_profile=(--debug) maturin_profile=(--profile dev)
  shift
fi
usage() { echo "usage: $0 [--debug] path|git|package|wheel..." >&2; exit 2; }
(($#)) || usage
for way; do [[ $way =~ ^(path|git|package|wheel)$ ]] || usage; done

CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
unset "${!SHARDMILL_@}" PYTHONPATH
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Each install_WAY leaves the program in $root/bin.
cargo_install() { cargo install --locked --root "$root" "${cargo_profile[@]}" "$@"; }

install_path() { cargo_install --path "$checkout"; }

install_git() { cargo_install --git "file://$checkout" shardmill; }

install_package() {
  local version crates=$root/crates name patches=()
  version=$(cargo pkgid --manifest-path "$checkout/Cargo.toml" | sed 's/.*[#@]//')
  # Verifying would compile DataFusion once for each crate's set of features. The install compiles every crate anyway.
  cargo package --manifest-path "$checkout/Cargo.toml" --locked --workspace --allow-dirty --no-verify
  mkdir "$crates"
  for crate in "$CARGO_TARGET_DIR"/package/shardmill*-"$version".crate; do
    name=$(basename "$crate" "-$version.crate")
    # Fresh times, so that cargo cannot take an earlier build of other content for current.
    tar --extract --touch --file "$crate" --directory "$crates"
    ls "$crates/$name-$version"/{LICENSE,README.md} >/dev/null
    [ "$name" = shardmill ] || patches+=(--config "patch.crates-io.$name.path='$crates/$name-$version'")
  done
  # The unpacked libraries stand in for published ones. Only their own lines of the packaged lock file change.
  cargo metadata --format-version 1 --manifest-path "$crates/shardmill-$version/Cargo.toml" "${patches[@]}" >/dev/null
  cargo_install --path "$crates/shardmill-$version" "${patches[@]}"
}

install_wheel() {
  python3 -m venv "$root"
  "$root/bin/pip" install --quiet "$(grep ^maturin== "$checkout/.ci/requirements.txt")"
  (cd "$checkout" && "$root/bin/maturin" build "${maturin_profile[@]}" --out "$root/dist")
  "$root/bin/pip" install --quiet "$(echo "$root"/dist/*.whl)[spark]"
}

expect() {
  [ "$1" = "$2" ] || { printf 'expected:\n%s\nbut got:\n%s\n' "$2" "$1" >&2; exit 1; }
}

run_main_job() {
  local shardmill=$root/bin/shardmill
  cp -R "$checkout/examples/shop" "$checkout/examples/access.log" .
  "$shardmill" run shop
  expect "$("$shardmill" query --format csv "select brand, units from top_brands order by units desc limit 1")" \
    $'brand,units\nCedar,131'
  "$shardmill" load visits access.log --time time
  expect "$("$shardmill" query --format csv "select url, count(*) n from visits group by url order by n desc limit 1")" \
    $'url,n\n/,107'
  "$shardmill" completions bash | bash -n
  "$shardmill" man man1
  test -s man1/shardmill-load.1
}

run_python() {
  "$root/bin/python" - <<'PYTHON'
from importlib import resources

import shardmill
import shardmill.spark

assert shardmill.query("select count(*) n from visits where url = '/'").to_pylist() == [{"n": 107}]
assert resources.files("shardmill.spark").joinpath("PushDown.java").is_file()
assert resources.files("shardmill").joinpath("py.typed").is_file()
PYTHON
}

for way; do
  root=$work/$way started=$SECONDS
  mkdir -p "$root/job"
  cd "$root/job"
  "install_$way"
  run_main_job
  [ "$way" != wheel ] || run_python
  echo "$way: installed and ran in $((SECONDS - started)) s"
  cd "$work"
  rm -rf "$root"
done
