process_needs = [record_dep, binary_dep, dependency('json-c')]
process_dep = declare_dependency(
  dependencies: process_needs,
  link_with: static_library(
    'process',
    files(
      'address-space.c',
      'apply.c',
      'cgroup.c',
      'discover.c',
      'exclusion.c',
      'held-files.c',
      'identity.c',
      'labels.c',
      'launch.c',
      'map-finder.c',
      'mapped-file.c',
      'mappings.c',
      'process.c',
      'procfs.c',
      'running.c',
      'watch.c',
    ),
    dependencies: process_needs,
  ),
)
