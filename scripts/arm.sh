# shellcheck shell=bash
# Cross-compiling for 64-bit Arm. Source common.sh first.

# shellcheck disable=SC2154
sysroot=$cache/arm64/root

# Unpacks the arm64 builds of the libraries into $sysroot. apt gets a state of its own, so that this machine's
# architectures and packages stay as they are.
need_arm_sysroot() {
  local state=$cache/arm64/apt name libraries=() archive link
  # shellcheck disable=SC2154
  for name in "${build_packages[@]}" "${test_packages[@]}"; do
    [[ $name != *-dev || $name =~ gloo|grpc|python ]] || libraries+=("$name")
  done
  [[ $(cat "$sysroot/packages.txt" 2>/dev/null) != "${libraries[*]}" ]] || return 0
  say "Unpacking Debian's arm64 libraries into $sysroot"
  rm -rf "$state" "$sysroot"
  mkdir -p "$state"/{lists,archives}/partial "$sysroot"
  touch "$state/status"
  local apt=(
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "APT::Sandbox::User=$(id -un)"
    -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o Debug::NoLocking=1
  )
  "${apt[@]}" update || say "Some package lists could not be updated"
  "${apt[@]}" satisfy -y --download-only --no-install-recommends "${libraries[@]}" >/dev/null
  for archive in "$state"/archives/*.deb; do dpkg-deb --extract "$archive" "$sysroot"; done
  # An absolute link would lead out of the tree.
  find "$sysroot" -type l -lname '/*' -print0 | while IFS= read -r -d '' link; do
    ln -sfnr "$sysroot$(readlink "$link")" "$link"
  done
  rm -rf "$state"
  echo "${libraries[*]}" >"$sysroot/packages.txt"
}

# configure_arm FOLDER [OPTION...]: without Arrow, Gloo, gRPC and XLA.
configure_arm() {
  need_packages cmake g++-aarch64-linux-gnu ninja-build pkg-config qemu-user
  need_arm_sysroot
  configure "$1" --no-warn-unused-cli --toolchain "$PWD/cmake/Arm64.cmake" "-DCMAKE_SYSROOT=$sysroot" \
    -DSHOAL_ARROW_DIR= -DSHOAL_PJRT_DIR= -DSHOAL_TESTS=ON "${@:2}"
}
