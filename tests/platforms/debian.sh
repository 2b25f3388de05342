# Sourced by the scripts that need Debian's packages, but no root.

# unpack FOLDER ARCHITECTURE PACKAGE...: unpack packages, with all that they depend on, into a folder.
unpack() {
    local folder=$1 architecture=$2 state=$1.apt
    shift 2
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    local apt=(
        apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State=$state" -o Dir::State::status=/dev/null -o "Dir::Cache=$state" -o "APT::Sandbox::User=$(id -un)"
    )
    "${apt[@]}" update || true  # a third party's list may be out of reach; the next line fails if Debian's was
    "${apt[@]}" install --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$folder"; done
    rm -r "$state"
}
