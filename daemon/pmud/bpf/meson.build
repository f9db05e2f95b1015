libbpf = dependency('libbpf', version: '>= 1.0')
clang = find_program('clang')
bpftool = find_program('bpftool', dirs: ['/usr/sbin', '/sbin'])

bpf_flags = [
  '-target', 'bpf',
  '-D__TARGET_ARCH_' + {'x86_64': 'x86', 'aarch64': 'arm64'}[host_machine.cpu_family()],
  '-O2', '-g', '-Wall', '-Wextra',
  '-I' + meson.project_source_root() / 'lib',
  '-idirafter', libbpf.get_variable('includedir'),
]
# Debian keeps asm/types.h in a folder for each architecture, unknown to the bpf target.
multiarch = run_command(cc.cmd_array(), '-print-multiarch', check: false).stdout().strip()
if multiarch != ''
  bpf_flags += ['-idirafter', '/usr/include' / multiarch]
endif
if get_option('werror')
  bpf_flags += '-Werror'
endif

copier_unlinked = custom_target(
  input: 'copier.bpf.c',
  output: 'copier.unlinked.o',
  depfile: 'copier.unlinked.d',
  command: [clang, bpf_flags, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
)
# Linking keeps the BTF and drops the DWARF.
copier_object = custom_target(
  input: copier_unlinked,
  output: 'copier.bpf.o',
  command: [bpftool, 'gen', 'object', '@OUTPUT@', '@INPUT@'],
)
copier_skeleton = custom_target(
  input: copier_object,
  output: 'copier.skel.h',
  command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', 'copier_bpf'],
  capture: true,
)

copier_dep = declare_dependency(
  include_directories: include_directories('..'),
  dependencies: [event_dep, process_dep],
  link_with: static_library(
    'copier',
    ['copier.c', copier_skeleton],
    dependencies: [event_dep, process_dep, libbpf],
  ),
)
