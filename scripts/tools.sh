# Sourced by the scripts, from the repository's root. Each function installs something, unless it is there already.

tools=$PWD/target/tools
cargo_target=${CARGO_TARGET_DIR:-$PWD/target}

# need COMMAND DEBIAN_PACKAGE
need() {
  command -v "$1" >/dev/null && return
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    echo "$1 is missing: install it and run this again (on Debian, the package is $2)" >&2
    exit 1
  fi
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$2" >&2
}

install_kafka() {
  need mvn maven
  scripts/kafka/kafka classpath >/dev/null
}

# Puts python, pytest, ruff and mypy on the path.
install_python() {
  if ! cmp -s scripts/requirements.txt "$tools/venv/requirements.txt"; then
    python3 -m venv --clear "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check -r scripts/requirements.txt
    cp scripts/requirements.txt "$tools/venv/"
  fi
  PATH=$tools/venv/bin:$PATH
}

install_kafkajs() {
  local version=2.2.4
  export NODE_PATH=$tools/kafkajs-$version/node_modules
  [[ -d $NODE_PATH/kafkajs ]] || npm install --silent --prefix "${NODE_PATH%/*}" "kafkajs@$version"
}

# install_go MODULE_DIRECTORY
install_go() {
  go -C "$1" build -buildvcs=false -o "$tools/bin/" ./...
}
