#!/usr/bin/env bash
# Make an emulated JetPack 6 board in a folder: Python 3.10 for aarch64 under qemu-user, on an Orin with half its cores off.
set -euo pipefail
command -v micromamba qemu-aarch64 | wc -l | grep -q 2 || { echo "This needs micromamba and qemu-user." >&2; exit 1; }
mkdir -p "$1"
board=$(realpath "$1")
[ -d "$board/python" ] || CONDA_OVERRIDE_GLIBC=2.35 micromamba create -y -q -p "$board/python" --platform linux-aarch64 \
  -c conda-forge python=3.10 sysroot_linux-aarch64=2.34 libstdcxx
libraries=$board/python/aarch64-conda-linux-gnu/sysroot/lib64

# qemu looks for each path under this root before it looks on the host.
cpus=$board/root/sys/devices/system/cpu
mkdir -p "$cpus" "$board/root/proc"
ln -sfn "$libraries" "$board/root/lib"
ln -sfn "$libraries" "$board/root/lib64"
echo 255 > "$cpus/kernel_max"
echo 0-7 | tee "$cpus/possible" > "$cpus/present"
echo 0-3 > "$cpus/online"
for core in 0 1 2 3; do
  mkdir -p "$cpus/cpu$core/topology"
  echo 1 > "$cpus/cpu$core/online"
  echo 0 > "$cpus/cpu$core/topology/physical_package_id"
  echo 0-3 > "$cpus/cpu$core/topology/core_siblings_list"
  echo $core | tee "$cpus/cpu$core/topology/core_id" > "$cpus/cpu$core/topology/thread_siblings_list"
  printf 'processor\t: %s\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x0\n' $core
  printf 'CPU part\t: 0xd42\nCPU revision\t: 1\n\n'
done > "$board/root/proc/cpuinfo"

# ONNX Runtime aborts on that board. The cure that posert names makes `present` read as `online` does.
rm -rf "$board/uncured"
cp -a "$board/root" "$board/uncured"
cp "$cpus/online" "$cpus/present"

# The A76 has the A78AE's INT8 dot products. With -0, sys.executable is this script, so subprocesses work.
cat > "$board/python/bin/emulated" << END
#!/bin/sh
ulimit -c 0
exec $(command -v qemu-aarch64) -cpu cortex-a76 -L "$board/\${BOARD:-root}" -E LD_LIBRARY_PATH="$board/python/lib" \\
  -0 "$board/python/bin/emulated" "$board/python/bin/python3.10" "\$@"
END
chmod +x "$board/python/bin/emulated"
