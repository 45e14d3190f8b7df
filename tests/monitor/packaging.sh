#!/usr/bin/env bash
# Installs the last commit in the two ways that users will, and relays with each binary from outside
# the checkout. It builds everything again, so it is for releases and not part of .ci/run.
set -euo pipefail
cd "$(dirname "$0")/../.."
checkout=$PWD
work=$(mktemp -d)

# Debug builds in one folder share their dependencies with each other and with `cargo test`.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target}

# Cargo takes one copy of a workspace for another, and would reuse what it built from the wrong one.
forget_own_crates() {
    (cd "$checkout" && cargo clean --quiet --package binrelay --package binrelay-protocol)
}
trap 'rm -rf "$work"' EXIT

git clone --quiet . "$work/clone"
git -C "$work/clone" checkout --quiet -B release "$(git rev-parse HEAD)"
cd "$work"
forget_own_crates
cargo install --locked --debug --root from-git --git "file://$work/clone" --branch release binrelay

rm -f "$CARGO_TARGET_DIR"/package/*.crate
(cd clone && cargo package --locked --workspace --exclude binrelay-sandbox --no-verify)
rm -rf clone
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do
    tar -xmzf "$crate"
done
# The protocol crate comes from its package too, which changes that one entry of the lock file.
protocol=(binrelay-protocol-*)
patch="patch.crates-io.binrelay-protocol.path='$work/${protocol[0]}'"
forget_own_crates
(cd binrelay-[0-9]* && cargo build --config "$patch")
install -D "$CARGO_TARGET_DIR/debug/binrelay" from-crates/bin/binrelay
rm -rf binrelay-*
forget_own_crates

cd "$checkout"
for root in from-git from-crates; do
    BINRELAY_INSTALLED=$work/$root/bin/binrelay cargo test --locked --test monitor -- binary_relays_by_itself
done
echo "Both binaries relay."
