project(
  'pmud',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu17', 'buildtype=debugoptimized', 'warning_level=2', 'b_pie=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPMUD_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow',
  '-Wvla',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wstrict-prototypes',
  '-fstack-protector-strong',
  language: 'c',
)
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')
if get_option('fuzzers')
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize-recover=all', language: 'c')
  add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

subdir('schema')
subdir('lib')
subdir('daemon/pmud')
subdir('daemon/pmuctl')
subdir('config')
subdir('systemd')
subdir('contrib/completion')
subdir('docs/man')
if get_option('tests').allowed()
  subdir('tests')
  subdir('contrib/bench/fleet')
  subdir('contrib/bench/history')
  subdir('contrib/bench/replay')
endif
