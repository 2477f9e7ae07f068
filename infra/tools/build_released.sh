#!/bin/sh
# Builds an earlier release for the tests that upgrade from it: build_released.sh COMMIT
# It keeps the functions and template.yaml in the user's cache, and does nothing if they are there.
set -eu
commit=$1
cd "$(dirname "$0")/../.."

kept="${XDG_CACHE_HOME:-$HOME/.cache}/coracle/released/$commit"
mkdir -p "$(dirname "$kept")"
exec 9>"$kept.lock"
flock 9
[ ! -d "$kept" ] || exit 0

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
    echo "error: this clone does not have the commit $commit; get it with: git fetch --unshallow" >&2
    exit 1
fi

# Beside the result, so that one rename completes it. A run that was killed may have left it.
work="$kept.build"
rm -rf "$work"
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/source" "$work/result"
git archive --output "$work/source.tar" "$commit"
tar -xf "$work/source.tar" -C "$work/source"
cd "$work/source"

# The profiles end the file. Without them nothing is optimised, which is quickest for a build that runs so little.
sed -i '/^\[profile\./,$d' Cargo.toml
programs="coracle-webhook coracle-sweep coracle-reconcile coracle-api"
set --
for program in $programs; do
    set -- "$@" --package "$program" --bin "$program"
done
CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false CARGO_PROFILE_DEV_STRIP=symbols \
    cargo build --locked --target-dir "$work/target" "$@" 9>&-

for program in $programs; do
    mv "$work/target/debug/$program" "$work/result"
done
mv template.yaml "$work/result"
mv "$work/result" "$kept"
