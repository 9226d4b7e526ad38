#!/bin/sh
# Installs PlayCanvas's splat-transform, and the Node that it needs, as FOLDER/bin/splat-transform.
# The tests check our splat files against it. Needs npm. Usage: install-splat-transform.sh [FOLDER, default .venv]
set -eu
NODE=26.15.1
PACKAGES="@playcanvas/splat-transform@3.13.1 playcanvas@2.24.3"

mkdir -p "${1:-.venv}/bin" "${1:-.venv}/splat-transform"
cd "${1:-.venv}/splat-transform"
if [ "$(cat installed 2>/dev/null)" != "$NODE $PACKAGES" ]; then
    # The `node` package only fetches this one, with an install script; no package's scripts need to run.
    platform=$(node -p 'process.platform + "-" + process.arch' | sed 's/^darwin-arm64$/bin-&/')
    # shellcheck disable=SC2086
    npm install --prefix . --ignore-scripts --save-exact --no-package-lock --no-audit --no-fund --loglevel error \
        "node-$platform@$NODE" $PACKAGES
    echo "$NODE $PACKAGES" >installed
fi
cat >../bin/splat-transform <<'END'
#!/bin/sh
tools="$(dirname "$0")/../splat-transform/node_modules/.bin"
exec "$tools/node" "$tools/splat-transform" "$@"
END
chmod +x ../bin/splat-transform
../bin/splat-transform --version
